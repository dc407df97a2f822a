// Drawing and removing the zones that rules can name.

import { call, get } from "./api.js";
import { button, field, handler, make, part } from "./dom.js";
import { drawZone } from "./draw.js";

/** @param {import("./map.js").SiteMap} map */
export function zonesPanel(map) {
  const form = part("zone-form");
  /** @type {Zone[]} */
  let zones = [];
  /** @type {Zone} */
  const draft = { name: "", points_m: [] };

  async function load() {
    zones = await get("zones");
    const remove = (/** @type {string} */ name) => confirm(`Remove the zone ${name}?`) && replace(name);
    const row = (/** @type {Zone} */ { name }) =>
      make(
        "li",
        { className: "row" },
        make("b", {}, name),
        button("Remove", () => remove(name)),
      );
    part("zone-list").replaceChildren(...zones.map(row));
    map.redraw();
  }

  /** Starts from the server's list, since another console may have changed it. @param {string} name @param {Zone[]} added */
  async function replace(name, ...added) {
    /** @type {Zone[]} */
    const latest = await get("zones");
    await call("PUT", "zones", [...latest.filter((zone) => zone.name !== name), ...added]);
    await load();
  }

  form.onsubmit = handler(async () => {
    const zone = Object.assign(draft, {
      name: field(form, "zone").value.trim(),
      points_m: /** @type {Point[]} */ ([]),
    });
    const { points_m } = zone;
    for (;;) {
      const answer = await map.ask("Click each corner, or move the map and press Enter.", points_m.length >= 3);
      if (typeof answer !== "string") {
        points_m.push(answer);
        continue;
      }
      const drawn = { name: zone.name, points_m: points_m.splice(0) };
      if (answer === "done") await replace(drawn.name, drawn);
      field(form, "zone").value = "";
      return;
    }
  });

  /** @type {Layer} */
  function layer(pen, camera) {
    for (const zone of [...zones, draft]) drawZone(pen, camera, zone);
  }
  return { load, layer, names: () => zones.map((zone) => zone.name) };
}
