"""Nodes on a bad link and with bad clocks, and what a node sends.

Server and nodes are in network namespaces of their own. A relay in this script joins them, and loses, delays and
counts their packets, so the kernel needs no netem. It takes unshare, nsenter, ip, /dev/net/tun and libfaketime.
"""

import collections
import csv
import fcntl
import io
import json
import os
import random
import select
import statistics
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import Bench, Word, arguments, read_table, run
from live import Arrivals, follow, serving, started

SERVER, NODES = "10.77.0.1", "10.77.0.2"
NAMES = ["n1", "n2", "n3", "n4"]
SQUARE = "grid = { nodes = 4, spacing_m = 30 }\n"
WALKER = "[[source]]\nsound = 'engine'\npath_m = [[8, 12], [24, 12], [16, 22]]\nspeed_mps = 1\nloop = true\n"
TUNSETIFF, IFF_TUN_NO_PI = 0x400454CA, 0x1001


def sleep_until(time_s: float) -> None:
    """Wait for a Unix time."""
    time.sleep(max(0, time_s - time.time()))


class Relay:
    """Carries packets between this namespace, which is the server's, and one for the nodes."""

    def __init__(self, far_pid: int, loss: float, round_trip_s: float) -> None:
        self.loss, self.delay_s, self.is_cut, self.has_ended = loss, round_trip_s / 2, False, False
        self.beyond: list[Word] = ["nsenter", "--target", far_pid, "--net"]
        self.ends = [os.open("/dev/net/tun", os.O_RDWR) for _ in range(2)]
        self.carried_bytes = [0, 0]
        for end, name in zip(self.ends, ["near", "far"], strict=True):
            fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH", name.encode(), IFF_TUN_NO_PI))
        run("ip", "link", "set", "far", "netns", far_pid)
        for within, name, address in (([], "near", SERVER), (self.beyond, "far", NODES)):
            run(*within, "ip", "address", "add", f"{address}/24", "dev", name)
            run(*within, "ip", "link", "set", name, "up")

    def carry(self) -> None:
        """Work until `has_ended`."""
        on_the_way: collections.deque[tuple[float, int, bytes]] = collections.deque()
        while not self.has_ended:
            wait_s = max(0, on_the_way[0][0] - time.monotonic()) if on_the_way else 0.2
            for end in select.select(self.ends, [], [], wait_s)[0]:
                packet, side = os.read(end, 65536), self.ends.index(end)
                self.carried_bytes[side] += len(packet)
                if not self.is_cut and random.random() >= self.loss:
                    on_the_way.append((time.monotonic() + self.delay_s, self.ends[1 - side], packet))
            while on_the_way and on_the_way[0][0] <= time.monotonic():
                os.write(*on_the_way.popleft()[1:])


@contextmanager
def linked(loss: float, round_trip_s: float) -> Iterator[Relay]:
    """A namespace for nodes, and the relay to it."""
    holder = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as far:
        assert far.stdout and far.stdout.readline()
        relay = Relay(far.pid, loss, round_trip_s)
        thread = threading.Thread(target=relay.carry)
        thread.start()
        try:
            yield relay
        finally:
            relay.has_ended = True
            thread.join()
            for end in relay.ends:
                os.close(end)


def make_scene(bench: Bench, name: str, duration_s: int, *parts: str) -> Path:
    """Four nodes at the corners of a square."""
    folder = bench.scratch / name
    folder.with_suffix(".toml").write_text("".join([f"duration_s = {duration_s}\n", SQUARE, *parts]))
    run(bench.sim, "scene", folder.with_suffix(".toml"), "--out", folder)
    return folder


class Network:
    """A scene's server and enrolled nodes, each of which can be killed and started again."""

    def __init__(self, bench: Bench, scene: Path, transport: str, relay: Relay, stack: ExitStack) -> None:
        self.bench, self.scene, self.relay, self.stack = bench, scene, relay, stack
        self.folder = scene / transport
        self.data = self.folder / "server"
        self.lines: Arrivals = []
        self.folder.mkdir()
        self.serve()
        quic = ["--quic"] if transport == "quic" else []
        run(bench.fusion, "enroll", *NAMES, "--address", SERVER, "--data", self.data, "--out", self.folder, *quic)
        self.start = int(time.time()) + 3
        self.nodes = {name: self.play(name) for name in NAMES}

    def serve(self) -> None:
        """Start the server, and a client on it."""
        server = serving(self.bench, self.scene, "--data", self.data, listen="0.0.0.0:7180")
        self.server, _ = self.stack.enter_context(server)
        follow(self.stack.enter_context(started(self.bench.fusion, "watch", log=self.folder / "watch.log")), self.lines)

    def play(self, name: str) -> subprocess.Popen[str]:
        """Start a node."""
        words: list[Word] = ["--input", self.scene / f"{name}.wav", "--array", self.scene / "array.csv", "--no-labels"]
        words += ["--server", self.folder / f"{name}.tyto", "--start", self.start, "--data", self.folder / name]
        command = started(*self.relay.beyond, self.bench.edge, "run", *words, log=self.folder / f"{name}.log")
        return self.stack.enter_context(command)

    def restart(self, name: str, at_s: float) -> None:
        """Kill a node or the server, and start it again a second later."""
        sleep_until(self.start + at_s)
        program = self.nodes.get(name, self.server)
        program.kill()
        program.wait()
        time.sleep(1)
        if name in self.nodes:
            self.nodes[name] = self.play(name)
        else:
            self.serve()


def sounds(table: str) -> list[dict[str, str]]:
    """The bearings and onsets of an observations file."""
    return [row for row in read_table(table) if row["kind"] in ("bearing", "onset")]


def time_errors_ms(stored: list[dict[str, str]], made: list[dict[str, str]], start: int) -> list[float]:
    """From each stored onset to the nearest that its node makes of the recording."""
    onsets = [(row["node"], float(row["time_s"]) + start) for row in made if row["kind"] == "onset"]
    kept = [(row["node"], float(row["time_s"])) for row in stored if row["kind"] == "onset"]
    return [1000 * min(abs(time_s - true_s) for other, true_s in onsets if other == node) for node, time_s in kept]


def outages(bench: Bench, transport: str, round_trip_s: float, rounds: int) -> None:
    """Through 10% loss each way: a node is killed, then the server, and then the link is cut, with a kill meanwhile."""
    cut_s, calm_s = (12, 14) if bench.quick else (60, 20)
    duration_s = calm_s + rounds * (cut_s + calm_s)
    bangs = f"[[bang]]\nposition_m = [20, 5]\ntimes_s = {list(range(8, duration_s, 10))}\n"
    scene = make_scene(bench, f"outages-{transport}", duration_s, WALKER, bangs)
    with linked(0.1, round_trip_s) as relay, ExitStack() as stack:
        network, restored = Network(bench, scene, transport, relay, stack), []
        network.restart("n1", 0.2 * calm_s + 0.1)
        network.restart("server", 0.5 * calm_s)
        for cut_at_s in range(calm_s, rounds * (cut_s + calm_s), cut_s + calm_s):
            sleep_until(network.start + cut_at_s)
            relay.is_cut = True
            network.restart("n2", cut_at_s + cut_s / 2 + 0.1)
            sleep_until(network.start + cut_at_s + cut_s + random.random())
            relay.is_cut = False
            restored.append(time.time())
        failures = sum(node.wait(timeout=180) != 0 for node in network.nodes.values())
        stored = sounds(run(bench.fusion, "export", "--data", network.data).output)
    observed = sounds(bench.observe(scene, "--no-labels"))
    made = collections.Counter(row["node"] for row in observed)
    distinct = {(row["node"], row["azimuth_deg"], row["level_db"]) for row in stored}
    kept = collections.Counter(node for node, _, _ in distinct)
    bench.show(f"{transport}: nodes that failed", failures, at_most=0)
    bench.show(f"{transport}: bearings and onsets made", made.total(), at_least=1)
    bench.show(f"{transport}: lost", (made - kept).total(), at_most=0)
    bench.show(f"{transport}: doubled", len(stored) - len(distinct) + (kept - made).total(), at_most=0)
    heard = [came for came, line in network.lines if line["type"] == "track" and line["status"] in ("started", "heard")]
    waits_s = [min((came for came in heard if came > it), default=float("inf")) - it for it in restored]
    bench.show(f"{transport}: outages after which no track came", waits_s.count(float("inf")), at_most=0)
    if not bench.quick:
        for wait_s in waits_s:
            bench.show(f"{transport}: from the link's return to a track, s", wait_s, at_most=3)
        errors_ms = time_errors_ms(stored, observed, network.start)
        bench.show(f"{transport}: an onset's error of time, median, ms", statistics.median(errors_ms))
        bench.show(f"{transport}: an onset's error of time, worst, ms", max(errors_ms))


def bandwidth(bench: Bench, transport: str) -> None:
    """IP packets in both directions, on a good link."""
    for name, parts in (("silence", []), ("one source", [WALKER])):
        with linked(0, 0.04) as relay, ExitStack() as stack:
            network = Network(bench, make_scene(bench, f"{name}-{transport}", 40, *parts), transport, relay, stack)
            sleep_until(network.start + 5)
            before = list(relay.carried_bytes)
            sleep_until(network.start + 35)
            down, up = ((now - then) / 30 / len(NAMES) for now, then in zip(relay.carried_bytes, before, strict=True))
        bench.show(f"{transport}, {name}: from a node, bytes/s", up)
        bench.show(f"{transport}, {name}: to a node, bytes/s", down)
        bench.show(f"{transport}, {name}: both ways, GB in 30 days", (up + down) * 30 * 86400 / 1e9)


def gospa_m(bench: Bench, scene: Path, ahead_s: float, step_s: float) -> tuple[float, float]:
    """GOSPA, live and replayed, while one node's system clock is `ahead_s` off, and steps by `step_s` after 20 s."""
    clock, lines = bench.scratch / "clock", Arrivals()
    clock.write_text(f"{ahead_s:+f}")
    faked = ["env", "LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1", f"FAKETIME_TIMESTAMP_FILE={clock}"]
    faked += ["FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1"]
    data = bench.scratch / f"data-{time.time_ns()}"
    with serving(bench, scene, "--data", data) as (_, address), ExitStack() as stack:
        watch = started(bench.fusion, "watch", "--server", address, log=bench.scratch / "watch.log")
        follow(stack.enter_context(watch), lines)
        start, nodes = int(time.time()) + 3, []
        for name in NAMES:
            within, its_start = (faked, start + ahead_s) if name == "n1" else ([], start)
            command: list[Word] = [*within, bench.edge, "run", "--input", scene / f"{name}.wav", "--start", its_start]
            command += ["--array", scene / "array.csv", "--server", address, "--no-labels"]
            nodes.append(stack.enter_context(started(*command, log=bench.scratch / f"{name}.log")))
        sleep_until(start + 20)
        clock.with_suffix(".new").write_text(f"{ahead_s + step_s:+f}")
        clock.with_suffix(".new").replace(clock)
        for node in nodes:
            node.wait(timeout=120)
    columns, tracks = ["time_s", "track", "x_m", "y_m", "vx_mps", "vy_mps"], bench.scratch / "tracks.csv"
    rows = [columns, *([it[key] for key in columns] for _, it in lines if it["type"] == "track" and "x_m" in it)]
    # Without the steps at which the reports came, a replay shows their times alone, however busy the machine was.
    stored = io.StringIO()
    export = csv.DictReader(io.StringIO(run(bench.fusion, "export", "--data", data).output))
    kept = [name for name in export.fieldnames or [] if name not in ("step_s", "setup")]
    writer = csv.DictWriter(stored, kept, extrasaction="ignore")
    writer.writeheader()
    writer.writerows(row for row in export if row["kind"] != "setup")
    replayed = run(bench.fusion, "replay", "--nodes", scene / "nodes.csv", "-", stdin=stored.getvalue()).output

    def score(table: str) -> float:
        tracks.write_text(table)
        return float(json.loads(run(bench.sim, "score", scene, tracks, "--start", start).output)["gospa_per_source_m"])

    return score("\n".join(",".join(map(str, row)) for row in rows)), score(replayed)


def clocks(bench: Bench) -> None:
    """Two sources that cross, with one node of four on a bad clock."""
    other = "[[source]]\nsound = 'noise'\npath_m = [[10, 26], [20, 4], [5, 5]]\nspeed_mps = 1.2\nloop = true\n"
    scene = make_scene(bench, "clocks", 40, WALKER, other)
    ways, clean_m = ("live", "replayed"), gospa_m(bench, scene, 0, 0)
    for way, good_m in zip(ways, clean_m, strict=True):
        bench.show(f"good clocks: GOSPA {way}, m", good_m)
    for name, ahead_s, step_s in (("an hour ahead", 3600, 0), ("an hour behind", -3600, 0), ("a 20 ms step", 0, 0.02)):
        for way, good_m, bad_m in zip(ways, clean_m, gospa_m(bench, scene, ahead_s, step_s), strict=True):
            bench.show(f"{name}: GOSPA {way}, over that", bad_m / good_m, at_most=1.2)


def main() -> None:
    """Run the checks."""
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=["outages", "bandwidth", "clocks"], help="one part")
    parser.add_argument("--transports", nargs="+", choices=["tcp", "quic"], default=["tcp", "quic"])
    parser.add_argument("--round-trip", type=float, default=0.2, metavar="S", help="of the bad link")
    parser.add_argument("--rounds", type=int, default=3, help="how often that is cut")
    parser.add_argument("--unshared", action="store_true", help="this is already a network namespace of its own")
    args = parser.parse_args()
    if not args.unshared:
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv, "--unshared"])
    run("ip", "link", "set", "lo", "up")
    bench = Bench(args)
    for transport in args.transports:
        if args.only in (None, "outages"):
            outages(bench, transport, args.round_trip, 1 if bench.quick else args.rounds)
        if args.only in (None, "bandwidth") and not bench.quick:
            bandwidth(bench, transport)
    if args.only in (None, "clocks") and not bench.quick:
        clocks(bench)
    bench.finish()


if __name__ == "__main__":
    main()
