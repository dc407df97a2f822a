// The error to expect of a position: the Cramér-Rao bound on level ground, from the nodes that are in reach.

const SOUND_MPS = 343;

/** @typedef {{kind: string, reach_m: number, sigma_deg: number, sigma_ms: number}} Assumptions */

/**
 * The root mean square error, or Infinity where the nodes do not decide a point.
 * @param {Point} place @param {Point[]} nodes @param {Assumptions} assumptions
 */
export function expectedError_m([x_m, y_m], nodes, { kind, reach_m, sigma_deg, sigma_ms }) {
  let [xx, xy, yy, sumX, sumY, count] = [0, 0, 0, 0, 0, 0];
  for (const node of nodes) {
    const [east_m, north_m] = [x_m - node[0], y_m - node[1]];
    const range_m = Math.sqrt(east_m * east_m + north_m * north_m) + 1e-9;
    if (range_m > reach_m) continue;
    // An arrival time measures along the line of sight, and a bearing across it.
    const [x, y] = kind === "sudden" ? [east_m, north_m] : [-north_m, east_m];
    const sigma_m = kind === "sudden" ? (SOUND_MPS * sigma_ms) / 1000 : (range_m * sigma_deg * Math.PI) / 180;
    const [a, b] = [x / range_m / sigma_m, y / range_m / sigma_m];
    [xx, xy, yy, sumX, sumY, count] = [xx + a * a, xy + a * b, yy + b * b, sumX + a, sumY + b, count + 1];
  }
  if (kind === "sudden") {
    // The time of the sound is unknown too, and three arrivals often fit two places.
    if (count < 4) return Infinity;
    [xx, xy, yy] = [xx - (sumX * sumX) / count, xy - (sumX * sumY) / count, yy - (sumY * sumY) / count];
  }
  const determinant = xx * yy - xy * xy;
  return count >= 2 && determinant > 0 ? Math.sqrt((xx + yy) / determinant) : Infinity;
}
