// What a node in the field adds to the page.

import assert from "node:assert/strict";
import { test } from "node:test";
import { press, Rig, screenshot } from "./rig.js";

test("an alert's clip plays, and a new node without a model is flagged", { timeout: 200_000 }, async (t) => {
  const rig = new Rig(t);
  rig.scene("duration_s = 60\nnode = [{ position_m = [0, 0] }]\nbang = [{ position_m = [3, 0], times_s = [4] }]");
  const server = await rig.serve();
  await fetch(`${server.url}/api/rules`, {
    method: "PUT",
    headers: { "content-type": "application/json" },
    body: JSON.stringify([{ name: "any sound" }]),
  });
  const page = await rig.open(server.url);
  rig.start("edge", ..."run --input n1.wav --array array.csv --node new --clips --server".split(" "), server.grpc);

  await press(page, "Listen");
  await page.getByRole("button", { name: "Playing" }).waitFor();
  await screenshot(page, "clip");
  await page.getByRole("button", { name: "Listen" }).waitFor();
  await press(page, "Nodes");
  await page.locator("#node-list").getByText("it has no model").waitFor();
  await page
    .locator("#node-list")
    .getByText(/clock .* ± /)
    .waitFor();
  await screenshot(page, "no-model");
  assert.deepEqual(rig.complaints, []);
});
