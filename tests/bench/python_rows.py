"""The rows for the Python package: beside the C library, and beside torch.load."""

from collections.abc import Iterator
from pathlib import Path

from contenders import RUNS, Contender
from rows import Entrants, Row, faster, within

KEYS = ["python"]


class PythonRows(Entrants):
    def package(self, file: str, **options: int) -> Contender:
        environment = {"PYTHONPATH": str(self.programs.parent / "tests" / "python" / "package")}
        return self.peer("maploc.load", "maploc", file, environment=environment, **options)

    def python(self) -> Iterator[Row]:
        ours, library = self.package("large.pt", runs=RUNS), self.ours("large.pt")
        targets = [within(ours, [library], 1.15, "the C load")]
        yield Row(f"{self.gigabytes('large')} from Python", [ours, library], targets)
        ours, peer = self.package("many.pt"), self.peer("torch.load", "load", "many.pt")
        title = f"{self.facts['many']['bytes'] >> 10:,} tensors of 1 KiB from Python"
        yield Row(title, [ours, peer], [faster(ours, [peer], 5)])


def make_rows(programs: Path, folder: Path, size: float, keys: list[str]) -> list[Row]:
    return PythonRows.with_files(programs, folder, size).rows(keys)
