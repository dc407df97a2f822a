// The map's sounds in words, and why recent ones raised no alert.

import { get } from "./api.js";
import { button, clockText, dotted, liveList, make, part, setText } from "./dom.js";
import { placeOf, trackName } from "./scene.js";

const MOST_LISTED = 50;

/** @typedef {{key: string, title: string, facts: string, place?: Point}} Entry */

/** @param {Placed} fix */
const placeText = ({ x_m, y_m, var_x_m2, var_y_m2 }) =>
  `${x_m.toFixed(1)} m east, ${y_m.toFixed(1)} m north ± ${Math.sqrt(var_x_m2 + var_y_m2).toFixed(1)} m`;

/** @param {import("./scene.js").Scene} scene @returns {Entry[]} */
function entries(scene) {
  const tracks = [...scene.tracks.values()].slice(0, MOST_LISTED).map(({ line }) => {
    const speed = `${Math.hypot(line.vx_mps, line.vy_mps).toFixed(1)} m/s`;
    const facts = dotted(placeText(line), speed, line.status === "coasting" && "not heard now");
    return { key: `track ${line.track}`, title: `● ${trackName(line)}`, facts, place: placeOf(line) };
  });
  const events = [...scene.events.values()].slice(-MOST_LISTED).map((event) => {
    const facts = dotted(clockText(event.time_s), placeText(event), `heard by ${event.heard_by.join(", ")}`);
    return { key: `event ${event.event}`, title: `✚ ${event.label ?? "sudden sound"}`, facts, place: placeOf(event) };
  });
  const lone = scene.lone.slice(0, MOST_LISTED).map(({ node, label, compass_deg }, index) => {
    const facts = `towards ${compass_deg.toFixed(0)}° from ${node}, which alone hears it`;
    return { key: `lone ${index}`, title: `┄ ${label ?? "sound"}`, facts, place: scene.placeOfNode(node) };
  });
  return [...tracks, ...events.reverse(), ...lone];
}

/** @param {import("./map.js").SiteMap} map */
export function soundsPanel(map) {
  /** @param {HTMLLIElement} row @param {() => Entry} entry */
  function fill(row, entry) {
    const [title, facts, show] = [
      make("b"),
      make("p", { className: "faint" }),
      button("Show", () => map.show(entry().place)),
    ];
    row.className = "row";
    row.append(make("div", {}, title, facts), show);
    return (/** @type {Entry} */ entry) => {
      setText(title, entry.title);
      setText(facts, entry.facts);
      show.hidden = !entry.place;
    };
  }
  const [heard, silenced] = ["sound-list", "silenced-list"].map((id) =>
    liveList(part(id), (/** @type {Entry} */ entry) => entry.key, fill),
  );

  setInterval(async () => {
    if (part("sounds").hidden) return;
    /** @type {{time_s: number, label: string | null, nodes: string[], reason: string}[]} */
    const sounds = await get("silenced").catch(() => []);
    const newest = sounds.sort((a, b) => b.time_s - a.time_s).slice(0, MOST_LISTED);
    silenced(
      newest.map(({ time_s, label, nodes, reason }, index) => {
        const facts = `${dotted(clockText(time_s), nodes.join(", "))}\n${reason}`;
        return { key: `${index}`, title: label ?? "sound", facts };
      }),
    );
  }, 1000);

  return {
    refresh: (/** @type {import("./scene.js").Scene} */ scene) => part("sounds").hidden || heard(entries(scene)),
  };
}
