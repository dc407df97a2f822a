// Joins the page's parts.

import { alertsPanel } from "./alerts.js";
import { follow } from "./api.js";
import { background } from "./background.js";
import { calibrationPanel } from "./calibration.js";
import { coverage } from "./coverage.js";
import { deliveriesPanel } from "./deliveries.js";
import { clockText, dotted, handler, part, setText } from "./dom.js";
import { drawGrid, drawScene } from "./draw.js";
import { SiteMap } from "./map.js";
import { nodesPanel } from "./nodes.js";
import { rulesPanel } from "./rules.js";
import { placeOf, Scene } from "./scene.js";
import { soundsPanel } from "./sounds.js";
import { Timeline } from "./timeline.js";
import { zonesPanel } from "./zones.js";

const live = new Scene();
const map = new SiteMap(() => [...live.nodes.values()].map(placeOf).filter((place) => place !== undefined));
const timeline = new Timeline(live, refresh);
const [ground, zones, nodes] = [background(map), zonesPanel(map), nodesPanel(map, live)];
const alerts = alertsPanel(map, live, timeline);
const sounds = soundsPanel(map);
rulesPanel(zones.names);
deliveriesPanel();
calibrationPanel(live);

/** @type {Layer} */
function drawShown(pen, camera) {
  // A replay marks the alerts of its own time, whatever has become of them since.
  const { scene, isLive } = timeline;
  const isMarked = (/** @type {AlertLine} */ alert) =>
    isLive ? alert.state === "open" : scene.time_s < alert.last_s + 10;
  drawScene(pen, camera, scene, [...scene.alerts.values()].filter(isMarked));
}
map.layers = [ground.layer, coverage(map, live), drawGrid, zones.layer, drawShown, nodes.layer];

function refresh() {
  const { scene, isLive } = timeline;
  const listening = [...live.nodes.values()].filter((node) => node.status === "listening").length;
  const state = isLive ? `Live · ${listening} of ${live.nodes.size} nodes` : `Replay of ${clockText(scene.time_s)}`;
  const tracks = `${scene.tracks.size} track${scene.tracks.size === 1 ? "" : "s"}`;
  setText(part("summary"), document.body.classList.contains("lost") ? "No server" : dotted(state, tracks));
  alerts.refresh();
  sounds.refresh(scene);
  nodes.refresh();
  map.redraw();
}

const tabs = /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[data-panel]"));
for (const tab of tabs) {
  tab.onclick = () => {
    for (const other of tabs) {
      other.ariaPressed = `${other === tab}`;
      part(other.dataset.panel ?? "").hidden = other !== tab;
    }
    refresh();
  };
}

follow(
  (message) => {
    document.body.classList.remove("lost");
    setText(part("banner"), message.notices.join("\n"));
    live.take(message);
    if (message.snapshot) handler(() => Promise.all([ground.load(), zones.load()]))();
    timeline.followLive();
    refresh();
  },
  () => {
    if (!document.body.classList.contains("lost")) alerts.ring();
    document.body.classList.add("lost");
    const since = live.time_s ? ` since ${clockText(live.time_s)}` : "";
    setText(
      part("banner"),
      `No connection to the server${since}. This page is out of date and gets no alerts. Trying again.`,
    );
    refresh();
  },
);
