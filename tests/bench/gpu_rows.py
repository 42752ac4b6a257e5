"""The rows for a GPU, and the sweep of settings. A peer that is not installed is left out."""

import json
import os
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from contenders import Contender
from machine import MIB, can_be_cold, set_cache
from plain_files import write_language_model
from report import SIMULATED, table
from rows import Entrants, Row, Target, Verdict, faster, not_installed, peak, within

KEYS = ["gpu", "gpu_cold"]
FILE = "gpu.pt"
# 0 is the library's default. What matters most comes first, in case the time runs out.
THREADS, STAGING_MIB = (0, 16, 8, 32, 4), (0, 16, 256, 4)


def share_of_speed(ours: Contender, floor: Contender, share: float) -> Target:
    def judge() -> Verdict:
        ratio = floor.median / ours.median
        return f"{ratio:.0%} of the speed of {floor.label}", ratio >= share

    return Target(f"with a workspace, at least {share:.0%} of one pinned copy", judge)


def reads_directly(path: Path) -> bool:
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_DIRECT))
    except OSError:
        return False
    return True


class GpuRows(Entrants):
    """Its files need no PyTorch, so that a machine without it still gives libmaploc's figures."""

    def __init__(self, programs: Path, folder: Path, size: float, simulated: bool) -> None:
        known = folder / "gpu.json"
        if not known.exists():
            known.write_text(json.dumps(write_language_model(folder / "gpu", size)))
        super().__init__(programs, folder, json.loads(known.read_text()))
        self.simulated = simulated

    def cache(self, cold: bool) -> str:
        if cold and not can_be_cold(self.folder / FILE):
            return "perhaps NOT cold: the system says that it stays cached"
        return "cache cold" if cold else "cache warm"

    def loaders(self, cold: bool) -> tuple[list[Contender], list[Target]]:
        """libmaploc without and with a workspace, then its peers."""
        ours = self.ours(FILE, "cuda", cold=cold)
        kept = self.contender("libmaploc, workspace", [self.programs / "bench_gpu", "workspace"], FILE, cold=cold)
        device = "cpu" if self.simulated else "cuda"
        load = self.peer("torch.load", "load", FILE, device, cold=cold, forked=False)
        safe = self.peer("safetensors", "safetensors", "gpu.safetensors", device, cold=cold, forked=False)
        load.missing, safe.missing = not_installed("torch", "numpy"), not_installed("torch", "numpy", "safetensors")
        targets = [
            Target("at least 4x torch.load", faster(ours, [load], 4).judge),
            Target("ahead of safetensors", faster(ours, [safe], 1).judge),
        ]
        return [ours, kept, load, safe], targets

    def gpu(self) -> Iterator[Row]:
        (ours, kept, *peers), targets = self.loaders(cold=False)
        floor = self.contender("one pinned copy", [self.programs / "bench_gpu", "copy"], FILE)
        floor.digest = self.facts["files"][FILE]
        targets = [share_of_speed(kept, floor, 0.85), *targets, peak(ours, 0, 128 * MIB, "128 MiB of the host")]
        yield Row(f"{self.gigabytes('gpu')} to a GPU, cache warm", [ours, kept, floor, *peers], targets)

    def gpu_cold(self) -> Iterator[Row]:
        (ours, kept, *peers), targets = self.loaders(cold=True)
        floor = self.floor(FILE, "direct", 32)
        floor.missing = "" if reads_directly(self.folder / FILE) else "this file system has no direct reads"
        targets += [Target("at most 1.2x the time of the direct floor", within(ours, [floor], 1.2).judge)]
        yield Row(f"{self.gigabytes('gpu')} to a GPU, {self.cache(cold=True)}", [ours, kept, floor, *peers], targets)

    def sweep(self, cold: bool, seconds: float) -> tuple[dict[tuple[int, int], float], str]:
        """Bytes a second for each (threads, staging MiB) that there was time for, and what went wrong."""
        settings = sorted(((t, s) for t in THREADS for s in STAGING_MIB), key=lambda setting: all(setting))
        command = [self.programs / "bench_gpu", "cold" if cold else "warm", self.folder / FILE]
        command += [f"{threads},{staging * MIB}" for threads, staging in settings]
        set_cache([self.folder / FILE], cold)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), process.kill)
            timer.start()
            results = dict(zip(settings, map(str.split, process.stdout), strict=False))
            process.wait()
            out_of_time = timer.finished.is_set()
            timer.cancel()
        facts = self.facts["gpu"]
        rates = {key: facts["bytes"] / float(got[0]) for key, got in results.items() if int(got[1]) == facts["sample"]}
        if wrong := results.keys() - rates.keys():
            return rates, f"other bytes than were saved arrived with (threads, MiB) {sorted(wrong)}"
        return rates, "bench_gpu failed" if not rates or process.returncode and not out_of_time else ""

    def print_sweep(self, cold: bool, seconds: float) -> bool:
        rates, failure = self.sweep(cold, seconds)
        cells = {key: SIMULATED if self.simulated else f"{rate / 1e9:.1f}" for key, rate in rates.items()}
        columns = sorted(STAGING_MIB)
        heads = ["threads", *(f"{mib} MiB" if mib else "default staging" for mib in columns)]
        lines = ([str(t or "default"), *(cells.get((t, mib), "") for mib in columns)] for t in sorted(THREADS))
        print(f"GB/s with a workspace, {self.cache(cold)}. An empty cell was not reached.\n")
        print(table(heads, lines, 1))
        print(f"\n**Failed:** {failure}\n" if failure else "", flush=True)
        return not failure


def print_sweeps(programs: Path, folder: Path, size: float, deadline: float, simulated: bool) -> bool:
    maker = GpuRows(programs, folder, size, simulated)
    warm = maker.print_sweep(False, (deadline - time.monotonic()) / 2)
    return maker.print_sweep(True, deadline - time.monotonic()) and warm


def make_rows(programs: Path, folder: Path, size: float, keys: list[str], simulated: bool) -> list[Row]:
    return GpuRows(programs, folder, size, simulated).rows(keys)
