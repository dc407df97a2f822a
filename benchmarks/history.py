"""The history: ten million reports stored, queried and exported, and a replay of a live run's export."""

import json
import statistics
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
from harness import Bench, arguments, run
from live import serving, usage

BATCH_REPORTS = 1000
PERIOD_NS = 200_000_000
# A server reads one call no faster than a batch a second.
CALLS_AT_ONCE = 200
CALLS_A_CHANNEL = 50


def field(number: int, body: bytes) -> bytes:
    """A length-delimited field of a protocol buffer, for bodies below 2 MiB."""
    size = len(body)
    return bytes([number << 3 | 2, size & 127 | 128, size >> 7 & 127 | 128, size >> 14]) + body


def batch(first: int, start_ns: int, random: np.random.Generator) -> bytes:
    """A tyto.v1.NodeMessage of reports with one bearing each. All have one layout, so that NumPy can fill them in."""
    bearing = field(1, b"\x0dAZIM\x1d" + np.float32(2).tobytes()) + field(2, b"\x15LEVL")
    layout = field(1, b"\x08SEQ\x11TIMETIME" + field(3, field(1, bearing)))
    reports = np.tile(np.frombuffer(layout, np.uint8), (BATCH_REPORTS, 1))
    sequences = np.arange(first, first + BATCH_REPORTS)
    for mark, values in {
        b"SEQ": np.stack([sequences & 127 | 128, sequences >> 7 & 127 | 128, sequences >> 14], 1).astype(np.uint8),
        b"TIMETIME": (start_ns + PERIOD_NS * sequences).astype("<i8"),
        b"AZIM": random.uniform(0, 360, BATCH_REPORTS).astype("<f4"),
        b"LEVL": random.uniform(-70, -20, BATCH_REPORTS).astype("<f4"),
    }.items():
        place = layout.index(mark)
        reports[:, place : place + len(mark)] = values.view(np.uint8).reshape(BATCH_REPORTS, -1)
    return field(2, reports.tobytes())


def send_backlogs(address: str, nodes: int, reports: int, start_s: int) -> None:
    """Have each node hand in so many reports from the past."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    channels = [grpc.insecure_channel(address, options) for _ in range(CALLS_AT_ONCE // CALLS_A_CHANNEL)]

    def send(node: int) -> None:
        random = np.random.default_rng(node)
        start_ns = start_s * 10**9 + int(random.integers(PERIOD_NS))
        hello = field(1, field(1, f"n{node}".encode()))
        firsts = range(-BATCH_REPORTS, reports, BATCH_REPORTS)
        call: grpc.StreamStreamMultiCallable[bytes, bytes]
        call = channels[node % len(channels)].stream_stream("/tyto.v1.Ingest/StreamReports")
        list(call(hello if first < 0 else batch(first, start_ns, random) for first in firsts))

    with ThreadPoolExecutor(CALLS_AT_ONCE) as pool:
        list(pool.map(send, range(nodes)))


def page(console: str, from_s: float) -> tuple[float, list[float]]:
    """How long the first page of an hour takes in milliseconds, and its rows' times."""
    url = f"{console}/api/history/observations?from_s={from_s:.3f}&to_s={from_s + 3600:.3f}"
    began = time.perf_counter()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        text = response.read()
    return 1000 * (time.perf_counter() - began), [row["time_s"] for row in json.loads(text)["rows"]]


def store(bench: Bench, nodes: int, reports: int) -> None:
    """Fill a store through a real server, and read it back."""
    name, total = f"{nodes} nodes x {reports} reports", nodes * reports
    site, data = bench.scratch / f"site-{nodes}", bench.scratch / f"data-{nodes}"
    site.mkdir()
    rows = (f"n{node},{node % 100 * 50},{node // 100 * 50},0\n" for node in range(nodes))
    (site / "nodes.csv").write_text("node,x_m,y_m,heading_deg\n" + "".join(rows))
    span_s = reports * PERIOD_NS // 10**9
    start_s = int(time.time()) - span_s - 3600
    with serving(bench, site, "--data", data, "--http", "127.0.0.1:0") as (server, address):
        send_backlogs(address, nodes, reports, start_s)
        cpu_s, peak_mib = usage(server.pid)
        console = (bench.scratch / "serve.log").read_text().split("the console is at ")[1].split()[0]
        pages = [page(console, start_s + at_s) for at_s in np.random.default_rng(1).uniform(0, 0.9 * span_s, 30)]
        words = [str(bench.fusion), "export", "--data", str(data)]
        began = time.monotonic()
        with subprocess.Popen(words, stdout=subprocess.PIPE) as export:
            exported = sum(b",bearing," in line for line in export.stdout or [])
        export_s = time.monotonic() - began
    bench.show(f"{name}: lost or doubled", abs(exported - total), at_most=0)
    wrong = sum(len(times) != 1000 or times != sorted(times) for _, times in pages)
    bench.show(f"{name}: pages short or out of order", wrong, at_most=0)
    if not bench.quick:
        bench.show(f"{name}: first page, median, ms", statistics.median(took for took, _ in pages))
        bench.show(f"{name}: first page, slowest of 30, ms", max(took for took, _ in pages), at_most=200)
        bench.show(f"{name}: server's CPU a report, us", 1e6 * cpu_s / total)
        bench.show(f"{name}: server's peak memory, MiB", peak_mib)
        bench.show(f"{name}: bytes a report", sum(file.stat().st_size for file in data.iterdir()) / total)
        bench.show(f"{name}: export, s", export_s)


def replay(bench: Bench, nodes: int) -> None:
    """A district's live tracks, beside those that a replay of its export gives."""
    scene, data = bench.bearing_scene("district", 1, nodes), bench.scratch / "data-district"
    with serving(bench, scene, "--data", data) as (_, address):
        run(bench.sim, "load", scene, "--server", address)
    export = bench.scratch / "export.csv"
    run(bench.fusion, "export", "--data", data, "--out", export)
    live, replayed = (
        {tuple(row.split(",")[:12]) for row in run(bench.fusion, *words).output.splitlines()[1:]}
        for words in (["export", "tracks", "--data", str(data)], ["replay", str(export)])
    )
    end_s = max(float(row[0]) for row in live)
    bench.show(f"district of {nodes}: live rows of tracks", len(live), at_least=1)
    differing = sum(float(row[0]) <= end_s for row in live ^ replayed)
    bench.show(f"district of {nodes}: rows that a replay gives otherwise", differing, at_most=0)


def main() -> None:
    """Run the checks."""
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=["long", "wide", "replay"], help="one part")
    args = parser.parse_args()
    bench = Bench(args)
    if args.only in (None, "long"):
        store(bench, 200, 1000 if bench.quick else 50_000)
    if args.only in (None, "wide") and not bench.quick:
        store(bench, 10_000, 1000)
    if args.only in (None, "replay") and not bench.quick:
        replay(bench, 1000)
    bench.finish()


if __name__ == "__main__":
    main()
