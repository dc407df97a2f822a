// Where alerts are sent, and a test of each.

import { call, get } from "./api.js";
import { button, dotted, handler, make, part, toast } from "./dom.js";

/** @param {{name: string, kind: string, waiting: number, last_error: string | null}} delivery */
function row({ name, kind, waiting, last_error }) {
  const test = button("Test", async () => {
    await call("POST", `deliveries/${encodeURIComponent(name)}/test`, {});
    toast(`A test has reached ${name}.`);
  });
  const facts = make("p", { className: "faint" }, dotted(kind, `${waiting} waiting`, last_error));
  return make("li", { className: "row" }, make("div", {}, make("b", {}, name), facts), test);
}

export function deliveriesPanel() {
  part("deliveries").ontoggle = handler(async () =>
    part("delivery-list").replaceChildren(...(await get("deliveries")).map(row)),
  );
}
