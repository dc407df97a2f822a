// Calibration, backgrounds, coverage and the loss of the server.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { expectedError_m } from "../page/accuracy.js";
import { Camera } from "../page/camera.js";
import { tilesInView } from "../page/tiles.js";
import { press, Rig, screenshot } from "./rig.js";

const PICTURE = `<svg xmlns="http://www.w3.org/2000/svg" width="256" height="256"><rect width="250" height="250" fill="#789"/></svg>`;

test("two bearings at right angles give their cross-range errors, and a line of nodes gives no point on it", () => {
  const assumptions = { kind: "lasting", reach_m: 200, sigma_deg: 180 / Math.PI / 100, sigma_ms: 3 };
  const nodes = [
    [-100, 0],
    [0, -100],
  ];
  assert.ok(Math.abs(expectedError_m([0, 0], nodes, assumptions) - Math.SQRT2) < 1e-6);
  assert.equal(
    expectedError_m(
      [50, 0],
      [
        [-100, 0],
        [0, 0],
      ],
      assumptions,
    ),
    Infinity,
  );
  assert.equal(expectedError_m([150, 0], nodes, assumptions), Infinity);
  const square = [...nodes, [100, 0], [0, 100]];
  assert.ok(Math.abs(expectedError_m([0, 0], square, { ...assumptions, kind: "sudden" }) - 1.029) < 1e-6);
});

test("the tile under an anchor is the one that Web Mercator gives", () => {
  const camera = Object.assign(new Camera(), { pixelsPerMetre: 1 });
  const [{ z, x, y }] = tilesInView({ latitude: 60, longitude: 10, x_m: 0, y_m: 0 }, camera);
  const row = ((1 - Math.log(2 + Math.sqrt(3)) / Math.PI) / 2) * 2 ** 16;
  assert.deepEqual([z, x, y], [16, Math.floor((190 / 360) * 2 ** 16), Math.floor(row)]);
});

test("calibration finds a wrong heading", { timeout: 200_000 }, async (t) => {
  const rig = new Rig(t);
  const corners = [
    [0, 0],
    [40, 0],
    [40, 40],
    [0, 40],
  ];
  const nodes = corners.map(
    (place, n) => `{ position_m = [${place}], heading_deg = 0, heading_error_deg = ${n ? 0 : 25} }`,
  );
  rig.scene(`duration_s = 20\naudio = false\nnode = [${nodes}]
    source = [{ path_m = [[5, 8], [34, 12], [30, 33], [8, 30]], speed_mps = 4 }]`);
  const server = await rig.serve();
  await rig.start("sim", "load", ".", "--server", server.grpc).said(/(acknowledged)/);
  const page = await rig.open(server.url);
  await press(page, "Set-up");
  await page.getByText("Calibration", { exact: true }).click();
  await press(page, "Calibrate");
  await press(page, "Apply");
  await page.getByText("The calibration is applied").waitFor();
  await screenshot(page, "calibration");
  const site = await (await fetch(`${server.url}/api/site`)).json();
  assert.ok(Math.abs(site.nodes[0].heading_deg - 25) < 2, JSON.stringify(site));
  assert.deepEqual(rig.complaints, []);
});

test("backgrounds and coverage are drawn, and a lost server is announced", { timeout: 200_000 }, async (t) => {
  const rig = new Rig(t);
  const tiles = await rig.website((_, response) => {
    response.writeHead(200, { "content-type": "image/svg+xml" }).end(PICTURE);
  });
  rig.write("nodes.csv", "node,lat,lon,heading\na,60,10,0\nb,60.001,10,90\nc,60,10.002,\nd,60.001,10.002,200\n");
  rig.write("plan.svg", PICTURE);
  const server = await rig.serve();
  const page = await rig.open(server.url);
  await press(page, "Set-up");
  for (const panel of ["Coverage", "Background"]) await page.getByText(panel, { exact: true }).click();
  await page.getByLabel("Show the accuracy").selectOption("lasting");
  await page.getByLabel("Kind").selectOption("plan");
  await page.getByLabel("Image").setInputFiles(join(rig.folder, "plan.svg"));
  await press(page, "Save background");
  await page.getByText("The background is saved").waitFor();
  await screenshot(page, "coverage");
  await page.getByLabel("Kind").selectOption("tiles");
  await page.getByLabel("Address").fill(`${tiles}/{z}/{x}/{y}.svg`);
  const [tile] = await Promise.all([page.waitForResponse(`${tiles}/**`), press(page, "Save background")]);
  assert.match(tile.url(), /\/1\d\/\d+\/\d+\.svg$/);
  assert.deepEqual(rig.complaints, []);

  server.child.kill("SIGKILL");
  await page.getByText("No connection to the server").waitFor();
  await page.emulateMedia({ colorScheme: "light" });
  await screenshot(page, "lost");
  await rig.serve(new URL(server.url).host);
  await page.getByText("Live · 0 of 4 nodes").waitFor();
  assert.equal(await page.locator("#banner").textContent(), "");
});
