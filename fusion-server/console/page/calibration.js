// Runs a calibration on the stored observations, and applies it once the user has seen it.

import { call } from "./api.js";
import { dotted, handler, make, numberIn, part, toast } from "./dom.js";

/** @param {import("./scene.js").Scene} live */
export function calibrationPanel(live) {
  const [form, list, apply] = ["form", "list", "apply"].map((name) => part(`calibration-${name}`));
  /** @type {NodeChange[]} */
  let changes = [];

  /** @param {NodeChange} change */
  function row({ node, heading_deg, heading_sigma_deg, gain_db, clock_offset_s, mirrored }) {
    const was = live.nodes.get(node)?.heading_deg?.toFixed(1) ?? "none";
    const facts = dotted(
      heading_deg === undefined
        ? "heading undecided"
        : `heading ${heading_deg.toFixed(1)}° ± ${heading_sigma_deg?.toFixed(1)} (was ${was})`,
      gain_db !== undefined && `gain ${gain_db.toFixed(1)} dB`,
      clock_offset_s !== undefined && `clock ${(clock_offset_s * 1000).toFixed(2)} ms`,
      mirrored && "mirrored array",
    );
    return make("li", {}, make("b", {}, node), make("p", { className: "faint" }, facts));
  }

  form.onsubmit = handler(async () => {
    apply.hidden = true;
    list.replaceChildren(make("li", {}, "Calibrating…"));
    try {
      changes = await call("POST", "calibrate", { minutes: numberIn(form, "minutes") });
    } finally {
      list.replaceChildren();
    }
    list.replaceChildren(...changes.map(row));
    apply.hidden = false;
  });
  apply.onclick = handler(async () => {
    await call(
      "PUT",
      "site/nodes",
      changes.map(({ heading_sigma_deg: _, ...change }) => change),
    );
    apply.hidden = true;
    toast("The calibration is applied.");
  });
}
