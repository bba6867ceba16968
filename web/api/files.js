// File uploads and downloads.

import { t } from "../ui/i18n.js";

// The server's maximum document size. Base64-encoded, it is close to the request size limit.
const MAX_UPLOAD_MIB = 20;

/**
 * @param {File} file
 * @returns {Promise<{name: string, base64: string}>}
 */
export async function readFileInput(file) {
  if (file.size > MAX_UPLOAD_MIB * 2 ** 20) {
    throw new Error(t("error.fileTooLarge", { name: file.name, limit: MAX_UPLOAD_MIB }));
  }
  /** @type {string} */
  const dataUrl = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
  return { name: file.name, base64: dataUrl.split(",")[1] ?? "" };
}

/**
 * @param {string} filename
 * @param {string} text
 */
export function downloadText(filename, text) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  link.download = filename;
  link.click();
  URL.revokeObjectURL(link.href);
}
