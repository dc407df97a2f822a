// Which web-map tiles lie under a part of the site, and where.

const [EQUATOR_RADIUS_M, ECCENTRICITY_SQUARED] = [6378137, 0.00669438];
const [TILE_PIXELS, DEEPEST_ZOOM] = [256, 19];

/**
 * Near the anchor the site's frame and Web Mercator differ only in scale: by about a metre at 3 km.
 * @param {Anchor} anchor @param {import("./camera.js").Camera} camera
 * @returns {{z: number, x: number, y: number, corner_m: Point, size_m: Point}[]} with each north-west corner
 */
export function tilesInView({ latitude, longitude, x_m, y_m }, camera) {
  const phi = (latitude * Math.PI) / 180;
  const squash = 1 - ECCENTRICITY_SQUARED * Math.sin(phi) ** 2;
  const worldWidth_m = (2 * Math.PI * EQUATOR_RADIUS_M * Math.cos(phi)) / Math.sqrt(squash);
  const z = Math.max(
    0,
    Math.min(DEEPEST_ZOOM, Math.round(Math.log2((worldWidth_m * camera.pixelsPerMetre) / TILE_PIXELS))),
  );
  const [count, width_m] = [2 ** z, worldWidth_m / 2 ** z];
  const height_m = (width_m * (1 - ECCENTRICITY_SQUARED)) / squash;
  const [column, row] = [(longitude / 360 + 0.5) * count, (0.5 - Math.asinh(Math.tan(phi)) / (2 * Math.PI)) * count];
  const tileAt = (/** @type {Point} */ [east_m, north_m]) =>
    [column + (east_m - x_m) / width_m, row - (north_m - y_m) / height_m].map(Math.floor);
  const [[left, top], [right, bottom]] = [
    tileAt(camera.toMetres(0, 0)),
    tileAt(camera.toMetres(camera.width, camera.height)),
  ];
  const tiles = [];
  for (let y = Math.max(top, 0); y <= Math.min(bottom, count - 1); y++) {
    for (let x = left; x <= right; x++) {
      const corner_m = /** @type {Point} */ ([x_m + (x - column) * width_m, y_m - (y - row) * height_m]);
      tiles.push({
        z,
        x: ((x % count) + count) % count,
        y,
        corner_m,
        size_m: /** @type {Point} */ ([width_m, height_m]),
      });
    }
  }
  return tiles;
}
