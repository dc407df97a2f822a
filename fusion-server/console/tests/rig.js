// Real programs and a real browser for the console's tests. TYTO_BIN names the programs' folder.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { chromium } from "playwright-core";

const TARGET = join(import.meta.dirname, "../../../target");
const PROGRAMS = process.env.TYTO_BIN ?? join(TARGET, "release");
export const DESKTOP = { width: 1360, height: 800 };
export const PHONE = { width: 390, height: 780 };

/** Everything that one test starts, which is ended with it. */
export class Rig {
  constructor(test) {
    this.test = test;
    this.folder = mkdtempSync(join(tmpdir(), "tyto-"));
    this.complaints = [];
    this.requests = [];
    process.on("exit", () => rmSync(this.folder, { recursive: true, force: true }));
  }

  write(name, text) {
    writeFileSync(join(this.folder, name), text);
  }

  /** Writes a scene's files to the folder. */
  scene(text) {
    this.write("scene.toml", text);
    execFileSync(join(PROGRAMS, "tyto-sim"), ["scene", "scene.toml", "--out", "."], {
      cwd: this.folder,
      stdio: "ignore",
    });
  }

  /** Starts `tyto-NAME`. Its `said(pattern)` waits for a match in what it prints, and gives the first group. */
  start(name, ...words) {
    const child = spawn(join(PROGRAMS, `tyto-${name}`), words, {
      cwd: this.folder,
      env: { ...process.env, TYTO_MODELS: this.folder, TMPDIR: this.folder },
    });
    this.test.after(() => child.kill("SIGKILL"));
    let text = "";
    for (const stream of [child.stdout, child.stderr])
      stream.on("data", (data) => {
        text += data;
      });
    const said = async (pattern) => {
      while (!pattern.test(text)) {
        assert.equal(child.exitCode, null, text);
        await new Promise((resolve) => setTimeout(resolve, 50));
      }
      return text.match(pattern)[1];
    };
    return { child, said };
  }

  async serve(http = "127.0.0.1:0") {
    const server = this.start(
      "fusion",
      "serve",
      "--nodes",
      "nodes.csv",
      "--listen",
      "127.0.0.1:0",
      "--http",
      http,
      "--data",
      "data",
    );
    return { ...server, url: await server.said(/console is at (\S+)\s/), grpc: await server.said(/gRPC on (\S+)\s/) };
  }

  /** A web server of the test's own, and its address. */
  async website(answer) {
    const server = createServer(answer);
    await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
    this.test.after(() => server.close().closeAllConnections());
    return `http://127.0.0.1:${server.address().port}`;
  }

  /** Opens a page, and notes its errors and requests. */
  async open(url, viewport = DESKTOP) {
    const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
    const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
    this.test.after(() => browser.close());
    const page = await browser.newPage({ viewport, colorScheme: "dark", locale: "en-GB" });
    page.setDefaultTimeout(90_000);
    page.on("console", (message) => message.type() === "error" && this.complaints.push(message.text()));
    page.on("pageerror", (error) => this.complaints.push(error.message));
    page.on("request", (request) => this.requests.push(request.url()));
    await page.goto(url);
    return page;
  }
}

export const press = (page, name) => page.getByRole("button", { name }).first().click();

/** Kept in target/screenshots. */
export async function screenshot(page, name) {
  mkdirSync(join(TARGET, "screenshots"), { recursive: true });
  await page.screenshot({ path: join(TARGET, "screenshots", `${name}.png`) });
}
