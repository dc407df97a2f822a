// Building the page. Text from users and nodes only ever becomes text nodes, never markup.

/** @param {string} id */
export const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const input = (id) => /** @type {HTMLInputElement} */ (part(id));

/** @param {HTMLElement} form @param {string} name */
export const field = (form, name) => /** @type {HTMLInputElement} */ (form.querySelector(`[name=${name}]`));

/** A field's number, or undefined if it is empty. @param {HTMLElement} form @param {string} name */
export const numberIn = (form, name) => (field(form, name).value ? Number(field(form, name).value) : undefined);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, unknown>} properties
 * @param {(Node | string)[]} children
 */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Leaves an unchanged text alone, so that it stays selected and is not read out again. @param {Node} node @param {string} text */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

let toastTimer = 0;

/** @param {string} text */
export function toast(text) {
  part("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => part("toast").replaceChildren(), 3000 + 60 * text.length);
}

/** A handler whose failure is shown to the user. @param {() => unknown} act */
export const handler =
  (act) =>
  async (/** @type {Event | undefined} */ event = undefined) => {
    if (event?.type === "submit") event.preventDefault();
    try {
      await act();
    } catch (error) {
      toast(error instanceof Error ? error.message : String(error));
    }
  };

/** @param {string} text @param {() => unknown} act */
export const button = (text, act, className = "") =>
  make("button", { type: "button", className, onclick: handler(act) }, text);

/**
 * A list whose rows are made once and then updated, so that neither focus nor a click is lost to an update.
 * @template Item
 * @param {HTMLElement} list
 * @param {(item: Item) => unknown} keyOf
 * @param {(row: HTMLLIElement, latest: () => Item) => (item: Item) => void} fill fills a new row, and gives its updater
 * @returns {(items: Item[]) => void}
 */
export function liveList(list, keyOf, fill) {
  /** @type {Map<unknown, {row: HTMLLIElement, item: Item, update: (item: Item) => void}>} */
  const entries = new Map();
  /** @param {Item} item */
  function create(item) {
    const entry = { row: make("li"), item, update: (/** @type {Item} */ _) => {} };
    entry.update = fill(entry.row, () => entry.item);
    entries.set(keyOf(item), entry);
    return entry;
  }
  return (items) => {
    const keys = new Set(items.map(keyOf));
    for (const [key, { row }] of entries) if (!keys.has(key) && entries.delete(key)) row.remove();
    items.forEach((item, place) => {
      const entry = entries.get(keyOf(item)) ?? create(item);
      entry.item = item;
      entry.update(item);
      if (list.children[place] !== entry.row) list.insertBefore(entry.row, list.children[place] ?? null);
    });
  };
}

const TIME = new Intl.DateTimeFormat([], { timeStyle: "medium" });
const DATE_AND_TIME = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium" });

/** The local time, with the date unless that is today. @param {number} time_s */
export function clockText(time_s) {
  const date = new Date(time_s * 1000);
  return (date.toDateString() === new Date().toDateString() ? TIME : DATE_AND_TIME).format(date);
}

/** @param {(string | false | null | undefined)[]} parts */
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");
