import { executeOperation } from "../api/client.js";
import { createQueue } from "../api/queue.js";
import { askConfirmation, openForm } from "../ui/dialog.js";
import { getField, renderTemplate, setTexts, setVisibility } from "../ui/dom.js";
import { formatDollars, joinLabels, t } from "../ui/i18n.js";
import { getChangedFields } from "../ui/unsaved.js";

/** @type {WindowSize[]} */
const SIZES = ["SHORT", "MEDIUM", "LONG", "FULL"];
const DEFAULT_AUTO_COMPACTION = { threshold: 0.75, size: "MEDIUM", keepRecent: 10 };

const buildEstimateField = (/** @type {WindowSize} */ size) => `
  ${size}: context(windowSize: ${size}, settings: $input) { tokens fits estimatedCost }`;
const ESTIMATES = `query Estimates($id: ID!, $input: UpdateConversationInput!) {
  conversation(id: $id) { ${SIZES.map(buildEstimateField).join("")} }
}`;
const MODEL_WINDOW = `query ModelWindow($model: String!) { modelWindow(model: $model) }`;
const SAVE = `mutation SaveSettings($id: ID!, $input: UpdateConversationInput!) {
  updateConversation(id: $id, input: $input) { id }
}`;

/** @param {import("../conversation/store.js").ConversationStore} store */
export function openSettings(store) {
  const { ui, closed } = openForm("settings-dialog", t("settings.title"), async () => {
    const input = getUnsavedChanges();
    const warning = await getModelWarning(input.model, store.models);
    if (warning) await askConfirmation("model", { warning });
    const { systemPrompt } = store.overview;
    if ("systemPrompt" in input && systemPrompt !== initialOverview.systemPrompt) {
      await askConfirmation("overwrite", { quote: systemPrompt ?? "" });
    }
    await executeOperation(SAVE, { id: store.id, input });
  });
  const initialOverview = store.overview;
  const form = ui.root;
  const choices = SIZES.map((size) => {
    const choice = renderTemplate("window-choice");
    choice.input.setAttribute("value", size);
    setTexts(choice, { name: t(`window.${size}`), hint: t(`window.${size}.hint`) });
    return choice;
  });
  ui.sizes.append(...choices.map((choice) => choice.root));
  ui.models.append(...store.models.map((model) => new Option(model)));
  writeForm(form, initialOverview);
  const initialSettings = readForm(form);
  const getUnsavedChanges = () => getChangedFields(initialSettings, readForm(form));

  // A partially typed budget often fails validation, so an error only clears the estimates.
  // Submitting the form displays the error.
  const enqueue = createQueue(() => choices.forEach(({ estimate }) => estimate.replaceChildren()));

  async function updateEstimates() {
    const { conversation } = await executeOperation(ESTIMATES, {
      id: store.id,
      input: getUnsavedChanges(),
    });
    SIZES.forEach((size, index) => {
      const { tokens, fits, estimatedCost } = conversation[size];
      choices[index].estimate.textContent = joinLabels(
        t("count.tokens", { count: tokens }),
        fits ? estimatedCost && formatDollars(estimatedCost) : t("meter.over"),
      );
    });
  }

  function showDependentFields() {
    const { windowSize, autoCompaction } = readForm(form);
    setVisibility(ui, { costWarning: windowSize === "FULL", autoOptions: autoCompaction });
    ui.autoOptions.toggleAttribute("disabled", !autoCompaction);
  }

  form.addEventListener("change", showDependentFields);
  getField(form, "auto").addEventListener("change", () => {
    showDependentFields();
    ui.autoOptions.scrollIntoView({ block: "nearest" });
  });
  form.addEventListener("input", () => enqueue(updateEstimates));
  store.watchOverview(() => enqueue(updateEstimates), closed);
  showDependentFields();
}

/**
 * Returns a warning if `model` is not in `allowedModels` or, when that list is empty, if the
 * model's context window is unknown.
 * @param {string | null | undefined} model
 * @param {string[]} allowedModels
 */
async function getModelWarning(model, allowedModels) {
  if (!model || allowedModels.includes(model)) return;
  if (allowedModels.length) {
    return t("settings.modelNotCalled", { model, models: allowedModels.join(", ") });
  }
  if (!(await executeOperation(MODEL_WINDOW, { model })).modelWindow) {
    return t("settings.modelUnknown", { model });
  }
}

/**
 * @param {HTMLElement} form
 * @param {Settings} settings
 */
function writeForm(form, settings) {
  const auto = settings.autoCompaction ?? DEFAULT_AUTO_COMPACTION;
  const values = {
    windowSize: settings.windowSize,
    systemPrompt: settings.systemPrompt,
    model: settings.model,
    tokenBudget: settings.tokenBudget,
    reservedTokens: settings.reservedTokens,
    recallTokens: settings.recallTokens,
    threshold: Math.round(auto.threshold * 100),
    size: auto.size,
    keepRecent: auto.keepRecent,
  };
  for (const [name, value] of Object.entries(values)) {
    getField(form, name).value = String(value ?? "");
  }
  getField(form, "stepped").checked = settings.windowMode === "STEPPED";
  getField(form, "auto").checked = Boolean(settings.autoCompaction);
}

/**
 * @param {HTMLElement} form
 * @returns {Settings}
 */
function readForm(form) {
  const getValue = (/** @type {string} */ name) => getField(form, name).value;
  const autoCompaction = {
    threshold: Number(getValue("threshold")) / 100,
    size: /** @type {CompactionSize} */ (getValue("size")),
    keepRecent: Number(getValue("keepRecent")),
  };
  return {
    windowSize: /** @type {WindowSize} */ (getValue("windowSize")),
    windowMode: getField(form, "stepped").checked ? "STEPPED" : "SLIDING",
    systemPrompt: getValue("systemPrompt") || null,
    model: getValue("model").trim() || null,
    tokenBudget: getValue("tokenBudget") ? Number(getValue("tokenBudget")) : null,
    reservedTokens: Number(getValue("reservedTokens")),
    recallTokens: Number(getValue("recallTokens")),
    autoCompaction: getField(form, "auto").checked ? autoCompaction : null,
  };
}
