// Names stay text, and other pages stay out.

import assert from "node:assert/strict";
import { get } from "node:http";
import { test } from "node:test";
import { press, Rig } from "./rig.js";

const NAMES = ["<img src=x onerror=alert(1)>", "'); DROP TABLE alerts; --", "=SUM(A1:A9)"];

test("names that look like markup, SQL or a formula stay text", { timeout: 200_000 }, async (t) => {
  const rig = new Rig(t);
  const places = [
    [0, 0],
    [20, 0],
    [0, 20],
  ];
  const label = "<b id=bold>dog</b>";
  rig.write("nodes.csv", `node,x_m,y_m,heading_deg\n${NAMES.map((name, n) => `${name},${places[n]},90`).join("\n")}`);
  const rows = Array.from({ length: 300 }, (_, step) =>
    NAMES.map((name, n) => `${step / 5},${name},${[45, 135, 315][n]},${label}`),
  );
  rig.write("observations.csv", `time_s,node,azimuth_deg,label\n${rows.flat().join("\n")}`);
  const server = await rig.serve();
  const rules = [{ name: NAMES[0], enabled: true, labels: [label], min_confidence: 0, min_duration_s: 0 }];
  await fetch(`${server.url}/api/rules`, {
    method: "PUT",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(rules),
  });
  rig.start("sim", "load", ".", "--server", server.grpc);

  const page = await rig.open(server.url);
  await page.locator("#alert-list").getByText(`${NAMES[1]} heard ${label}`).first().waitFor();
  await press(page, "Sounds");
  await page.locator("#sound-list").getByText(label).first().waitFor();
  await press(page, "Nodes");
  for (const name of NAMES) await page.locator("#node-list").getByText(name, { exact: true }).waitFor();
  assert.equal(await page.locator("#bold, main img").count(), 0);
  assert.deepEqual(rig.complaints, []);
});

test("another page can neither read nor change anything", { timeout: 200_000 }, async (t) => {
  const rig = new Rig(t);
  rig.write("nodes.csv", "node,x_m,y_m\ngate,0,0\n");
  const { url } = await rig.serve();
  const page = await rig.open(await rig.website((_, response) => response.end("<title>Another page</title>")));
  const outcomes = await page.evaluate(async (url) => {
    const body = JSON.stringify([{ node: "gate", x_m: 9, y_m: 9 }]);
    const tries = [
      fetch(`${url}/api/site`),
      fetch(`${url}/api/site/nodes`, { method: "PUT", headers: { "content-type": "application/json" }, body }),
      fetch(`${url}/api/calibrate`, { method: "POST", mode: "no-cors", body }),
      new Promise((onmessage, onerror) => Object.assign(new EventSource(`${url}/api/live`), { onmessage, onerror })),
    ];
    const frame = document.body.appendChild(Object.assign(document.createElement("iframe"), { src: url }));
    await new Promise((onload) => Object.assign(frame, { onload }));
    return (await Promise.allSettled(tries)).map(({ status }) => status);
  }, url);
  assert.deepEqual(new Set(outcomes), new Set(["rejected"]));
  assert.equal(await page.frames()[1].locator("#map").count(), 0);
  assert.equal((await (await fetch(`${url}/api/site`)).json()).nodes[0].x_m, 0);

  const foreign = await new Promise((resolve) =>
    get(`${url}/api/site`, { headers: { host: "tyto.example" } }, resolve),
  );
  assert.equal(foreign.resume().statusCode, 403);
});
