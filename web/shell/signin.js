import { fetchFromServer } from "../api/client.js";
import { onSubmit } from "../ui/actions.js";
import { getField, renderTemplate } from "../ui/dom.js";
import { t } from "../ui/i18n.js";

export function createSignInPage() {
  const ui = renderTemplate("signin");
  onSubmit(ui.form, async () => {
    const key = encodeURI(getField(ui.form, "key").value.trim());
    const { ok, status } = await fetchFromServer("/signin", {
      method: "POST",
      headers: { Authorization: `Bearer ${key}` },
    });
    if (!ok) throw new Error(status === 401 ? t("signin.refused") : t("error.status", { status }));
    location.reload();
  });
  return ui.root;
}

export async function signOut() {
  const { ok, status } = await fetchFromServer("/signout", { method: "POST" });
  if (!ok) throw new Error(t("error.status", { status }));
  location.replace("/");
}
