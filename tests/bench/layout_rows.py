"""The benchmark's rows for layouts: each beside a load without one, and beside PyTorch doing the same."""

import json
import subprocess
import sys
from pathlib import Path

from contenders import Contender
from rows import MIB, Entrants, Row, faster, peak, within

WAYS = Path(__file__).with_name("layout_ways.py")

# For each key: the title, the way, what it is compared with, and how much longer it may take than that.
ROWS = {
    "layout_joined": ("joined", "joined", "plain", 1.15),
    "layout_stacked": ("stacked", "stacked", "plain", 1.15),
    "layout_transposed": ("transposed", "transposed", "plain", 2),
    "layout_dequantized": ("from block-scaled float8", "dequantized", "cast", 1.3),
    "layout_columns": ("joined along the last dimension", "joined-columns", "plain", 2),
    "layout_reordered": ("with rows reordered for RoPE", "reordered", "plain", 2),
    "layout_shard": ("as half of the columns", "column-shard", "plain", 1.5),
}
KEYS = list(ROWS)


def make_row(maker: Entrants, key: str) -> Row:
    title, way, baseline, factor = ROWS[key]

    def contender(label: str, command: list, way: str) -> Contender:
        return maker.contender(label, [*command, way], maker.facts[way]["file"], way, copies=2)

    program = [maker.programs / "bench_layout"]
    ours, plain = contender("libmaploc", program, way), contender(f"libmaploc, {baseline}", program, baseline)
    peer = contender("torch.load(mmap) + the same", [sys.executable, WAYS], way)
    results = maker.facts[way]["bytes"]
    targets = [within(ours, [plain], factor, "a plain load" if baseline == "plain" else "a plain cast")]
    targets += [faster(ours, [peer], 2), peak(ours, results, results * 0.02 + 64 * MIB, "the results + 2% + 64 MiB")]
    return Row(f"{maker.gigabytes(way)} of bfloat16, {title}", [ours, plain, peer], targets)


def make_rows(programs: Path, folder: Path, size: float, keys: list[str]) -> list[Row]:
    keys = [key for key in keys if key in ROWS]
    if not keys:
        return []
    if not (folder / "layout.json").exists():
        subprocess.run([sys.executable, WAYS, "make", folder, str(size)], check=True)
    maker = Entrants(programs, folder, json.loads((folder / "layout.json").read_text()))
    return [make_row(maker, key) for key in keys]
