"""The benchmark's rows for distributed checkpoints."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from contenders import Contender
from rows import MIB, Entrants, Row, faster, peak, within

WAYS = Path(__file__).with_name("distributed_ways.py")
KEYS = ["distributed", "distributed_open"]


def with_its_files(contender: Contender) -> Contender:
    return replace(contender, files=sorted(contender.files[0].iterdir()))


class DistributedRows(Entrants):
    def distributed(self) -> Row:
        ours, joined = with_its_files(self.ours("ranks")), self.ours("joined.pt", label="libmaploc, the joined file")
        peer = with_its_files(self.contender("dcp.load", [sys.executable, WAYS, "dcp", "cpu"], "ranks"))
        weights = self.facts["ranks"]["bytes"]
        targets = [within(ours, [joined], 1.3, "the joined file"), faster(ours, [peer], 3)]
        targets += [peak(ours, weights, weights * 0.02 + 32 * MIB, "the weights + 2% + 32 MiB")]
        return Row(f"{self.gigabytes('ranks')} of bfloat16 from 4 ranks", [ours, joined, peer], targets)

    def distributed_open(self) -> Row:
        program = [self.programs / "bench_open"]
        ours = with_its_files(self.contender("libmaploc", program, "wide"))
        tenth = with_its_files(self.contender("libmaploc, a tenth", program, "narrow"))
        title = f"open 256 ranks by {self.facts['wide']['digest']:,} tensors"
        return Row(title, [ours, tenth], [within(ours, [tenth], 12, "a tenth")])


def make_rows(programs: Path, folder: Path, size: float, keys: list[str]) -> list[Row]:
    keys = [key for key in keys if key in KEYS]
    if not keys:
        return []
    if not (folder / "distributed.json").exists():
        subprocess.run([sys.executable, WAYS, "make", folder, str(size)], check=True)
    maker = DistributedRows(programs, folder, json.loads((folder / "distributed.json").read_text()))
    return [getattr(maker, key)() for key in keys]
