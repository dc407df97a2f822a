"""Runs ODAS's `odaslive` on a file, with the settings that it ships for a board."""

import re
from pathlib import Path

from harness import Run, run


def locate_and_track(odaslive: Path, board: str, raw: Path) -> Run:
    """Localisation and tracking on one thread, on 16-bit samples at 16 kHz. `odaslive` must lie in its source tree."""
    shipped = next(path for folder in odaslive.resolve().parents if (path := folder / "config/odaslive").is_dir())
    text = re.sub(r"#.*", "", (shipped / f"{board}.cfg").read_text())
    # The first interface is the input. Of the outputs, only the tracks are kept, so that no later stage runs.
    text = re.sub(r"interface:\s*\{[^}]*\}", 'interface: { type = "blackhole"; }', text)
    text = re.sub(r'format = "\w+"', 'format = "undefined"', text)
    text = text.replace('type = "blackhole";', f'type = "file"; path = "{raw}";', 1)
    text = re.sub(r"fS = \d+;\s*hopSize = \d+;\s*nBits = \d+;", "fS = 16000; hopSize = 128; nBits = 16;", text, count=1)
    tracked = f'tracked: {{ format = "json"; interface: {{ type = "file"; path = "{raw.with_suffix(".json")}"; }}'
    text = re.sub(r"tracked:\s*\{[^}]*\}", tracked, text)
    config = raw.with_suffix(".cfg")
    config.write_text(text)
    return run(odaslive, "-s", "-c", config)
