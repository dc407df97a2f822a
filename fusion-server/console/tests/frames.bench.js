// The map's frame rate while it is dragged over a live network of 1,000 nodes and 300 sources.

import { test } from "node:test";
import { Rig, screenshot } from "./rig.js";

test("frames a second, with a target of 30", { timeout: 300_000 }, async (t) => {
  const rig = new Rig(t);
  rig.scene(`duration_s = 70\naudio = false\ngrid = { nodes = 1000, spacing_m = 150, jitter_m = 35, height_m = 4 }
    walkers = [{ count = 310, level_db = [88, 94], speed_mps = [1, 6] }]`);
  const server = await rig.serve();
  const page = await rig.open(server.url);
  rig.start("sim", "load", ".", "--server", server.grpc);
  // Until the trails have their full length.
  await page.waitForTimeout(38_000);
  const rate = await page.evaluate(async () => {
    const began_ms = performance.now();
    let frames = 0;
    for (; performance.now() < began_ms + 15_000; frames++) {
      const key = frames % 20 < 10 ? "ArrowLeft" : "ArrowRight";
      document.getElementById("map").dispatchEvent(new KeyboardEvent("keydown", { key, shiftKey: true }));
      await new Promise(requestAnimationFrame);
    }
    return frames / 15;
  });
  t.diagnostic(`${rate.toFixed(1)} frames a second; ${await page.locator("#summary").textContent()}`);
  await screenshot(page, "district");
});
