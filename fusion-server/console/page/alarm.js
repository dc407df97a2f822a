// The sound of an alert. Browsers keep a page mute until it has been touched, and the button says so.

import { part } from "./dom.js";

/** @type {AudioContext | undefined} */
let audio;
let isWanted = localStorage.getItem("sound") !== "off";

function label() {
  part("sound").textContent = isWanted ? (audio ? "Sound is on" : "Click for sound") : "Sound is off";
  part("sound").classList.toggle("alert", !(isWanted && audio));
}

function wake() {
  audio ??= new AudioContext();
  label();
}

part("sound").onclick = () => {
  if (audio || !isWanted) isWanted = !isWanted;
  localStorage.setItem("sound", isWanted ? "on" : "off");
  wake();
  ring();
};
for (const gesture of ["click", "keyup"]) addEventListener(gesture, wake);
label();

/** Three rising beeps. */
export function ring() {
  if (!audio || !isWanted) return;
  void audio.resume();
  for (const [index, frequency] of [660, 880, 1100].entries()) {
    const [tone, gain] = [new OscillatorNode(audio, { frequency }), new GainNode(audio, { gain: 0 })];
    const start = audio.currentTime + 0.22 * index;
    gain.gain.setTargetAtTime(0.4, start, 0.005).setTargetAtTime(0, start + 0.14, 0.015);
    tone.connect(gain).connect(audio.destination);
    tone.start(start);
    tone.stop(start + 0.22);
  }
}
