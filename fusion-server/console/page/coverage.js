// The layer that shows the accuracy to expect, so that a layout can be judged before anything is mounted.

import { expectedError_m } from "./accuracy.js";
import { field, make, numberIn, part } from "./dom.js";
import { placeOf } from "./scene.js";

const CELL_PIXELS = 10;
/** Each band's largest error and its colour, from light to dark so that no hue is needed to order them. */
const BANDS = /** @type {const} */ ([
  [0.5, "#fffbd0"],
  [1, "#fde725"],
  [2, "#8fd744"],
  [4, "#35b779"],
  [6, "#2f97a8"],
  [10, "#5f7fd0"],
  [30, "#8a5fc0"],
]);

/** @param {import("./map.js").SiteMap} map @param {import("./scene.js").Scene} live @returns {Layer} */
export function coverage(map, live) {
  const [form, picture] = [part("coverage-form"), make("canvas")];
  let drawnFor = "";
  form.onsubmit = (event) => event.preventDefault();
  form.oninput = () => {
    const keys = BANDS.map(([most_m, colour]) => {
      const key = make("span", {}, `≤ ${most_m} m`);
      key.style.background = colour;
      return key;
    });
    part("coverage-key").replaceChildren(...(field(form, "kind").value ? keys : []));
    map.redraw();
  };

  /** @param {import("./camera.js").Camera} camera @param {Point[]} nodes @param {import("./accuracy.js").Assumptions} assumptions */
  function paint(camera, nodes, assumptions) {
    [picture.width, picture.height] = [camera.width, camera.height].map((pixels) => Math.ceil(pixels / CELL_PIXELS));
    const pen = /** @type {CanvasRenderingContext2D} */ (picture.getContext("2d"));
    for (let row = 0; row < picture.height; row++) {
      const y_m = camera.toMetres(0, (row + 0.5) * CELL_PIXELS)[1];
      const near = nodes.filter((node) => Math.abs(node[1] - y_m) <= assumptions.reach_m);
      for (let column = 0; column < picture.width; column++) {
        const error_m = expectedError_m([camera.toMetres((column + 0.5) * CELL_PIXELS, 0)[0], y_m], near, assumptions);
        pen.fillStyle = BANDS.find(([most_m]) => error_m <= most_m)?.[1] ?? "transparent";
        pen.fillRect(column, row, 1, 1);
      }
    }
  }

  return (pen, camera) => {
    const kind = field(form, "kind").value;
    if (!kind) return;
    const [reach_m, sigma_deg, sigma_ms] = ["reach_m", "sigma_deg", "sigma_ms"].map(
      (name) => numberIn(form, name) ?? 0,
    );
    const nodes = [...live.nodes.values()].map(placeOf).filter((place) => place !== undefined);
    const assumptions = { kind, reach_m, sigma_deg, sigma_ms };
    const wanted = JSON.stringify([camera, nodes, assumptions]);
    if (wanted !== drawnFor) paint(camera, nodes, assumptions);
    drawnFor = wanted;
    pen.globalAlpha = 0.45;
    pen.drawImage(picture, 0, 0, picture.width * CELL_PIXELS, picture.height * CELL_PIXELS);
    pen.globalAlpha = 1;
  };
}
