"""The row for what a part of a very large checkpoint costs. It needs no PyTorch."""

import json
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from contenders import FEW_RUNS, RUNS, Contender, Unmeasured, output_of_run
from plain_files import write_experts, write_floats
from rows import Row, Target, Verdict

KEYS = ["scale"]
TENSORS, FLOATS = 90_000, 10_000_000

FILES: dict[str, Callable[[Path, float], None]] = {
    "experts": lambda path, size: write_experts(path, round(TENSORS * size)),
    "tenth": lambda path, size: write_experts(path, round(TENSORS * size / 10)),
    # Each weight covers a whole page wherever it starts, so each could leave a hole.
    "pages": lambda path, size: write_experts(path, round(TENSORS * size / 3), 8192),
    "floats": lambda path, size: write_floats(path, round(FLOATS * size)),
}


@dataclass
class Probe(Contender):
    """Runs of bench_scale with one work and one file. Each gives some figures by name, not one time."""

    figures: list[dict[str, float]] = field(default_factory=list, init=False)

    def run(self) -> None:
        self.figures.append(json.loads(output_of_run(self.command)))

    def __getitem__(self, figure: str) -> float:
        if self.missing:
            raise Unmeasured(self.missing)
        return statistics.median(each[figure] for each in self.figures)

    def record(self) -> dict:
        return super().record() | {"figures": self.figures}


@dataclass
class Line:
    """One figure. With a baseline, the limit is on their ratio."""

    title: str
    work: str
    figure: str
    show: Callable[[float], str]
    limit: float | None = None
    baseline: tuple[str, str] | None = None  # its work and its file
    file: str = "experts"

    def target(self, probes: dict[tuple[str, str], Probe]) -> Target:
        def judge() -> Verdict:
            value = probes[self.work, self.file][self.figure]
            measured = f"{self.title}: {self.show(value)}"
            if self.baseline:
                value /= probes[self.baseline][self.figure]
                other = "with a tenth of the tensors" if self.baseline[1] == "tenth" else "without rules"
                measured += f", {value:.2f}x the time {other}"
            return measured, self.limit and value <= self.limit

        if self.limit is None:
            return Target("", judge)
        return Target(f"at most {f'{self.limit}x' if self.baseline else self.show(self.limit)}", judge)


def time(seconds: float) -> str:
    return f"{seconds * 1e6:.2f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"


def kib(nbytes: float) -> str:
    return f"{nbytes / 1024:,.0f} KiB"


def on_one_expert(title: str, work: str) -> list[Line]:
    """A cost that follows the index is 10x that of a tenth. Up to 3x can be the processor's caches."""
    return [
        Line(f"{title}, the first time", work, "first", time),
        Line(f"{title}, later", work, "later", time, 3, (work, "tenth")),
    ]


LINES = [
    Line("a plan without rules", "plan", "seconds", time),
    Line("a plan with a rename for every ninth tensor", "renames", "seconds", time, 2, ("plan", "experts")),
    Line("a plan with as many `prefix.*` patterns", "patterns", "seconds", time, 2, ("plan", "experts")),
    *on_one_expert("a load of one expert with `only`", "only"),
    Line("the memory that the first keeps", "only", "first_kept", kib),
    Line("the memory that each later one keeps", "only", "later_kept", kib, 256 << 10),
    *on_one_expert("`maploc_move` of one expert", "move"),
    *on_one_expert("`maploc_check_input` of one expert", "check_input"),
    Line("`maploc_get` of one key", "get", "per_key", time, 3, ("get", "tenth")),
    Line("mappings after moving `*.weight` away", "mappings", "mappings", "{:,.0f}".format, 500, file="pages"),
    Line("the memory that this gives back", "mappings", "freed", kib, file="pages"),
    Line("the peak for each float of a list", "floats", "peak_per_value", "{:.0f} bytes".format, 64, file="floats"),
]


def make_probe(programs: Path, folder: Path, size: float, work: str, file: str) -> Probe:
    path = folder / f"scale-{file}.pt"
    if not path.exists():
        FILES[file](path, size)
    runs = RUNS if file in ("experts", "tenth") else FEW_RUNS
    return Probe(f"{work} on {path.name}", [programs / "bench_scale", work, path], [path], 0, runs=runs)


def make_rows(programs: Path, folder: Path, size: float, keys: list[str]) -> list[Row]:
    needed = sorted({(line.work, line.file) for line in LINES} | {line.baseline for line in LINES if line.baseline})
    probes = {key: make_probe(programs, folder, size, *key) for key in needed}
    title = f"parts of {round(TENSORS * size):,} tensors"
    return [Row(title, list(probes.values()), [line.target(probes) for line in LINES])]
