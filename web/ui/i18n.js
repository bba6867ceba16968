// Looks up localized strings, and formats numbers and dates in the browser's locale.

import { language, strings } from "../locales/en.js";

/** @typedef {keyof typeof strings} LocaleKey */
/**
 * @template Name
 * @typedef {Name extends `confirmation.${infer Question}.yes` ? Question : never} ExtractConfirmation
 */
/** @typedef {ExtractConfirmation<LocaleKey>} Confirmation */

const pluralRules = new Intl.PluralRules(language);

/** @param {Intl.NumberFormatOptions} [options] */
const createNumberFormatter = (options) => new Intl.NumberFormat(undefined, options).format;

export const formatNumber = createNumberFormatter();
const formatCompactNumber = createNumberFormatter({
  notation: "compact",
  maximumSignificantDigits: 6,
});
/** Formats `value` in compact notation (4.5K) if it is a multiple of 100. */
export const formatShortNumber = (/** @type {number} */ value) =>
  (value % 100 ? formatNumber : formatCompactNumber)(value);
export const formatPercent = createNumberFormatter({ style: "percent" });
export const formatDollars = createNumberFormatter({
  style: "currency",
  currency: "USD",
  maximumSignificantDigits: 2,
});
const formatSeconds = createNumberFormatter({
  style: "unit",
  unit: "second",
  maximumFractionDigits: 1,
});
const formatMilliseconds = createNumberFormatter({ style: "unit", unit: "millisecond" });
const dateTimeFormat = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "short",
});
const timeFormat = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });

/**
 * Returns the string for `key`, with each `{name}` replaced from `values`. `values.count` selects
 * the plural form.
 * @param {LocaleKey} key
 * @param {Record<string, string | number>} [values]
 */
export function t(key, values = {}) {
  /** @type {string | Record<string, string>} */
  const entry = strings[key];
  const text =
    typeof entry === "string" ? entry : (entry[pluralRules.select(+values.count)] ?? entry.other);
  return text.replace(/\{(\w+)\}/g, (_, name) => {
    const value = values[name];
    return typeof value === "number" ? formatNumber(value) : value;
  });
}

/** @param {number} ms */
export function formatDuration(ms) {
  return ms < 1000 ? formatMilliseconds(ms) : formatSeconds(ms / 1000);
}

/** @param {string} iso */
export function formatDateTime(iso) {
  return dateTimeFormat.format(new Date(iso));
}

/**
 * Formats `iso` as a time if its date is today, and otherwise as a date and time.
 * @param {string} iso
 */
export function formatTimestamp(iso) {
  const date = new Date(iso);
  return (date.toDateString() === new Date().toDateString() ? timeFormat : dateTimeFormat).format(
    date,
  );
}

/**
 * Joins the truthy `labels` with a separator.
 * @param {unknown[]} labels
 */
export function joinLabels(...labels) {
  return labels.filter(Boolean).join(" · ");
}
