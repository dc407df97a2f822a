// Each node's health, and the form that places and turns one.

import { call, get } from "./api.js";
import { button, dotted, field, handler, input, liveList, make, numberIn, part, setText, toast } from "./dom.js";
import { drawDraftNode } from "./draw.js";
import { placeOf } from "./scene.js";

const MOST_LISTED = 50;
/** More reports than this wait only after an outage. */
const BACKLOG = 100;
const NUMBERS = /** @type {const} */ (["x_m", "y_m", "z_m", "heading_deg"]);
const STATUSES = { listening: "Listening", deaf: "Deaf: connected, but no audio", offline: "Offline" };

const needsCare = (/** @type {NodeLine} */ node) =>
  node.status !== "listening" || !placeOf(node) || node.problems.length > 0;

/** @param {NodeLine} node @param {NodeActivity | undefined} activity */
function facts({ status, x_m, heading_deg }, activity) {
  const [level, ahead_s] = [activity?.level_db?.toFixed(0), activity?.clock_ahead_s ?? null];
  const [sigma_s, waiting] = [activity?.clock_sigma_s ?? null, activity?.waiting ?? 0];
  const doubt = sigma_s === null ? "" : `, times ± ${(sigma_s * 1000).toFixed(1)} ms`;
  const clock = ahead_s !== null && `clock ${ahead_s > 0 ? "+" : ""}${Math.round(ahead_s * 1000)} ms${doubt}`;
  const backlog = waiting > BACKLOG && `${waiting} reports to come`;
  const labels = activity?.labels.map(({ label, confidence }) => `${label} ${Math.round(100 * confidence)}%`) ?? [];
  const lack = x_m === null ? "unplaced" : heading_deg === null && "no heading";
  return `${dotted(STATUSES[status], lack, level && `${level} dBFS`, clock, backlog)}\n${dotted(...labels)}`;
}

/** @param {import("./map.js").SiteMap} map @param {import("./scene.js").Scene} live */
function nodeForm(map, live) {
  const form = part("node-form");
  const draft = () => ({
    node: field(form, "node").value.trim(),
    ...Object.fromEntries(NUMBERS.map((name) => [name, numberIn(form, name)])),
  });
  function close() {
    form.hidden = true;
    input("node-search").focus();
    map.redraw();
  }
  form.oninput = () => map.redraw();
  form.onsubmit = handler(async () => {
    const change = draft();
    const isNew = !field(form, "node").readOnly;
    if (isNew && live.placeOfNode(change.node)) throw new Error(`There is already a node named ${change.node}.`);
    await call("PUT", "site/nodes", [change]);
    toast("The node is saved.");
    close();
  });
  part("node-close").onclick = close;
  part("node-remove").onclick = handler(async () => {
    if (!confirm(`Remove ${draft().node} from the site? Its history stays.`)) return;
    await call("DELETE", `site/nodes/${encodeURIComponent(draft().node)}`);
    close();
  });
  part("node-place").onclick = handler(async () => {
    const place = await map.ask("Click where the node stands, or move the map and press Enter.");
    if (typeof place !== "string") [field(form, "x_m").value, field(form, "y_m").value] = place.map(String);
    part("node-turn").focus();
    map.redraw();
  });
  part("node-turn").onclick = handler(async () => {
    const [x_m, y_m] = [numberIn(form, "x_m"), numberIn(form, "y_m")];
    if (x_m === undefined || y_m === undefined) throw new Error("Place the node first.");
    const aim = await map.ask("Click where the array's 0° (its +x axis) points.");
    if (typeof aim === "string") return;
    field(form, "heading_deg").value = (((Math.atan2(aim[0] - x_m, aim[1] - y_m) * 180) / Math.PI + 360) % 360).toFixed(
      1,
    );
    field(form, "heading_deg").focus();
    map.redraw();
  });

  /** @param {NodeLine=} node */
  function open(node) {
    Object.assign(field(form, "node"), { value: node?.node ?? "", readOnly: node !== undefined });
    for (const name of NUMBERS) field(form, name).value = `${node?.[name] ?? ""}`;
    part("node-remove").hidden = !placeOf(node);
    form.hidden = false;
    (node ? part("node-place") : field(form, "node")).focus();
    map.redraw();
  }
  /** @type {Layer} */
  function layer(pen, camera) {
    const [x_m, y_m, z_m, heading_deg] = NUMBERS.map((name) => numberIn(form, name) ?? null);
    if (!form.hidden)
      drawDraftNode(pen, camera, {
        type: "node",
        node: "",
        status: "offline",
        problems: [],
        x_m,
        y_m,
        z_m,
        heading_deg,
      });
  }
  return { open, layer };
}

/** @param {import("./map.js").SiteMap} map @param {import("./scene.js").Scene} live */
export function nodesPanel(map, live) {
  const form = nodeForm(map, live);
  /** @type {Map<string, NodeActivity>} */
  let activities = new Map();

  /** @param {HTMLLIElement} row @param {() => NodeLine} node */
  function fill(row, node) {
    const [state, problems] = [make("p", { className: "faint" }), make("p", { className: "alert" })];
    const [show, edit] = [button("Show", () => map.show(placeOf(node()))), button("", () => form.open(node()))];
    row.append(make("div", { className: "row" }, make("b", {}, node().node), show, edit), state, problems);
    return (/** @type {NodeLine} */ node) => {
      setText(state, facts(node, activities.get(node.node)));
      // That a node is unplaced is said above.
      const shown = node.problems.filter((problem) => !problem.startsWith("unknown node"));
      setText(problems, shown.map((problem) => `! ${problem}`).join("\n"));
      setText(edit, placeOf(node) ? "Edit" : "Place");
      edit.classList.toggle("main", !placeOf(node));
      show.hidden = !placeOf(node);
    };
  }
  const list = liveList(part("node-list"), (/** @type {NodeLine} */ node) => node.node, fill);

  function refresh() {
    const all = [...live.nodes.values()];
    const count = all.filter(needsCare).length;
    setText(part("node-count"), count ? `(${count}!)` : "");
    if (part("nodes").hidden) return;
    const wanted = input("node-search").value.toLowerCase();
    const rank = (/** @type {NodeLine} */ node) => (placeOf(node) ? (needsCare(node) ? 1 : 2) : 0);
    const found = all.filter(({ node }) => node.toLowerCase().includes(wanted)).sort((a, b) => rank(a) - rank(b));
    list(found.slice(0, MOST_LISTED));
    setText(part("node-more"), found.length > MOST_LISTED ? `and ${found.length - MOST_LISTED} more` : "");
  }
  part("node-search").oninput = refresh;
  part("node-add").onclick = () => form.open();
  setInterval(async () => {
    if (part("nodes").hidden) return;
    /** @type {NodeActivity[]} */
    const all = await get("nodes").catch(() => []);
    activities = new Map(all.map((activity) => [activity.node, activity]));
  }, 1000);
  return { refresh, layer: form.layer };
}
