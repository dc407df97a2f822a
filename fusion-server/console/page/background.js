// What lies under the grid: nothing, the user's floor plan, or tiles from an address that the user has set.

import { call, get } from "./api.js";
import { field, handler, make, numberIn, part, toast } from "./dom.js";
import { tilesInView } from "./tiles.js";

const MOST_PLAN_BYTES = 5e6;
const KEPT_IMAGES = 500;

/** @param {File} file @returns {Promise<string>} */
const dataUrl = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    Object.assign(reader, { onload: () => resolve(String(reader.result)), onerror: () => reject(reader.error) });
    reader.readAsDataURL(file);
  });

/** @param {import("./map.js").SiteMap} map */
export function background(map) {
  const form = part("background-form");
  /** @type {BackgroundSetting} */
  let setting = { kind: "grid" };
  /** @type {Anchor | null} */
  let anchor = null;
  /** @type {Map<string, HTMLImageElement>} */
  const images = new Map();

  /** The image, once it has loaded. @param {string} src */
  function loaded(src) {
    if (images.size > KEPT_IMAGES) images.clear();
    const image = images.get(src) ?? make("img", { src, onload: () => map.redraw() });
    images.set(src, image);
    return image.naturalWidth ? image : undefined;
  }

  function showFields() {
    for (const label of /** @type {NodeListOf<HTMLElement>} */ (form.querySelectorAll("[data-kind]"))) {
      label.hidden = label.dataset.kind !== field(form, "kind").value;
    }
  }

  async function load() {
    const [stored, site] = await Promise.all([get("documents/background"), get("site")]);
    [setting, anchor] = [stored ?? { kind: "grid" }, site.anchor];
    for (const [name, value] of Object.entries(setting)) if (name !== "image") field(form, name).value = `${value}`;
    part("credit").textContent = setting.kind === "tiles" ? setting.credit : "";
    showFields();
    map.redraw();
  }

  /** @returns {Promise<BackgroundSetting>} */
  async function read() {
    const kind = field(form, "kind").value;
    if (kind === "tiles") {
      const url = field(form, "url").value.trim();
      if (!anchor) throw new Error("Tiles need a nodes file with latitudes and longitudes.");
      if (!/^https?:\/\//.test(url) || !["{z}", "{x}", "{y}"].every((key) => url.includes(key))) {
        throw new Error("The address must begin with http:// or https://, and hold {z}, {x} and {y}.");
      }
      return { kind, url, credit: field(form, "credit").value };
    }
    if (kind !== "plan") return { kind: "grid" };
    const file = field(form, "file").files?.[0];
    if (file && file.size > MOST_PLAN_BYTES) throw new Error("The image is larger than 5 MB.");
    const image = file ? await dataUrl(file) : setting.kind === "plan" ? setting.image : "";
    await make("img", { src: image })
      .decode()
      .catch(() => {
        throw new Error("Choose a PNG, JPEG or SVG image of the plan.");
      });
    const [west_m, south_m, width_m] = ["west_m", "south_m", "width_m"].map((name) => numberIn(form, name) ?? 0);
    return { kind, image, west_m, south_m, width_m };
  }

  form.oninput = showFields;
  form.onsubmit = handler(async () => {
    await call("PUT", "documents/background", await read());
    await load();
    toast("The background is saved.");
  });

  /** @type {Layer} */
  function layer(pen, camera) {
    /** @param {HTMLImageElement | undefined} image @param {Point} corner_m @param {Point} size_m */
    const draw = (image, corner_m, [width_m, height_m]) =>
      image &&
      pen.drawImage(
        image,
        ...camera.toPixels(...corner_m),
        width_m * camera.pixelsPerMetre,
        height_m * camera.pixelsPerMetre,
      );
    // Faded, so that the marks stand out on any picture.
    pen.globalAlpha = 0.45;
    if (setting.kind === "plan") {
      const [image, { west_m, south_m, width_m }] = [loaded(setting.image), setting];
      const height_m = image ? (width_m * image.naturalHeight) / image.naturalWidth : 0;
      draw(image, [west_m, south_m + height_m], [width_m, height_m]);
    } else if (setting.kind === "tiles" && anchor) {
      for (const { z, x, y, corner_m, size_m } of tilesInView(anchor, camera)) {
        draw(
          loaded(setting.url.replace("{z}", `${z}`).replace("{x}", `${x}`).replace("{y}", `${y}`)),
          corner_m,
          size_m,
        );
      }
    }
    pen.globalAlpha = 1;
  }
  return { load, layer };
}
