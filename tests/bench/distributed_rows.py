"""The rows for distributed checkpoints."""

from collections.abc import Iterator
from pathlib import Path

from contenders import MOST_RUNS
from rows import Entrants, Row, faster, peak_near, within

KEYS = ["distributed", "distributed_open"]


class DistributedRows(Entrants):
    def distributed(self) -> Iterator[Row]:
        ours = self.ours("ranks", runs=MOST_RUNS)
        joined = self.ours("joined.pt", label="libmaploc, the joined file", runs=MOST_RUNS)
        peer = self.script("dcp.load", ["distributed_ways.py"], "ranks")
        targets = [within(ours, [joined], 1.3, "the joined file"), faster(ours, [peer], 3)]
        targets += [peak_near(ours, self.facts["ranks"]["bytes"], 32)]
        yield Row(f"{self.gigabytes('ranks')} saved by 4 ranks", [ours, joined, peer], targets)

    def distributed_open(self) -> Iterator[Row]:
        ours, tenth = self.ours("wide", "open", copies=4), self.ours("narrow", "open", "libmaploc, a tenth", copies=4)
        title = f"open {self.facts['wide']['digest']:,} tensors saved by 256 ranks"
        yield Row(title, [ours, tenth], [within(ours, [tenth], 12, "a tenth")])


def make_rows(programs: Path, folder: Path, size: float, keys: list[str]) -> list[Row]:
    return DistributedRows.with_files(programs, folder, size, "distributed").rows(keys)
