// Draws a scene. Marks of one kind share one path, which keeps thousands of them quick.

import { EVENT_LASTS_S, placeOf, trackName } from "./scene.js";

/** @typedef {import("./camera.js").Camera} Camera */
/** @typedef {import("./scene.js").Scene} Scene */
/** @typedef {CanvasRenderingContext2D} Pen */

/** Names are written while at most so many things of their kind are in view. */
const MOST_NAMED = 60;
/** The radius, in standard deviations, of the ellipse that holds 95%. */
const RADIUS_95 = 2.448;

const colour = (/** @type {string} */ name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/** @param {Pen} pen @param {string} name @param {() => void} trace */
function stroke(pen, name, trace, { width = 1, alpha = 1, dash = /** @type {number[]} */ ([]), fill = 0 } = {}) {
  pen.beginPath();
  trace();
  pen.strokeStyle = pen.fillStyle = colour(name);
  pen.lineWidth = width;
  pen.setLineDash(dash);
  pen.globalAlpha = fill;
  if (fill) pen.fill();
  pen.globalAlpha = alpha;
  if (width) pen.stroke();
  pen.globalAlpha = 1;
}

/** @param {Pen} pen @param {Point[]} points */
function polyline(pen, points) {
  for (const [index, [x, y]] of points.entries()) index ? pen.lineTo(x, y) : pen.moveTo(x, y);
}

/** @param {Pen} pen @param {Point} centre @param {number} radius */
function circle(pen, [x, y], radius) {
  pen.moveTo(x + radius, y);
  pen.arc(x, y, radius, 0, 2 * Math.PI);
}

/** @param {Point} from @param {number} compass_deg @param {number} length @returns {Point} */
function towards([x, y], compass_deg, length) {
  const angle = (compass_deg * Math.PI) / 180;
  return [x + length * Math.sin(angle), y - length * Math.cos(angle)];
}

/** @param {Pen} pen @param {string} name @param {[string, Point][]} texts */
function write(pen, name, texts, [right, down] = [11, 4]) {
  if (texts.length > MOST_NAMED) return;
  Object.assign(pen, { fillStyle: colour(name), strokeStyle: colour("ground"), lineWidth: 3, lineJoin: "round" });
  pen.setLineDash([]);
  for (const [text, [x, y]] of texts) {
    const short = text.length > 32 ? `${text.slice(0, 31)}…` : text;
    pen.strokeText(short, x + right, y + down);
    pen.fillText(short, x + right, y + down);
  }
}

/** @param {Pen} pen @param {Camera} camera @param {Placed} fix */
function ellipse(pen, camera, { x_m, y_m, var_x_m2, cov_xy_m2, var_y_m2 }) {
  const [mean, spread] = [(var_x_m2 + var_y_m2) / 2, Math.hypot((var_x_m2 - var_y_m2) / 2, cov_xy_m2)];
  const radius = (/** @type {number} */ m2) => RADIUS_95 * Math.sqrt(Math.max(m2, 0)) * camera.pixelsPerMetre;
  const [long, short] = [radius(mean + spread), radius(mean - spread)];
  if (long < 5) return;
  const [[x, y], tilt] = [camera.toPixels(x_m, y_m), -Math.atan2(2 * cov_xy_m2, var_x_m2 - var_y_m2) / 2];
  pen.moveTo(x + long * Math.cos(tilt), y + long * Math.sin(tilt));
  pen.ellipse(x, y, long, short, tilt, 0, 2 * Math.PI);
}

/**
 * Those that are placed and in view, with their pixels.
 * @template {{x_m: number | null, y_m: number | null}} Thing
 * @param {Camera} camera @param {Iterable<Thing>} things @returns {[Thing, Point][]}
 */
function inView(camera, things, margin = 20) {
  return [...things].flatMap((thing) => {
    const place = placeOf(thing);
    const pixel = place && camera.toPixels(...place);
    return pixel && camera.sees(pixel, margin) ? [[thing, pixel]] : [];
  });
}

/** @type {Layer} */
export function drawGrid(pen, camera) {
  const [step_m, { width, height }] = [camera.roundStep_m(), camera];
  const [[west, north], [east, south]] = [camera.toMetres(0, 0), camera.toMetres(width, height)];
  const steps = (/** @type {number} */ from, /** @type {number} */ to) =>
    Array.from({ length: (to - from) / step_m + 2 }, (_, index) => (Math.floor(from / step_m) + index) * step_m);
  const text = (/** @type {number} */ metres) => `${Number(metres.toPrecision(10))} m`;
  /** @type {[string, Point][]} */
  const columns = steps(west, east).map((x_m) => [text(x_m), [Math.round(camera.toPixels(x_m, 0)[0]) + 0.5, 0]]);
  /** @type {[string, Point][]} */
  const rows = steps(south, north).map((y_m) => [text(y_m), [0, Math.round(camera.toPixels(0, y_m)[1]) + 0.5]]);
  const trace = () => {
    for (const [, [x]] of columns)
      polyline(pen, [
        [x, 0],
        [x, height],
      ]);
    for (const [, [, y]] of rows)
      polyline(pen, [
        [0, y],
        [width, y],
      ]);
  };
  stroke(pen, "line", trace, { alpha: 0.7 });
  write(pen, "faint", [...columns.filter(([, [x]]) => x > 40), ...rows.filter(([, [, y]]) => y > 14)], [4, 14]);
}

/** @param {Pen} pen @param {Camera} camera @param {Zone} zone */
export function drawZone(pen, camera, { name, points_m }) {
  const corners = points_m.map((place) => camera.toPixels(...place));
  if (corners.length === 0) return;
  stroke(pen, "zone", () => polyline(pen, [...corners, corners[0]]), { width: 1.5, dash: [7, 4], fill: 0.1 });
  stroke(pen, "zone", () => corners.map((corner) => circle(pen, corner, 2.5)), { fill: 1 });
  write(pen, "zone", [[name, corners[0]]], [6, -6]);
}

/** A node points where its array's +x axis does. Without a heading it is round. @param {Pen} pen @param {NodeLine} node @param {Point} at */
function nodeShape(pen, { heading_deg }, at, size = 1) {
  if (heading_deg === null) return circle(pen, at, 6 * size);
  polyline(
    pen,
    [0, 140, 220, 0].map((turn) => towards(at, heading_deg + turn, (turn ? 7 : 11) * size)),
  );
}

/** A node as it would be once it is saved. @param {Pen} pen @param {Camera} camera @param {NodeLine} node */
export function drawDraftNode(pen, camera, node) {
  for (const [, at] of inView(camera, [node])) stroke(pen, "text", () => nodeShape(pen, node, at, 1.7), { width: 2 });
}

/** @param {Pen} pen @param {Camera} camera @param {Scene} scene */
function drawNodes(pen, camera, scene) {
  const nodes = inView(camera, scene.nodes.values());
  const size = nodes.length > 5 * MOST_NAMED ? 0.5 : 1;
  // About as far as the next node, where bearings cross.
  const reach = 1.5 * Math.sqrt((camera.width * camera.height) / Math.max(nodes.length, 1));
  const traceRays = () => {
    for (const [{ node, heading_deg }, at] of nodes) {
      if (heading_deg === null) continue;
      for (const azimuth_deg of scene.rays.get(node)?.azimuths_deg ?? []) {
        polyline(pen, [at, towards(at, heading_deg - azimuth_deg, reach)]);
      }
    }
  };
  stroke(pen, "node", traceRays, { alpha: 0.3 });
  const [well, unwell] = [true, false].map((is) => nodes.filter(([node]) => (node.status === "listening") === is));
  stroke(pen, "node", () => well.map(([node, at]) => nodeShape(pen, node, at, size)), { width: 0, fill: 1 });
  stroke(pen, "faint", () => unwell.map(([node, at]) => nodeShape(pen, node, at, size)));
  if (nodes.length > MOST_NAMED) return;
  write(
    pen,
    "node",
    well.map(([{ node }, at]) => [node, at]),
    [13, 4],
  );
  write(
    pen,
    "faint",
    unwell.map(([{ node, status }, at]) => [`${node} (${status})`, at]),
    [13, 4],
  );
}

/** @param {Pen} pen @param {Camera} camera @param {Scene} scene */
function drawTracks(pen, camera, scene) {
  const tracks = inView(
    camera,
    [...scene.tracks.values()].map(({ line }) => line),
    300,
  );
  const traceTrails = () => {
    for (const [{ track }, at] of tracks) {
      const trail = scene.tracks.get(track)?.trail ?? [];
      polyline(pen, [...trail.map(({ x_m, y_m }) => camera.toPixels(x_m, y_m)), at]);
    }
  };
  stroke(pen, "track", traceTrails, { width: tracks.length > MOST_NAMED ? 1 : 2, alpha: 0.55 });
  stroke(pen, "track", () => tracks.map(([track]) => ellipse(pen, camera, track)), { alpha: 0.7, fill: 0.12 });
  for (const coasting of [false, true]) {
    const some = tracks.filter(([track]) => (track.status === "coasting") === coasting);
    const radius = tracks.length > MOST_NAMED ? 3 : 5;
    stroke(pen, "track", () => some.map(([, at]) => circle(pen, at, radius)), { fill: coasting ? 0 : 1 });
  }
  write(
    pen,
    "track",
    tracks.map(([track, at]) => [trackName(track), at]),
  );
}

/** @param {Pen} pen @param {Camera} camera @param {Scene} scene */
function drawEvents(pen, camera, scene) {
  const events = inView(camera, scene.events.values());
  for (const [event, at] of events) {
    const alpha = 1 - (0.7 * Math.max(scene.time_s - event.time_s, 0)) / EVENT_LASTS_S;
    const cross = () => [0, 90].map((turn) => polyline(pen, [towards(at, turn, 8), towards(at, turn, -8)]));
    stroke(pen, "event", cross, { width: 3, alpha });
    stroke(pen, "event", () => ellipse(pen, camera, event), { alpha });
  }
  write(
    pen,
    "event",
    events.map(([event, at]) => [event.label ?? "sudden sound", at]),
  );
}

/** A direction with no position is a dashed line from its node. @param {Pen} pen @param {Camera} camera @param {Scene} scene */
function drawDirections(
  pen,
  camera,
  scene,
  /** @type {string} */ name,
  /** @type {(BearingLine | AlertLine)[]} */ all,
) {
  for (const { node, compass_deg, label } of all) {
    const place = scene.placeOfNode(node);
    if (!place || compass_deg === null || !camera.sees(camera.toPixels(...place))) continue;
    const [at, length] = [camera.toPixels(...place), Math.min(camera.roundStep_m() * camera.pixelsPerMetre, 120)];
    stroke(pen, name, () => polyline(pen, [at, towards(at, compass_deg, length)]), { width: 2, dash: [5, 5] });
    if (label) write(pen, name, [[label, towards(at, compass_deg, length)]], [4, 4]);
  }
}

/** @param {Pen} pen @param {Camera} camera @param {Scene} scene @param {AlertLine[]} alerts */
function drawAlerts(pen, camera, scene, alerts) {
  drawDirections(
    pen,
    camera,
    scene,
    "alert",
    alerts.filter((alert) => !placeOf(alert)),
  );
  const placed = alerts.map((alert) => {
    const [x_m, y_m] = placeOf(alert) ?? scene.placeOfNode(alert.node) ?? [null, null];
    return { ...alert, x_m, y_m };
  });
  const seen = inView(camera, placed);
  stroke(pen, "alert", () => seen.map(([, at]) => [15, 21].map((radius) => circle(pen, at, radius))), { width: 2.5 });
  write(
    pen,
    "alert",
    seen.map(([alert, at]) => [`! ${alert.label ?? alert.rule}`, at]),
    [18, -20],
  );
}

/** Where Enter would choose. @type {Layer} */
export function drawCrosshair(pen, { width, height }) {
  const arm = (/** @type {number} */ turn) => [4, 14].map((length) => towards([width / 2, height / 2], turn, length));
  stroke(pen, "text", () => [0, 90, 180, 270].map((turn) => polyline(pen, arm(turn))), { width: 1.5 });
}

/** @param {Pen} pen @param {Camera} camera @param {Scene} scene @param {AlertLine[]} alerts those to mark */
export function drawScene(pen, camera, scene, alerts) {
  drawNodes(pen, camera, scene);
  if (scene.lone.length <= MOST_NAMED) drawDirections(pen, camera, scene, "track", scene.lone);
  drawTracks(pen, camera, scene);
  drawEvents(pen, camera, scene);
  drawAlerts(pen, camera, scene, alerts);
}
