// Between the site's metres and the map's pixels. North is up.

/** From a plate's millimetres to a region. */
const SCALES = { least: 1e-3, most: 1e4 };

export class Camera {
  /** @type {Point} */
  centre_m = [0, 0];
  pixelsPerMetre = 10;
  width = 1;
  height = 1;

  /** @param {number} x_m @param {number} y_m @returns {Point} */
  toPixels(x_m, y_m) {
    const [east_m, north_m] = [x_m - this.centre_m[0], y_m - this.centre_m[1]];
    return [this.width / 2 + east_m * this.pixelsPerMetre, this.height / 2 - north_m * this.pixelsPerMetre];
  }

  /** @param {number} x @param {number} y @returns {Point} */
  toMetres(x, y) {
    const [right, down] = [x - this.width / 2, y - this.height / 2];
    return [this.centre_m[0] + right / this.pixelsPerMetre, this.centre_m[1] - down / this.pixelsPerMetre];
  }

  /** Whether a pixel is on the map, or within `margin` of it. @param {Point} pixel */
  sees([x, y], margin = 20) {
    return x > -margin && y > -margin && x < this.width + margin && y < this.height + margin;
  }

  /** Drags the site by so many pixels. @param {number} right @param {number} down */
  pan(right, down) {
    this.centre_m = this.toMetres(this.width / 2 - right, this.height / 2 - down);
  }

  /** @param {number} factor @param {Point} fixed the pixel that stays put */
  zoom(factor, fixed = [this.width / 2, this.height / 2]) {
    const place = this.toMetres(...fixed);
    this.pixelsPerMetre = Math.min(Math.max(this.pixelsPerMetre * factor, SCALES.least), SCALES.most);
    const [x, y] = this.toPixels(...place);
    this.pan(fixed[0] - x, fixed[1] - y);
  }

  /** @param {Point[]} places_m */
  fit(places_m) {
    if (places_m.length === 0) return;
    const [[west, east], [south, north]] = [0, 1].map((axis) => {
      const sorted = Float64Array.from(places_m, (place) => place[axis]).sort();
      return [sorted[0], sorted[sorted.length - 1]];
    });
    const span_m = Math.max(east - west, north - south) || 50;
    const scale = Math.min(this.width / (east - west + 0.3 * span_m), this.height / (north - south + 0.3 * span_m));
    this.centre_m = [(west + east) / 2, (south + north) / 2];
    this.zoom(scale / this.pixelsPerMetre);
  }

  /** A round distance of 60 to 150 pixels. */
  roundStep_m() {
    const least_m = 60 / this.pixelsPerMetre;
    const decade_m = 10 ** Math.floor(Math.log10(least_m));
    return decade_m * ([1, 2, 5].find((factor) => decade_m * factor >= least_m) ?? 10);
  }
}
