// An operator's round on the demo.

import assert from "node:assert/strict";
import { test } from "node:test";
import { DESKTOP, PHONE, press, Rig, screenshot } from "./rig.js";

async function tracksMove(page) {
  await press(page, "Sounds");
  const facts = page.locator("#sound-list li", { hasText: "m/s" }).first().locator("p");
  const east = async () => Number.parseFloat(await facts.textContent());
  const first = await east();
  while (Math.abs((await east()) - first) < 1) await page.waitForTimeout(200);
}

async function drawZoneAndRule(page) {
  await press(page, "Set-up");
  await page.getByText("Zones", { exact: true }).click();
  await page.getByLabel("The new zone's name").fill("sheds");
  await press(page, "Draw zone");
  for (const [x, y] of [
    [170, 330],
    [480, 330],
    [480, 580],
    [170, 580],
  ])
    await page.locator("#map").click({ position: { x, y } });
  await press(page, "Done");
  await page.locator("#zone-list", { hasText: "sheds" }).waitFor();

  await page.getByText("Alert rules").click();
  await press(page, "Add a rule");
  const rule = page.locator("#rule-list fieldset").last();
  await rule.getByLabel("Name").fill("anything by the sheds");
  await rule.getByLabel("Zone").selectOption("sheds");
  await rule.getByLabel("Least confidence").fill("0");
  await press(page, "Save rules");
}

test("tracks move, an alert is acknowledged, a node is placed and the past replays", {
  timeout: 300_000,
}, async (t) => {
  const rig = new Rig(t);
  const demo = rig.start("sim", "demo", "--headless", "--seconds", "280");
  const url = await demo.said(/console is at (\S+)\s/);
  const page = await rig.open(url);
  await tracksMove(page);
  const heard_ms = Date.now();

  await drawZoneAndRule(page);
  await press(page, "Alerts");
  const alert = page.locator("#alert-list li", { hasText: "anything by the sheds" });
  await alert.first().getByText(/heard/).waitFor();
  await page.waitForTimeout(Math.max(0, heard_ms + 15_000 - Date.now()));
  await screenshot(page, "desktop");
  await page.setViewportSize(PHONE);
  await screenshot(page, "phone");
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), PHONE.width);
  await page.setViewportSize(DESKTOP);
  await alert.getByRole("button", { name: "Acknowledge" }).first().click();
  await alert.getByText("Acknowledged").first().waitFor();

  // A node that the site does not list is placed and turned with the keyboard alone.
  rig.scene("duration_s = 120\nnode = [{ name = 'newcomer', position_m = [0, 0] }]");
  rig.start(
    "edge",
    "run",
    "--input",
    "newcomer.wav",
    "--array",
    "array.csv",
    "--server",
    await demo.said(/--server (\S+)\s/),
  );
  await press(page, "Nodes");
  const newcomer = page.locator("#node-list li", { hasText: "newcomer" });
  await newcomer.getByText(/unplaced.*dBFS.*clock/).waitFor();
  await newcomer.getByRole("button", { name: "Place" }).press("Enter");
  for (const key of ["Enter", "Enter", "Enter", "ArrowRight", "Enter"]) await page.keyboard.press(key);
  await screenshot(page, "placing");
  await page.keyboard.press("Enter");
  await newcomer.getByRole("button", { name: "Edit" }).waitFor();
  const { nodes } = await (await fetch(`${url}/api/site`)).json();
  const { x_m, y_m, heading_deg } = nodes.find(({ node }) => node === "newcomer");
  assert.deepEqual([x_m, y_m, heading_deg].map(Math.round), [30, 20, 90]);

  await page.waitForTimeout(Math.max(0, heard_ms + 60_000 - Date.now()));
  await page.locator("#scrub").fill("-58");
  await page.getByText(/Replay of .* [1-9] track/).waitFor();
  await tracksMove(page);
  await screenshot(page, "replay");
  await press(page, "Live");
  await page.getByText(/Live · 7 of 7 nodes/).waitFor();

  assert.deepEqual(rig.complaints, []);
  assert.deepEqual(
    rig.requests.filter((request) => !request.startsWith(url)),
    [],
  );
});
