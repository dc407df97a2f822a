// What is on the map at one time. The live stream and a replay each fill one, with the same lines.

const TRAIL_S = 30;
const TRAIL_STEP_S = 0.5;
/** A track that the server has not spoken of for this long is dropped. It starts a new trail if it returns. */
const TRACK_LASTS_S = 2;
const BEARING_LASTS_S = 0.5;
export const EVENT_LASTS_S = 60;
const KEPT_CLOSED_ALERTS = 50;

export class Scene {
  time_s = 0;
  /** @type {Map<string, NodeLine>} */
  nodes = new Map();
  /** @type {Map<number, {line: TrackLine, trail: {time_s: number, x_m: number, y_m: number}[]}>} */
  tracks = new Map();
  /** @type {Map<string, EventLine>} */
  events = new Map();
  /** @type {Map<number, AlertLine>} */
  alerts = new Map();
  /** Sounds that only one node hears, as of the latest step. @type {BearingLine[]} */
  lone = [];
  /** Each node's latest bearings. @type {Map<string, {time_s: number, azimuths_deg: number[]}>} */
  rays = new Map();

  /** @param {Line} line */
  apply(line) {
    switch (line.type) {
      case "node":
        if (line.x_m === null && line.status === "offline") this.nodes.delete(line.node);
        else this.nodes.set(line.node, line);
        break;
      case "track":
        this.#follow(line);
        break;
      case "event":
        if (line.withdrawn) this.events.delete(line.event);
        else this.events.set(line.event, line);
        break;
      case "alert":
        this.alerts.set(line.alert, line);
        break;
      case "bearing":
        this.lone.push(line);
        break;
      case "observation":
        if (line.kind === "bearing" && line.azimuth_deg !== null) {
          const last = this.rays.get(line.node);
          const others = last?.time_s === line.time_s ? last.azimuths_deg : [];
          this.rays.set(line.node, { time_s: line.time_s, azimuths_deg: [...others, line.azimuth_deg] });
        }
    }
  }

  /** @param {TrackLine} line */
  #follow(line) {
    if (line.x_m === undefined) {
      this.tracks.delete(line.track);
      return;
    }
    const trail = this.tracks.get(line.track)?.trail ?? [];
    const { time_s, x_m, y_m } = line;
    if (time_s >= (trail.at(-1)?.time_s ?? 0) + TRAIL_STEP_S) trail.push({ time_s, x_m, y_m });
    while (trail[0].time_s < time_s - TRAIL_S) trail.shift();
    this.tracks.set(line.track, { line, trail });
  }

  /** Moves on, and drops what has grown old. @param {number} time_s */
  advance(time_s) {
    this.time_s = time_s;
    for (const [id, { line }] of this.tracks) if (line.time_s < time_s - TRACK_LASTS_S) this.tracks.delete(id);
    for (const [id, event] of this.events) if (event.time_s < time_s - EVENT_LASTS_S) this.events.delete(id);
    for (const [node, rays] of this.rays) if (rays.time_s < time_s - BEARING_LASTS_S) this.rays.delete(node);
    const closed = this.newestAlerts().filter((alert) => alert.state !== "open");
    for (const alert of closed.slice(KEPT_CLOSED_ALERTS)) this.alerts.delete(alert.alert);
  }

  /** @param {LiveMessage} message */
  take({ time_s, snapshot, lines, rays }) {
    if (snapshot) for (const all of [this.nodes, this.tracks, this.alerts]) all.clear();
    if (snapshot || time_s !== this.time_s) this.lone = [];
    for (const line of lines) this.apply(line);
    this.rays = new Map(rays.map(({ node, azimuths_deg }) => [node, { time_s, azimuths_deg }]));
    this.advance(time_s);
  }

  newestAlerts() {
    return [...this.alerts.values()].sort((a, b) => b.time_s - a.time_s);
  }

  /** @param {string | null} name @returns {Point | undefined} */
  placeOfNode(name) {
    return placeOf(this.nodes.get(name ?? ""));
  }
}

/** @param {{x_m: number | null, y_m: number | null} | undefined} thing @returns {Point | undefined} */
export const placeOf = (thing) =>
  thing && thing.x_m !== null && thing.y_m !== null ? [thing.x_m, thing.y_m] : undefined;

/** A track's label, with enough of its long number to tell it from the others. @param {TrackLine} track */
export const trackName = (track) => `${track.label ?? "sound"} ${track.track % 1000}`;
