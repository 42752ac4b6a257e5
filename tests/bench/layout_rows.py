"""The rows for layouts: each beside a load without one, and beside PyTorch doing the same."""

from pathlib import Path

from contenders import FEWEST_RUNS, MOST_RUNS, RUNS
from rows import Entrants, Row, faster, peak_near, within

# For each key: the title, the way, what it is compared with, and how much longer it may take than that.
ROWS = {
    "layout_joined": ("joined by rows", "joined", "plain", 1.15),
    "layout_stacked": ("stacked", "stacked", "plain", 1.15),
    "layout_transposed": ("transposed", "transposed", "plain", 2),
    "layout_columns": ("joined by columns", "joined-columns", "plain", 2),
    "layout_reordered": ("with reordered rows", "reordered", "plain", 2),
    "layout_shard": ("as half of the columns", "column-shard", "plain", 1.5),
    "layout_dequantized": ("dequantized from float8", "dequantized", "cast", 1.3),
}
KEYS = list(ROWS)


def make_row(maker: Entrants, title: str, way: str, baseline: str, factor: float) -> Row:
    file, copies = maker.facts[way]["file"], 2 if baseline == "cast" else 1
    program, runs = maker.programs / "bench_layout", MOST_RUNS if factor <= 1.15 else RUNS
    name = "a plain load" if baseline == "plain" else "a plain cast"
    ours = maker.contender("libmaploc", [program, way], file, way, copies=copies, runs=runs)
    plain = maker.contender(f"libmaploc, {name}", [program, baseline], file, baseline, copies=copies, runs=runs)
    peer, tuned = (
        maker.script(label, ["layout_ways.py", way], file, huge_pages, content=way, copies=copies, runs=FEWEST_RUNS)
        for label, huge_pages in (("PyTorch", False), ("PyTorch, huge pages", True))
    )
    targets = [within(ours, [plain], factor, name), faster(ours, [peer], 2), faster(ours, [tuned], None)]
    targets += [peak_near(ours, maker.facts[way]["bytes"], 64)]
    return Row(f"{maker.gigabytes(way)} {title}", [ours, plain, peer, tuned], targets)


def make_rows(programs: Path, folder: Path, size: float, keys: list[str]) -> list[Row]:
    maker = Entrants.with_files(programs, folder, size, "layout")
    return [make_row(maker, *ROWS[key]) for key in keys]
