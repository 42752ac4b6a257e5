"""The benchmark's rows for the Python package: beside the C library, and beside torch.load."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from contenders import Contender
from rows import Entrants, Row, Target, faster, within

KEYS = ["python"]


class PythonRows(Entrants):
    def environment(self) -> dict[str, str]:
        return {"PYTHONPATH": str(self.programs.parent / "tests" / "python" / "package")}

    def package(self, file: str) -> Contender:
        command = [sys.executable, Path(__file__).with_name("peer.py"), "maploc", "cpu"]
        return self.contender("maploc.load", command, file, environment=self.environment())

    def light_import(self) -> tuple[str, bool]:
        code = "import sys, maploc; sys.exit('torch' in sys.modules)"
        is_light = subprocess.run([sys.executable, "-c", code], env=os.environ | self.environment()).returncode == 0
        return f"`import maploc` {'leaves PyTorch alone' if is_light else 'fails, or imports PyTorch'}", is_light

    def python(self) -> Iterator[Row]:
        ours, library = self.package("large.pt"), self.ours("large.pt")
        targets = [within(ours, [library], 1.15, "the C load"), Target("no PyTorch", self.light_import)]
        yield Row(f"{self.gigabytes('large')} of bfloat16, from Python", [ours, library], targets)
        ours, peer = self.package("many.pt"), self.peer("torch.load", "load", "many.pt")
        title = f"{self.facts['many']['bytes'] >> 10:,} tensors of 1 KiB, from Python"
        yield Row(title, [ours, peer], [faster(ours, [peer], 5)])


def make_rows(programs: Path, folder: Path, size: float, keys: list[str]) -> list[Row]:
    if "python" not in keys:
        return []
    if not (folder / "facts.json").exists():
        subprocess.run([sys.executable, Path(__file__).with_name("files.py"), folder, str(size)], check=True)
    return list(PythonRows(programs, folder, json.loads((folder / "facts.json").read_text())).python())
