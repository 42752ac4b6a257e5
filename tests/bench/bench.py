"""Runs libmaploc, its peers and the floor in turn, and prints the results as Markdown tables."""

import argparse
import json
import math
import os
import platform
import re
import subprocess
import sys
import time
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import convert_rows
import distributed_rows
import gpu_rows
import layout_rows
import python_rows
import remote_rows
import rows as cpu_rows
import shell_rows
from chart import chart
from contenders import Unmeasured
from gpu_rows import STAGING_MIB, THREADS, GpuRows
from rows import CPUS, MIB, Row, Rows, Target, within
from scale import print_scale

KEYS = [*cpu_rows.KEYS, *convert_rows.KEYS, *layout_rows.KEYS, *distributed_rows.KEYS, *shell_rows.KEYS]
KEYS += [*remote_rows.KEYS, *python_rows.KEYS, "scale", *gpu_rows.KEYS, "gpu_sweep"]
NOISE = 1.05  # how much slower than another build still counts as no slower
SIMULATED = "simulated"  # in place of each figure


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder with the bench_* programs and maploc")
    parser.add_argument("--folder", type=Path, required=True, help="for 9 GB of files, which are kept")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rows", nargs="+", choices=KEYS, help="default: all that this machine can run")
    parser.add_argument("--size", type=float, default=1, help="the share of the full files, from 0.03 on")
    parser.add_argument("--against", type=Path, metavar="BUILD_DIR", help="also run that build's libmaploc.so")
    parser.add_argument("--seconds", type=float, default=math.inf, help="run fewer rounds to end in this time")
    parser.add_argument("--simulated", action="store_true", help="the GPU is not real: peers use the CPU; no figures")
    parser.add_argument("--chart", type=Path, help="write the first row's chart to this SVG file")
    options = parser.parse_args()
    if options.against and not (options.against / "libmaploc.so.1").exists():
        parser.error(f"{options.against} has no libmaploc.so.1: build the target maploc there")
    return options


def find_gpu(programs: Path) -> str:
    listed = subprocess.run([programs / "maploc", "devices", "--json"], capture_output=True, check=True).stdout
    return next((each["name"] for each in json.loads(listed)["devices"] if each["device"] == "cuda:0"), "")


def installed(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return f"no {package}"


def hardware(gpu: str) -> str:
    make = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2**30
    return (
        f"{make[1] if make else platform.machine()}, {CPUS} CPUs, {memory:.0f} GiB, Linux {platform.release()}, "
        f"{gpu or 'no GPU'}, {installed('torch')}, {installed('safetensors')}"
    )


def make_cpu_rows(programs: Path, folder: Path, size: float, keys: list[str]) -> list[Row]:
    if not keys:
        return []
    if not (folder / "facts.json").exists():
        subprocess.run([sys.executable, Path(__file__).with_name("files.py"), folder, str(size)], check=True)
    maker = Rows(programs, folder, json.loads((folder / "facts.json").read_text()))
    rows = [row for key in keys if key in cpu_rows.KEYS for row in getattr(maker, key)()]
    return rows + [convert_rows.make_row(maker) for key in keys if key in convert_rows.KEYS]


def add_other_build(row: Row, environment: dict[str, str]) -> None:
    """The same program runs with the other library, so nothing else differs."""
    for ours in [each for each in row.contenders if Path(each.command[0]).name == "bench_maploc"]:
        other = replace(ours, label=f"{ours.label}, the other build", environment=environment, seconds=[])
        row.contenders.append(other)
        row.targets.append(within(ours, [other], NOISE))


def measure(row: Row, rounds: int, deadline: float, quiet: bool) -> None:
    """Each round starts with another contender, so that none always follows the same one."""
    print(f"running: {row.title}", file=sys.stderr)
    for turn in range(rounds):
        start, first = time.monotonic(), turn % len(row.contenders)
        for contender in row.contenders[first:] + row.contenders[:first]:
            contender.measure()
            result = contender.missing or ("ran" if quiet else f"{contender.seconds[-1] * 1000:.1f} ms")
            print(f"  {contender.label}: {result}", file=sys.stderr)
        if time.monotonic() + (time.monotonic() - start) > deadline:
            break


def verdict(target: Target, simulated: bool) -> tuple[str, str]:
    try:
        measured, holds = target.judge()
    except Unmeasured as why:
        return str(why), "not measured"
    return (SIMULATED, "not judged") if simulated else (measured, "yes" if holds else "**no**")


def print_targets(rows: list[Row], simulated: bool) -> None:
    print("| work | measured | target | holds |\n| --- | --- | --- | --- |")
    for row in rows:
        for position, target in enumerate(row.targets):
            measured, holds = verdict(target, simulated)
            print(f"| {'' if position else row.title} | {measured} | {target.wanted} | {holds} |")
    print()


def print_times(rows: list[Row], simulated: bool) -> None:
    print("| work | loader | runs | median, ms | fastest to slowest | peak, MiB |")
    print("| --- | --- | --: | --: | --: | --: |")
    for row in rows:
        for each in row.contenders:
            cells = [each.missing, "", ""]
            if not each.missing:
                spread = f"{min(each.seconds) * 1000:.1f} to {max(each.seconds) * 1000:.1f}"
                cells = [f"{each.median * 1000:.1f}", spread, f"{each.peak / MIB:.0f}" if each.peak >= 0 else ""]
                cells = [SIMULATED] * len(cells) if simulated else cells
            title = row.title if each is row.contenders[0] else ""
            print(f"| {title} | {each.label} | {len(each.seconds)} | {' | '.join(cells)} |")
    print(flush=True)


def print_sweep(maker: GpuRows, cold: bool, seconds: float, simulated: bool) -> bool:
    rates, failure = maker.sweep(cold, seconds)
    cells = {key: SIMULATED if simulated else f"{rate / 1e9:.1f}" for key, rate in rates.items()}
    columns = sorted(STAGING_MIB)
    print(f"GB/s with a workspace, {maker.cache(cold)}. An empty cell was not reached.\n")
    print("| threads |", " | ".join(f"{mib} MiB" if mib else "default staging" for mib in columns), "|")
    print("| --- |" + " --: |" * len(columns))
    for threads in sorted(THREADS):
        print(f"| {threads or 'default'} |", " | ".join(cells.get((threads, mib), "") for mib in columns), "|")
    print(f"\n**Failed:** {failure}\n" if failure else "", flush=True)
    return not failure


def main() -> int:
    options = arguments()
    deadline = time.monotonic() + options.seconds
    programs, size, simulated = options.programs.resolve(), options.size, options.simulated
    folder = options.folder if size == 1 else options.folder / f"size-{size:g}"
    folder.mkdir(parents=True, exist_ok=True)
    gpu = find_gpu(programs)
    keys = options.rows or [key for key in KEYS if gpu or not key.startswith("gpu")]
    other = {"LD_LIBRARY_PATH": str(options.against.resolve())} if options.against else None

    rows = make_cpu_rows(programs, folder, size, [key for key in keys if key in (*cpu_rows.KEYS, *convert_rows.KEYS)])
    rows += layout_rows.make_rows(programs, folder, size, keys)
    rows += distributed_rows.make_rows(programs, folder, size, keys)
    rows += shell_rows.make_rows(programs, folder, size, keys)
    rows += remote_rows.make_rows(programs, folder, size, keys)
    rows += python_rows.make_rows(programs, folder, size, keys)
    if any(key.startswith("gpu") for key in keys):
        if not gpu:
            raise SystemExit("The GPU rows need a GPU: `maploc devices` says why there is none.")
        on_gpu = GpuRows(programs, folder, size, "cpu" if simulated else "cuda")
        rows += [row for key in keys if key in gpu_rows.KEYS for row in getattr(on_gpu, key)()]
    for row in rows:
        if other:
            add_other_build(row, other)
        measure(row, options.rounds, deadline, simulated)

    print(f"{hardware(gpu)}\n", flush=True)
    passed = not any(each.failed for row in rows for each in row.contenders)
    if rows:
        print_targets(rows, simulated)
        print_times(rows, simulated)
    if "scale" in keys:
        print_scale(programs, options.folder, size, options.rounds, other)
        print()
    if "gpu_sweep" in keys:
        passed &= print_sweep(on_gpu, False, (deadline - time.monotonic()) / 2, simulated)
        passed &= print_sweep(on_gpu, True, deadline - time.monotonic(), simulated)
    if options.chart and rows and passed and not simulated:
        options.chart.write_text(chart(rows[0]))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
