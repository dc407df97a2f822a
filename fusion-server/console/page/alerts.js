// The list of alerts, and their sound. It stays live during a replay.

import { ring } from "./alarm.js";
import { call } from "./api.js";
import { followClips, hasClip, playClip } from "./clips.js";
import { button, clockText, dotted, liveList, make, part, setText } from "./dom.js";
import { placeOf } from "./scene.js";

/** An open alert sounds again this often. */
const REMINDER_S = 30;
/** A replay starts this long before its alert. */
const LEAD_S = 5;
const MOST_LISTED = 100;
const STATES = { open: "Open", acknowledged: "Acknowledged", false: "Marked as false", withdrawn: "Withdrawn" };

/** @param {AlertLine["evidence"][number]} heard */
function evidenceText({ node, label, compass_deg, level_db }) {
  const [towards, level] = [compass_deg?.toFixed(0), level_db?.toFixed(0)];
  return dotted(`${node} heard ${label ?? "it"}`, towards && `${towards}°`, level && `${level} dB`);
}

/**
 * @param {import("./map.js").SiteMap} map
 * @param {import("./scene.js").Scene} live
 * @param {import("./timeline.js").Timeline} timeline
 */
export function alertsPanel(map, live, timeline) {
  /** @param {HTMLLIElement} row @param {() => AlertLine} alert */
  function fill(row, alert) {
    const set = (/** @type {string} */ state) => () => call("POST", `alerts/${alert().alert}/state`, { state });
    const show = () => map.show(placeOf(alert()) ?? live.placeOfNode(alert().node));
    const [title, facts, evidence] = [make("b"), make("p", { className: "faint" }), make("p", { className: "faint" })];
    const [acknowledge, dismiss] = [button("Acknowledge", set("acknowledged"), "main"), button("False", set("false"))];
    const reopen = button("Reopen", set("open"));
    const replay = button("Replay", () => timeline.seek(alert().time_s - LEAD_S, true));
    const listen = button("Listen", async () => {
      Object.assign(listen, { textContent: "Playing", disabled: true });
      await playClip(alert().alert).finally(() => Object.assign(listen, { textContent: "Listen", disabled: false }));
    });
    row.append(title, facts, evidence, acknowledge, " ", dismiss, reopen, " ", button("Show", show), " ", replay);
    row.append(" ", listen);
    return (/** @type {AlertLine} */ { state, message, time_s, rule, evidence: heard }) => {
      row.classList.toggle("open", state === "open");
      setText(title, message);
      setText(facts, dotted(STATES[state], clockText(time_s), `rule: ${rule}`));
      setText(evidence, heard.slice(0, 8).map(evidenceText).join("\n"));
      listen.hidden = !hasClip(alert().alert);
      acknowledge.hidden = dismiss.hidden = state !== "open";
      reopen.hidden = state === "open" || state === "withdrawn";
    };
  }
  const list = liveList(part("alert-list"), (/** @type {AlertLine} */ alert) => alert.alert, fill);
  followClips(() => live.alerts.size > 0 && !document.body.classList.contains("lost"));
  let [rung, rung_s] = [new Set(), 0];

  function refresh() {
    const all = live.newestAlerts();
    const open = all.filter((alert) => alert.state === "open");
    if (open.some((alert) => !rung.has(alert.alert) || live.time_s > rung_s + REMINDER_S)) {
      [rung, rung_s] = [new Set(open.map((alert) => alert.alert)), live.time_s];
      ring();
    }
    setText(part("alert-count"), open.length ? `(${open.length})` : "");
    const title = open.length ? `(${open.length}) ${open[0].message} – Tyto` : "Tyto";
    if (document.title !== title) document.title = title;
    list([...open, ...all.filter((alert) => alert.state !== "open")].slice(0, MOST_LISTED));
  }
  return { refresh, ring };
}
