// Which alerts have a clip, and playing one.

import { get } from "./api.js";

const ASK_EVERY_MS = 2000;

/** @type {Set<number>} */
let kept = new Set();
/** @type {AudioContext | undefined} */
let audio;
/** @type {AudioBufferSourceNode | undefined} */
let playing;

/** Keeps `hasClip` up to date while there are alerts to show. @param {() => boolean} isWanted */
export function followClips(isWanted) {
  setInterval(async () => {
    if (isWanted()) kept = new Set(await get("clips").catch(() => []));
  }, ASK_EVERY_MS);
}

export const hasClip = (/** @type {number} */ alert) => kept.has(alert);

/** Returns once it has ended, or another has begun. @param {number} alert */
export async function playClip(alert) {
  audio ??= new AudioContext();
  void audio.resume();
  const response = await fetch(`api/clips/${alert}`);
  if (!response.ok) throw new Error(await response.text());
  const source = new AudioBufferSourceNode(audio, {
    buffer: await audio.decodeAudioData(await response.arrayBuffer()),
  });
  playing?.stop();
  playing = source;
  source.connect(audio.destination);
  source.start();
  await new Promise((onended) => Object.assign(source, { onended }));
}
