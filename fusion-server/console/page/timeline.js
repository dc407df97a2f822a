// Replays any past period from the history, or follows the live stream.

import { history } from "./api.js";
import { handler, input, part, setText, toast } from "./dom.js";
import { Scene } from "./scene.js";

const TICK_S = 0.2;
/** History is fetched in pieces of this length, and from this long before a jump, for trails and recent events. */
const PIECE_S = 20;
/** The newest history may not be stored yet. A replay that comes this near the present goes live. */
const UNSETTLED_S = 2;
/** Each table, the `type` of its lines, and the most rows fetched for a piece. Bearings give way first. */
const TABLES = /** @type {const} */ ([
  ["tracks", "track", 400_000],
  ["events", "event", 20_000],
  ["alerts", "alert", 5000],
  ["observations", "observation", 20_000],
]);

/** As a `datetime-local` field holds it. @param {number} time_s */
function localText(time_s) {
  const offset_s = new Date(time_s * 1000).getTimezoneOffset() * 60;
  return new Date((time_s - offset_s) * 1000).toISOString().slice(0, 19);
}

/** One run through the history, from one jump to the next. */
class Replay {
  scene = new Scene();
  /** Fetched and still to come, the latest first. @type {(Line & {time_s: number})[]} */
  #waiting = [];
  #fetched_s;
  #isFetching = false;

  /** @param {Scene} live @param {number} time_s */
  constructor(live, time_s) {
    // Nodes are drawn where they stand now. How they were then is not known here.
    for (const node of live.nodes.values()) this.scene.apply({ ...node, status: "listening" });
    this.scene.time_s = time_s;
    this.#fetched_s = time_s - PIECE_S;
  }

  /** Moves on as far as the history has been fetched. @param {number} by_s @param {number} settled_s */
  async step(by_s, settled_s) {
    const wanted_s = this.scene.time_s + by_s;
    const time_s = Math.max(this.scene.time_s, Math.min(wanted_s, this.#fetched_s));
    const waiting = this.#waiting;
    while ((waiting.at(-1)?.time_s ?? Infinity) <= time_s) this.scene.apply(/** @type {Line} */ (waiting.pop()));
    this.scene.advance(time_s);
    const [from_s, to_s] = [this.#fetched_s, Math.min(Math.max(this.#fetched_s, time_s) + PIECE_S, settled_s)];
    if (this.#isFetching || from_s > wanted_s + PIECE_S / 2 || to_s < from_s + 1) return;
    this.#isFetching = true;
    const fetched = TABLES.map(async ([table, type, most]) =>
      (await history(table, from_s, to_s, most)).map(
        (row) => /** @type {Line & {time_s: number}} */ ({ ...row, type }),
      ),
    );
    const lines = (await Promise.all(fetched)).flat();
    this.#waiting = [...lines, ...this.#waiting].sort((a, b) => b.time_s - a.time_s);
    [this.#fetched_s, this.#isFetching] = [to_s, false];
  }
}

export class Timeline {
  #live;
  /** @type {Replay | undefined} */
  #replay;
  #isPlaying = true;
  /** The time at the slider's right end. */
  #end_s = 0;

  /** @param {Scene} live @param {() => void} onChange */
  constructor(live, onChange) {
    this.#live = live;
    part("live").onclick = () => this.#goLive();
    part("play").onclick = () => {
      if (this.#replay) this.#isPlaying = !this.#isPlaying;
      else this.seek(live.time_s - UNSETTLED_S - 1, false);
    };
    part("scrub").oninput = () => this.seek(this.#end_s + input("scrub").valueAsNumber, this.#isPlaying);
    part("moment").onchange = () => {
      const time_s = new Date(input("moment").value).getTime() / 1000;
      if (time_s > 0) this.seek(time_s, this.#isPlaying);
    };
    const tick = handler(async () => {
      const replay = this.#replay;
      if (!replay) return;
      const by_s = this.#isPlaying ? TICK_S * Number(input("speed").value) : 0;
      if (by_s > TICK_S && replay.scene.time_s > live.time_s - 2 * UNSETTLED_S) {
        toast("The replay has caught up.");
        return this.#goLive();
      }
      const stepped = replay.step(by_s, live.time_s - UNSETTLED_S);
      this.#show();
      onChange();
      await stepped.catch((error) => {
        this.#goLive();
        throw error;
      });
    });
    setInterval(tick, TICK_S * 1000);
  }

  get isLive() {
    return !this.#replay;
  }

  /** What the map shows. */
  get scene() {
    return this.#replay?.scene ?? this.#live;
  }

  /** @param {number} time_s @param {boolean} isPlaying */
  seek(time_s, isPlaying) {
    if (time_s > this.#live.time_s - UNSETTLED_S) return this.#goLive();
    [this.#replay, this.#isPlaying] = [new Replay(this.#live, time_s), isPlaying];
    this.#show();
  }

  #goLive() {
    [this.#replay, this.#isPlaying] = [undefined, true];
    this.followLive();
  }

  followLive() {
    if (!this.isLive) return;
    this.#end_s = this.#live.time_s;
    this.#show();
  }

  #show() {
    const [{ time_s }, span_s] = [this.scene, -Number(input("scrub").min)];
    if (time_s > this.#end_s || time_s < this.#end_s - span_s)
      this.#end_s = Math.min(time_s + span_s / 2, this.#live.time_s);
    if (!part("scrub").matches(":active")) input("scrub").valueAsNumber = time_s - this.#end_s;
    if (document.activeElement !== part("moment")) input("moment").value = localText(time_s);
    setText(part("play"), this.#isPlaying ? "Pause" : "Play");
    part("live").ariaPressed = `${this.isLive}`;
  }
}
