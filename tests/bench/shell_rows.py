"""The rows for `maploc stats` and `maploc diff`, each beside `maploc load` of its inputs."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from contenders import Contender, Unmeasured, set_cache, touch_free_memory
from rows import Row, within

KEYS = ["stats", "diff"]


@dataclass
class Command(Contender):
    """`command` is a list of the program's command lines. The time is the sum of what they report."""

    def run_together(self) -> float:
        seconds = 0.0
        for path in self.files:
            set_cache(path, cold=False)
        for words in self.command:
            touch_free_memory(max(path.stat().st_size for path in self.files))
            done = subprocess.run([*map(str, words), "--json"], capture_output=True, check=False)
            if done.returncode:
                raise Unmeasured(f"{self.label} failed")
            seconds += json.loads(done.stdout)["seconds"]
        return seconds


def make_row(maploc: Path, title: str, command: str, files: list[Path], *flags: str) -> Row:
    ours = Command(f"maploc {command}", [[maploc, command, *files, *flags]], files, 0)
    load = Command("maploc load", [[maploc, "load", file] for file in files], files, 0)
    return Row(title, [ours, load], [within(ours, [load], 1.5)])


def make_rows(programs: Path, folder: Path, size: float, keys: list[str]) -> list[Row]:
    if not set(keys) & set(KEYS):
        return []
    if not (folder / "facts.json").exists():
        subprocess.run([sys.executable, Path(__file__).with_name("files.py"), folder, str(size)], check=True)
    maploc, large, half = programs / "maploc", folder / "large.pt", folder / "large-float16.safetensors"
    rows = [make_row(maploc, "stats of the bfloat16 file", "stats", [large])] if "stats" in keys else []
    if "diff" in keys:
        if not half.exists():
            subprocess.run([maploc, "convert", large, half, "--cast", "float16"], check=True, stdout=sys.stderr)
        rows.append(make_row(maploc, "diff with equal safetensors", "diff", [large, folder / "large.safetensors"]))
        rows.append(make_row(maploc, "diff with its cast to float16", "diff", [large, half], "--atol", "1e-3"))
    return rows
