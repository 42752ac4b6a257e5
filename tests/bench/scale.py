"""What a part of a very large checkpoint costs. These rows need no PyTorch, so they also run alone:

python3 tests/bench/scale.py build/bin only get --size 0.2
"""

import argparse
import json
import math
import os
import statistics
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from plain_files import write_experts, write_floats

TENSORS, FLOATS = 90_000, 10_000_000
PATIENCE = 30  # seconds for one process

FILES: dict[str, Callable[[Path, float], None]] = {
    "experts": lambda path, size: write_experts(path, round(TENSORS * size)),
    "tenth": lambda path, size: write_experts(path, round(TENSORS * size / 10)),
    # Each weight covers a whole page wherever it starts, so each could leave a hole.
    "pages": lambda path, size: write_experts(path, round(TENSORS * size / 3), 8192),
    "floats": lambda path, size: write_floats(path, round(FLOATS * size)),
}


@dataclass
class Probe:
    """Runs of bench_scale with one work and one file."""

    command: list[str | Path]
    environment: dict[str, str]
    results: list[dict[str, float]] = field(default_factory=list)
    stopped: bool = False

    def measure(self) -> None:
        if self.stopped:
            return
        try:
            output = subprocess.check_output(self.command, env=os.environ | self.environment, timeout=PATIENCE)
            self.results.append(json.loads(output))
        except subprocess.TimeoutExpired:
            self.stopped = True

    def __getitem__(self, figure: str) -> float:
        return math.inf if self.stopped else statistics.median(result[figure] for result in self.results)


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

    def judge(self, probes: dict[tuple[str, str], Probe]) -> tuple[str, bool]:
        value = probes[self.work, self.file][self.figure]
        if math.isinf(value):
            return f"stopped after {PATIENCE} s", False
        shown = self.show(value)
        if self.baseline:
            value /= probes[self.baseline][self.figure]
            shown += f", {value:.1f}x {'a tenth of the index' if self.baseline[1] == 'tenth' else 'no rules'}"
        return shown, self.limit is None or value <= self.limit

    @property
    def target(self) -> str:
        return "" if self.limit is None else f"at most {f'{self.limit}x' if self.baseline else self.show(self.limit)}"


def time(seconds: float) -> str:
    return f"{seconds * 1e6:.2f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"


def kib(nbytes: float) -> str:
    return f"{nbytes / 1024:,.0f} KiB"


def on_one_expert(title: str, work: str) -> list[Line]:
    """A cost that follows the index is 10x that of a tenth. Up to 3x can be the processor's caches."""
    tenth = (work, "tenth")
    return [
        Line(f"{title}: first call", work, "first", time, None, tenth),
        Line(f"{title}: later calls", work, "later", time, 3, tenth),
    ]


LINES = [
    Line("plan without rules", "plan", "seconds", time),
    *on_one_expert("load one expert with `only`", "only"),
    Line("memory kept by the first", "only", "first_kept", kib),
    Line("memory kept by each later one", "only", "later_kept", kib, 256 << 10),
    *on_one_expert("`maploc_move` of one expert", "move"),
    *on_one_expert("`maploc_check_input` of one expert", "check_input"),
    Line("`maploc_get` over all keys", "get", "seconds", time),
    Line("the same, for each key", "get", "per_key", time, 3, ("get", "tenth")),
    Line("plan with a rename for every ninth tensor", "renames", "seconds", time, 2, ("plan", "experts")),
    Line("plan with as many `prefix.*` patterns", "patterns", "seconds", time, 2, ("plan", "experts")),
    Line("mappings after moving `*.weight` away", "mappings", "mappings", "{:,.0f}".format, 500, file="pages"),
    Line("memory that this gives back", "mappings", "freed", kib, file="pages"),
    Line("peak for each float of a long list", "floats", "peak_per_value", "{:.0f} bytes".format, 64, file="floats"),
]


def make_file(folder: Path, name: str, size: float) -> Path:
    path = folder / f"scale-{name}-{size:g}.pt"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        FILES[name](path, size)
    return path


def print_scale(
    programs: Path, folder: Path, size: float, rounds: int, other: dict[str, str] | None, lines: list[Line] = LINES
) -> None:
    """`other` is the environment that selects another build's library, which then gets a column."""
    needed = sorted({(line.work, line.file) for line in lines} | {line.baseline for line in lines if line.baseline})
    commands = {(work, file): [programs / "bench_scale", work, make_file(folder, file, size)] for work, file in needed}
    builds = [{key: Probe(commands[key], environment) for key in needed} for environment in ({}, other or {})]
    builds = builds if other else builds[:1]
    for _ in range(rounds):
        for key in needed:
            for probes in builds:
                probes[key].measure()
    heads = [f"with {round(TENSORS * size):,} tensors", "measured", "target", "holds"]
    heads += ["the other build"] if other else []
    print(f"| {' | '.join(heads)} |\n{'| --- ' * len(heads)}|")
    for line in lines:
        (measured, holds), *others = (line.judge(probes) for probes in builds)
        verdict = "" if line.limit is None else "yes" if holds else "**no**"
        print(f"| {' | '.join([line.title, measured, line.target, verdict, *(shown for shown, _ in others)])} |")


def main() -> None:
    works = sorted({line.work for line in LINES})
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", type=Path, help="the folder with bench_scale")
    parser.add_argument("works", nargs="*", default=works, help=f"some of: {', '.join(works)}")
    parser.add_argument("--folder", type=Path, help="for 260 MB of files, which are kept; default: beside PROGRAMS")
    parser.add_argument("--size", type=float, default=1, help="the share of the tensors and floats; at least 0.03")
    options = parser.parse_args()
    if unknown := set(options.works) - set(works):
        parser.error(f"no such work: {', '.join(unknown)}")
    folder = options.folder or options.programs.parent / "bench-files"
    lines = [line for line in LINES if line.work in options.works]
    print_scale(options.programs.resolve(), folder, options.size, 1, None, lines)


if __name__ == "__main__":
    main()
