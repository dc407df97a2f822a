// Editing the alert rules.

import { call, get } from "./api.js";
import { button, field, handler, make, numberIn, part, toast } from "./dom.js";

/** @type {Rule} */
const BLANK = {
  name: "",
  enabled: true,
  labels: [],
  min_confidence: 0.5,
  zone: null,
  min_level_db: null,
  min_duration_s: 0,
  hours: null,
};

/** @param {() => string[]} zoneNames */
export function rulesPanel(zoneNames) {
  /** What each fieldset was made from, so that keys which it does not show are kept. @type {WeakMap<Element, Rule>} */
  const origins = new WeakMap();

  /** @param {Rule} rule */
  function fieldset(rule) {
    /** @param {string} text @param {keyof Rule} name @param {Record<string, string | boolean>} more */
    const entry = (text, name, more = {}, className = "") =>
      make("label", { className }, text, make("input", { name, value: `${rule[name] ?? ""}`, ...more }));
    /** @param {string} text @param {keyof Rule} name @param {string[][]} choices */
    const choice = (text, name, choices) => {
      const options = choices.map(([value, text]) =>
        make("option", { value, selected: value === `${rule[name] ?? ""}` }, text),
      );
      return make("label", {}, text, make("select", { name }, ...options));
    };
    const zones = [...new Set([...zoneNames(), ...(rule.zone ? [rule.zone] : [])])].map((name) => [name, name]);
    const number = { type: "number", step: "any" };
    /** @type {HTMLFieldSetElement} */
    const set = make(
      "fieldset",
      {},
      entry("Name", "name", { required: true }),
      choice("State", "enabled", [
        ["true", "On"],
        ["false", "Off"],
      ]),
      entry("Labels, with commas", "labels", { value: rule.labels.join(", "), placeholder: "any sound" }, "wide"),
      entry("Least confidence", "min_confidence", { ...number, min: "0", max: "1" }),
      choice("Zone", "zone", [["", "anywhere"], ...zones]),
      entry("Least level, dB", "min_level_db", { ...number, placeholder: "any" }),
      entry("Least duration, s", "min_duration_s", { ...number, min: "0" }),
      entry("Hours", "hours", { placeholder: "as 22:00-06:00" }),
      button("Remove", () => set.remove()),
    );
    origins.set(set, rule);
    return set;
  }

  /** @param {HTMLElement} set @returns {Rule} */
  const read = (set) => ({
    ...origins.get(set),
    name: field(set, "name").value.trim(),
    enabled: field(set, "enabled").value === "true",
    labels: field(set, "labels")
      .value.split(",")
      .map((label) => label.trim())
      .filter(Boolean),
    min_confidence: numberIn(set, "min_confidence") ?? 0,
    zone: field(set, "zone").value || null,
    min_level_db: numberIn(set, "min_level_db") ?? null,
    min_duration_s: numberIn(set, "min_duration_s") ?? 0,
    hours: field(set, "hours").value.trim() || null,
  });

  const [panel, list] = [/** @type {HTMLDetailsElement} */ (part("rules")), part("rule-list")];
  panel.ontoggle = handler(async () => {
    // Hidden until it is filled, or saving it would wipe the rules.
    part("rule-form").hidden = true;
    if (!panel.open) return;
    list.replaceChildren(...(await get("rules")).map(fieldset));
    part("rule-form").hidden = false;
  });
  part("rule-add").onclick = () => field(list.appendChild(fieldset(BLANK)), "name").focus();
  part("rule-form").onsubmit = handler(async () => {
    const { warnings } = await call("PUT", "rules", [...list.querySelectorAll("fieldset")].map(read));
    toast(["The rules are saved.", ...warnings].join("\n"));
  });
}
