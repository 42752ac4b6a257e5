"""The rows for `maploc stats` and `maploc diff`, each beside `maploc load` of its inputs."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from contenders import Contender, output_of_run
from machine import touched_memory
from rows import Entrants, Row, within

KEYS = ["stats", "diff"]


class Command(Contender):
    """`command` is a list of the program's command lines. The time is the sum of what they report."""

    def run(self) -> None:
        seconds = 0.0
        for words in self.command:
            with touched_memory(max(path.stat().st_size for path in self.files)):
                pass
            seconds += json.loads(output_of_run([*words, "--json"]))["seconds"]
        self.seconds.append(seconds)


class ShellRows(Entrants):
    def row(self, title: str, command: str, names: list[str], *flags: str) -> Row:
        maploc, files = self.programs / "maploc", [self.folder / name for name in names]
        ours = Command(f"maploc {command}", [[maploc, command, *files, *flags]], files, 0)
        load = Command("maploc load", [[maploc, "load", file] for file in files], files, 0)
        return Row(f"{self.gigabytes('large')} {title}", [ours, load], [within(ours, [load], 1.5)])

    def stats(self) -> Iterator[Row]:
        yield self.row("summed up", "stats", ["large.pt"])

    def diff(self) -> Iterator[Row]:
        half = self.folder / "large-float16.safetensors"
        if not half.exists():
            command = [self.programs / "maploc", "convert", self.folder / "large.pt", half, "--cast", "float16"]
            subprocess.run(command, check=True, stdout=sys.stderr)
        yield self.row("compared with equal bytes", "diff", ["large.pt", "large.safetensors"])
        yield self.row("compared with float16", "diff", ["large.pt", half.name], "--atol", "1e-3")


def make_rows(programs: Path, folder: Path, size: float, keys: list[str]) -> list[Row]:
    return ShellRows.with_files(programs, folder, size).rows(keys)
