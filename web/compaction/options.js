// The form for a compaction's size, instructions, model and `keepRecent`.

import { getField, setVisibility } from "../ui/dom.js";
import { t } from "../ui/i18n.js";

/**
 * @param {import("../ui/dom.js").TemplateRefs} ui
 * @param {import("../conversation/store.js").ConversationStore} live
 */
export function createOptionsForm(ui, { models, overview }) {
  const form = ui.options;
  ui.models.append(...models.map((model) => new Option(model)));
  ui.models.append(new Option(t("compaction.embedded"), "embedded"));
  if (overview.model && models.includes(overview.model)) {
    getField(form, "model").value = overview.model;
  }
  setVisibility(ui, { model: models.length });

  const readValues = () => ({
    size: getField(form, "size").value,
    instructions: getField(form, "instructions").value.trim(),
    model: getField(form, "model").value,
    keepRecent: Number(getField(form, "keepRecent").value),
  });
  /** @param {Compaction} compaction */
  const getCompactionOptions = ({ size, instructions, model, keepRecent }) => ({
    size,
    instructions: instructions ?? "",
    model,
    keepRecent,
  });

  return {
    readValues,
    /** @param {Compaction} compaction */
    writeValues(compaction) {
      for (const [name, value] of Object.entries(getCompactionOptions(compaction))) {
        getField(form, name).value = String(value);
      }
    },
    /** @param {Compaction} compaction */
    differsFrom: (compaction) =>
      JSON.stringify(readValues()) !== JSON.stringify(getCompactionOptions(compaction)),
  };
}
