"""From real threats in a simulated yard to a webhook and a Mosquitto broker, and what the rules cost at scale."""

import json
import math
import os
import random
import socket
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import soundfile
from harness import Bench, Word, arguments, read_table, run
from live import Arrivals, follow, play, serving, started, watched

RULES = {"scream": ["scream"], "gunshot": ["gunshot", "explosion"], "glass": ["glass"], "dog": ["dog"]}
PEAK_DB = {"scream": 110, "gunshot": 130, "glass": 105, "dog": 105}
SIDE_M = 40
# One sound in each slot. The rules' longest pause is cut from 30 s to fit.
SLOT_S, PAUSE_S = 10, 3
OUTAGE_S = 60


@dataclass
class Receivers:
    """A webhook and a broker, on ports that are chosen before either is up."""

    hook_port: int
    broker_port: int
    hook: Arrivals = field(default_factory=list)
    broker: Arrivals = field(default_factory=list)

    @classmethod
    def free(cls) -> "Receivers":
        """On ports that nothing has."""
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
            return cls(one.getsockname()[1], other.getsockname()[1])

    def config(self, folder: Path) -> Path:
        """A server's configuration file, which sends to both."""
        rules = (f"[[rule]]\nname = '{name}'\nlabels = {it}\nmax_pause_s = {PAUSE_S}\n" for name, it in RULES.items())
        off = (
            f"[[rule]]\nname = '{name}'\nenabled = false\n"
            for name in ("gunshot or explosion", "breaking glass", "node gone deaf")
        )
        (folder / "server.toml").write_text(
            f"{''.join([*rules, *off])}[[webhook]]\nurl = 'http://127.0.0.1:{self.hook_port}'\n"
            f"[[mqtt]]\nhost = '127.0.0.1'\nport = {self.broker_port}\n"
        )
        return folder / "server.toml"

    @contextmanager
    def up(self, folder: Path, topic: str) -> Iterator[None]:
        """Both take alerts meanwhile."""
        arrivals = self.hook

        class Hook(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                arrivals.append((time.time(), json.loads(self.rfile.read(int(self.headers["content-length"])))))
                self.send_response_only(204)
                self.end_headers()

        log = folder / "broker.log"
        with (
            ThreadingHTTPServer(("127.0.0.1", self.hook_port), Hook) as hook,
            started("mosquitto", "-p", self.broker_port, log=log),
        ):
            threading.Thread(target=hook.serve_forever, daemon=True).start()
            while " running" not in log.read_text():
                time.sleep(0.01)
            with started("mosquitto_sub", "-p", self.broker_port, "-t", topic, log=folder / "sub.log") as client:
                follow(client, self.broker)
                yield
            hook.shutdown()


def yard(bench: Bench, label: str, count: int, seed: int) -> tuple[Path, list[tuple[float, list[float]]]]:
    """A scene with one real clip in each slot. Gives its folder, and when and where each clip's sound begins."""
    folder, chance = bench.data / "sounds/events9", random.Random(seed)
    clips = [folder / row["file"] for row in read_table(folder / "labels.csv") if row["label"] == label]
    text, sounds = f"duration_s = {count * SLOT_S}\nground_reflection = 0.3\n", []
    text += f"grid = {{ nodes = 4, spacing_m = {SIDE_M}, height_m = 2.5 }}\n"
    for slot, clip in enumerate(chance.sample(clips, count)):
        audio, rate_hz = soundfile.read(clip)
        # It begins where it first comes within 20 dB of its peak.
        begins_s = int(np.argmax(np.abs(audio) > 0.1 * np.abs(audio).max())) / rate_hz
        time_s, place_m = slot * SLOT_S + 2 + chance.random(), [chance.uniform(3, SIDE_M - 3) for _ in "xy"]
        text += f"[[bang]]\nfile = {json.dumps(str(clip))}\nlevel_db = {PEAK_DB[label]}\n"
        text += f"position_m = {place_m}\ntimes_s = [{time_s}]\n"
        sounds.append((time_s + begins_s, place_m))
    (bench.scratch / f"{label}.toml").write_text(text)
    run(bench.sim, "scene", bench.scratch / f"{label}.toml", "--seed", seed, "--out", bench.scratch / label)
    return bench.scratch / label, sounds


def threats(bench: Bench, label: str, count: int, seed: int) -> None:
    """How many clips alert, how often twice, where, and how soon."""
    (scene, sounds), receivers = yard(bench, label, count, seed), Receivers.free()
    with receivers.up(bench.scratch, "tyto/alert"):
        start, lines = watched(bench, scene, "--config", receivers.config(scene), "--data", scene / "data")

    def by_slot(arrivals: Arrivals) -> dict[int, Arrivals]:
        slots: dict[int, Arrivals] = {}
        for came, alert in arrivals:
            if alert.get("rule") == label:
                slots.setdefault(int((alert["time_s"] - start) // SLOT_S), []).append((came - start, alert))
        return slots

    def placed(revision: int) -> float:
        alerts = [(slot[revision][1], sounds[index][1]) for index, slot in told.items()]
        errors_m = [math.dist([it["x_m"], it["y_m"]], true) for it, true in alerts if it["x_m"] is not None]
        return sum(error_m < 5 for error_m in errors_m) / len(told)

    told, posted, published = by_slot(lines), by_slot(receivers.hook), by_slot(receivers.broker)
    bench.show(f"{label}: of {count} clips, those that alert", len(told), at_least=1)
    if not told:
        return
    alerts = len({alert["alert"] for slot in told.values() for _, alert in slot})
    bench.show(f"{label}: further alerts for the same clips", alerts - len(told), at_most=0)
    bench.show(f"{label}: share placed within 5 m when raised", placed(0))
    bench.show(f"{label}: share placed within 5 m in the end", placed(-1))
    for name, slots in (("webhook", posted), ("broker", published)):
        bench.show(f"{label}: alerts at the {name}", sum(map(len, slots.values())), at_least=alerts, at_most=alerts)
        if not bench.quick:
            delays_s = [slot[0][0] - sounds[index][0] for index, slot in slots.items()]
            bench.show(f"{label}: to the {name}, median s", statistics.median(delays_s))
            bench.show(f"{label}: to the {name}, longest s", max(delays_s), at_most=2 if label == "scream" else None)
            bench.show(f"{label}: to the {name}, those over 2 s", sum(delay_s > 2 for delay_s in delays_s))
    if not bench.quick:
        bench.show(
            f"{label}: from raised to received, longest s", max(t - it["raised_s"] for t, it in receivers.broker)
        )


def outage(bench: Bench, seed: int) -> None:
    """Both receivers are down for a minute, in which the server is killed and started again."""
    (scene, _), receivers = yard(bench, "scream", 2, seed), Receivers.free()
    words: list[Word] = ["--config", receivers.config(scene), "--data", scene / "outage"]
    with serving(bench, scene, *words) as (_, address):
        play(bench, scene, address)
    raised = len(run(bench.fusion, "export", "--data", scene / "outage", "alerts").output.splitlines()) - 1
    with serving(bench, scene, *words):
        time.sleep(OUTAGE_S)
        with receivers.up(bench.scratch, "tyto/alert"):
            back = time.time()
            while min(len(receivers.hook), len(receivers.broker)) < raised and time.time() < back + OUTAGE_S:
                time.sleep(0.1)
    bench.show("outage: alerts raised", raised, at_least=1)
    for name, arrivals in (("webhook", receivers.hook), ("broker", receivers.broker)):
        bench.show(f"outage: alerts at the {name}", len(arrivals), at_least=raised, at_most=raised)
        bench.show(f"outage: from its return to the {name}, s", max((t - back for t, _ in arrivals), default=math.inf))


def load(bench: Bench, nodes: int) -> None:
    """The rules' thread beside the tracker's, under a district's traffic. Then all the nodes drop at once."""
    scene = bench.scratch / f"district-{nodes}"
    (bench.scratch / "district.toml").write_text(
        f"duration_s = 30\naudio = false\nobservations = {{ labels = true }}\n"
        f"grid = {{ nodes = {nodes}, spacing_m = 150, jitter_m = 35 }}\n"
        f"walkers = [{{ count = {nodes * 3 // 10}, level_db = [86, 94], speed_mps = [1, 6], label = 'vehicle' }}]\n"
        "source = [{ label = 'scream', level_db = 100, position_m = [200, 220], start_s = 20, end_s = 22 }]\n"
    )
    run(bench.sim, "scene", bench.scratch / "district.toml", "--out", scene)
    with serving(bench, scene, "--data", scene / "data") as (server, address):
        result = json.loads(run(bench.sim, "load", scene, "--server", address).output)
        for task in Path(f"/proc/{server.pid}/task").iterdir():
            if (name := (task / "comm").read_text().strip()) in ("alerts", "tracker"):
                ticks = sum(map(int, (task / "stat").read_text().split()[13:15]))
                bench.show(f"{nodes} nodes: cores for the {name} thread", ticks / os.sysconf("SC_CLK_TCK") / 30)
        ended = time.time()
        time.sleep(15)
    alerts = read_table(run(bench.fusion, "export", "--data", scene / "data", "alerts").output)
    screams = [float(it["raised_s"]) - result["start_s"] - 20 for it in alerts if it["rule"] == "scream"]
    bench.show(f"{nodes} nodes: alerts for one scream", len(screams), at_least=1, at_most=1)
    bench.show(f"{nodes} nodes: from that scream to its alert, s", min(screams, default=math.inf), at_most=2)
    drops = sum(it["rule"] == "node gone deaf" and float(it["raised_s"]) > ended for it in alerts)
    bench.show(f"{nodes} nodes: alerts when all drop", drops, at_least=1, at_most=1)


def main() -> None:
    """Run the checks."""
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=[*RULES, "outage", "load"], help="one part")
    parser.add_argument("--clips", type=int, default=20, help="of each label")
    parser.add_argument("--seed", type=int, default=1, help="chooses the clips and their places")
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000], help="the sizes of the load")
    args = parser.parse_args()
    bench = Bench(args)
    os.environ["TYTO_MODELS"] = str(bench.data / "sounds/models")
    for label in ["scream"] if bench.quick else RULES:
        if args.only in (None, label):
            threats(bench, label, 4 if bench.quick else args.clips, args.seed)
    if args.only in (None, "outage") and not bench.quick:
        outage(bench, args.seed)
    if args.only in (None, "load") and not bench.quick:
        for nodes in args.nodes:
            load(bench, nodes)
    bench.finish()


if __name__ == "__main__":
    main()
