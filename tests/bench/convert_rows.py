"""The row for converting: beside a copy of the file, and beside PyTorch with safetensors."""

from pathlib import Path

from contenders import DISK_RUNS
from machine import MIB
from rows import Entrants, Row, faster, peak, within

KEYS = ["convert"]


def make_rows(programs: Path, folder: Path, size: float, keys: list[str]) -> list[Row]:
    maker = Entrants.with_files(programs, folder, size)
    out, program = folder / "converted.safetensors", programs / "bench_convert"
    ours = maker.contender("libmaploc", [program, "convert", out], "large.pt", runs=DISK_RUNS)
    copy = maker.contender("a copy of the file", [program, "copy", out], "large.pt", runs=DISK_RUNS)
    peer = maker.script("torch.load and save_file", ["convert_ways.py", out], "large.pt", copies=2)
    targets = [within(ours, [copy], 1.3), faster(ours, [peer], 2), peak(ours, 0, 256 * MIB, "at most 256 MiB")]
    return [Row(f"{maker.gigabytes('large')} written as safetensors", [ours, copy, peer], targets)]
