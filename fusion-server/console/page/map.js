// The map's canvas: when it is drawn, and what pointers and keys do to it.

import { Camera } from "./camera.js";
import { part } from "./dom.js";
import { drawCrosshair } from "./draw.js";

/** A press that moves less than so many pixels is a click. */
const CLICK_PIXELS = 6;
const ZOOM_STEP = 1.4;
/** @type {Record<string, Point>} */
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

export class SiteMap {
  camera = new Camera();
  /** From the bottom up. @type {Layer[]} */
  layers = [];
  #canvas = /** @type {HTMLCanvasElement} */ (part("map"));
  #isStale = false;
  /** Until the user moves it, the map keeps the whole site in view. */
  #isFitted = true;
  #places;
  /** @type {Map<number, Point>} */
  #pointers = new Map();
  #dragged = 0;
  /** @type {((answer: Point | "done" | "cancel") => void) | undefined} */
  #answer;

  /** @param {() => Point[]} places what a fitted map shows */
  constructor(places) {
    const canvas = this.#canvas;
    this.#places = places;
    new ResizeObserver(() => this.redraw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.redraw();
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.#dragged = this.#pointers.size ? CLICK_PIXELS : 0;
      this.#pointers.set(event.pointerId, [event.offsetX, event.offsetY]);
    };
    canvas.onpointermove = (event) => this.#drag(event);
    canvas.onpointercancel = (event) => this.#pointers.delete(event.pointerId);
    canvas.onpointerup = (event) => {
      const isClick = this.#pointers.delete(event.pointerId) && this.#dragged < CLICK_PIXELS;
      if (isClick) this.#answer?.(this.camera.toMetres(event.offsetX, event.offsetY));
    };
    canvas.onwheel = (event) => {
      event.preventDefault();
      const steps = Math.max(-1, Math.min(1, -event.deltaY / 100));
      this.#move(() => this.camera.zoom(ZOOM_STEP ** steps, [event.offsetX, event.offsetY]));
    };
    canvas.onkeydown = (event) => {
      if (!(event.ctrlKey || event.metaKey || event.altKey) && this.#press(event.key, event.shiftKey))
        event.preventDefault();
    };
    for (const [id, key] of Object.entries({ "zoom-in": "+", "zoom-out": "-", fit: "0" })) {
      part(id).onclick = () => this.#press(key, false);
    }
    part("prompt-done").onclick = () => this.#answer?.("done");
    part("prompt-cancel").onclick = () => this.#answer?.("cancel");
  }

  /** @param {() => void} change */
  #move(change) {
    change();
    this.#isFitted = false;
    this.redraw();
  }

  /** One pointer drags, and two pinch. @param {PointerEvent} event */
  #drag({ pointerId, offsetX: x, offsetY: y }) {
    const last = this.#pointers.get(pointerId);
    if (!last) return;
    const other = [...this.#pointers].find(([id]) => id !== pointerId)?.[1];
    this.#pointers.set(pointerId, [x, y]);
    this.#dragged += Math.hypot(x - last[0], y - last[1]);
    if (this.#dragged < CLICK_PIXELS) return;
    this.#move(() => {
      if (!other) return this.camera.pan(x - last[0], y - last[1]);
      const gap = (/** @type {Point} */ [x, y]) => Math.hypot(x - other[0], y - other[1]) + 1;
      this.camera.zoom(gap([x, y]) / gap(last), other);
    });
  }

  /** Says whether the key meant anything. @param {string} key @param {boolean} isFine */
  #press(key, isFine) {
    const [arrow, pixels] = [ARROWS[key], isFine ? 4 : 50];
    if (arrow) this.#move(() => this.camera.pan(arrow[0] * pixels, arrow[1] * pixels));
    else if (["+", "=", "-"].includes(key)) this.#move(() => this.camera.zoom(key === "-" ? 1 / ZOOM_STEP : ZOOM_STEP));
    else if (key === "0") this.#isFitted = true;
    else if (key === "Enter") this.#answer?.(this.camera.centre_m);
    else if (key === "Escape") this.#answer?.("cancel");
    else return false;
    this.redraw();
    return true;
  }

  /** @param {Point | undefined} place_m */
  show(place_m) {
    if (place_m) this.#move(() => Object.assign(this.camera, { centre_m: place_m }));
  }

  /**
   * Asks for a place, by a click or by Enter.
   * @param {string} prompt @returns {Promise<Point | "done" | "cancel">}
   */
  ask(prompt, mayBeDone = false) {
    this.#answer?.("cancel");
    const setAsking = (/** @type {boolean} */ isAsking) => {
      part("prompt").hidden = !isAsking;
      this.#canvas.classList.toggle("asking", isAsking);
      this.redraw();
    };
    part("prompt-text").textContent = prompt;
    part("prompt-done").hidden = !mayBeDone;
    setAsking(true);
    this.#canvas.focus();
    return new Promise((resolve) => {
      this.#answer = (answer) => {
        this.#answer = undefined;
        setAsking(false);
        // As fine as a pixel, and no finer.
        const decimals = Math.max(0, Math.ceil(Math.log10(this.camera.pixelsPerMetre)));
        const round = (/** @type {number} */ metres) => Number(metres.toFixed(decimals));
        resolve(typeof answer === "string" ? answer : [round(answer[0]), round(answer[1])]);
      };
    });
  }

  /** At the next frame, however often it is called before that. */
  redraw() {
    if (!this.#isStale) requestAnimationFrame(() => this.#draw());
    this.#isStale = true;
  }

  #draw() {
    this.#isStale = false;
    const [canvas, camera] = [this.#canvas, this.camera];
    Object.assign(camera, { width: canvas.clientWidth || 1, height: canvas.clientHeight || 1 });
    if (this.#isFitted) camera.fit(this.#places());
    const [width, height] = [camera.width, camera.height].map((pixels) => Math.round(pixels * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.clearRect(0, 0, camera.width, camera.height);
    pen.font = "13px system-ui, sans-serif";
    for (const layer of this.#answer ? [...this.layers, drawCrosshair] : this.layers) layer(pen, camera);
  }
}
