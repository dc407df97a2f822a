// Talking to the server.

/** Updates come five times a second, so this long without one is a dead link. */
const SILENCE_MS = 3000;

/** Fails with the server's own words. @param {string} method @param {string} path @param {unknown=} body */
export async function call(method, path, body) {
  const request = { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, request).catch(() => {
    throw new Error("The server does not answer.");
  });
  const text = await response.text();
  if (!response.ok) throw new Error(text || response.statusText);
  return text ? JSON.parse(text) : null;
}

/** @param {string} path */
export const get = (path) => call("GET", path);

/**
 * Stored rows of one period, page by page, up to about `most`.
 * @param {string} table @param {number} from_s @param {number} to_s @param {number} most
 * @returns {Promise<object[]>}
 */
export async function history(table, from_s, to_s, most) {
  const rows = [];
  const query = new URLSearchParams({ from_s: `${from_s}`, to_s: `${to_s}`, limit: "5000" });
  for (;;) {
    const page = await get(`history/${table}?${query}`);
    rows.push(...page.rows);
    if (page.next === null || rows.length >= most) return rows;
    query.set("cursor", page.next);
  }
}

/** Follows the live stream for ever. @param {(message: LiveMessage) => void} onMessage @param {() => void} onLost */
export function follow(onMessage, onLost) {
  const source = new EventSource("api/live");
  const giveUp = (/** @type {number} */ pause_ms) => {
    clearTimeout(watchdog);
    source.close();
    onLost();
    setTimeout(() => follow(onMessage, onLost), pause_ms);
  };
  let watchdog = setTimeout(giveUp, 3 * SILENCE_MS, 0);
  source.onerror = () => giveUp(1000);
  source.onmessage = ({ data }) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(giveUp, SILENCE_MS, 0);
    onMessage(JSON.parse(data));
  };
}
