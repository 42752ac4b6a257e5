"""Runs libmaploc, its peers and the floor in turn, saves their times, and prints them as Markdown tables."""

import argparse
import json
import math
import os
import signal
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path

import background_rows
import convert_rows
import distributed_rows
import forks
import gpu_rows
import layout_rows
import load_rows
import machine
import python_rows
import remote_rows
import scale_rows
import shell_rows
from report import Report
from rows import Row, within

# In the order in which they run. Servers last until the end, so their rows come late.
MODULES = [load_rows, python_rows, convert_rows, shell_rows, layout_rows, distributed_rows, scale_rows]
MODULES += [background_rows, remote_rows, gpu_rows]
MODULE_OF = {key: module for module in MODULES for key in module.KEYS}
SWEEP = "gpu_sweep"
NOISE = 1.05  # how much slower than another build still counts as no slower

# About how many seconds a key's rows take on two cores, by which --seconds is shared out.
USUAL_SECONDS = 45
SECONDS = {"warm": 190, "cold": 130, "s3": 130, "many": 100}
SECONDS |= dict.fromkeys(["formats", "ranks", "python", "convert", "diff", "scale", "background"], 70)
SECONDS |= dict.fromkeys(["index", "scaling", "resnet", "stats", "distributed_open"], 25)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("programs", type=Path, help="the folder with the bench_* programs and maploc")
    add("--folder", type=Path, required=True, help="for the files, which are made once and kept")
    add("--rows", nargs="+", choices=[*MODULE_OF, SWEEP], metavar="ROW", help="of: %(choices)s")
    add("--size", type=float, default=1, help="the share of the full files, from 0.03 on")
    add("--rounds", type=int, default=sys.maxsize, help="run no contender more often than this")
    add("--seconds", type=float, default=math.inf, help="run fewer rounds where needed to end in about this time")
    add("--results", type=Path, help="the JSON file for the times; rows that it has already do not run again")
    add("--page", type=Path, help="write the tables into this page, and the chart beside it")
    add("--against", type=Path, metavar="BUILD_DIR", help="also run that build's libmaploc.so")
    add("--no-fork", action="store_true", help="let each run of a peer import PyTorch itself")
    add("--simulated", action="store_true", help="the GPU is not real: peers use the CPU; no figures")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--prepare", action="store_true", help="only make the files")
    only("--report", action="store_true", help="only print, or write the page, from --results")
    options = parser.parse_args()
    if options.against and not (options.against / "libmaploc.so.1").exists():
        parser.error(f"{options.against} has no libmaploc.so.1: build the target maploc there")
    if options.report and not (options.results and options.results.exists()):
        parser.error("--report needs --results with the file of an earlier run")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    options.programs = options.programs.resolve()
    options.folder = (options.folder if options.size == 1 else options.folder / f"size-{options.size:g}").resolve()
    options.results = options.results or options.folder / f"results-{time.strftime('%F-%H%M%S')}-{os.getpid()}.json"
    return options


def find_gpu(programs: Path) -> str:
    devices = json.loads(machine.output_of(programs / "maploc", "devices", "--json"))["devices"]
    return next((each["name"] for each in devices if each["device"] == "cuda:0"), "")


def add_other_build(row: Row, build: Path) -> None:
    """The same program runs with the other library, so nothing else differs."""
    environment = {"LD_LIBRARY_PATH": str(build.resolve())}
    for ours in [each for each in row.contenders if str(each.command[0]).endswith("bench_maploc")]:
        other = replace(ours, label=f"{ours.label}, the other build", environment=environment)
        row.contenders.append(other)
        row.targets.append(within(ours, [other], NOISE))


def make_rows(key: str, options: argparse.Namespace) -> list[Row]:
    module = MODULE_OF[key]
    more = [options.simulated] if module is gpu_rows else []
    rows = list(module.make_rows(options.programs, options.folder, options.size, [key], *more))
    for row in rows:
        if options.against:
            add_other_build(row, options.against)
        for contender in row.contenders:
            contender.runs = min(contender.runs, options.rounds)
            contender.forked &= forks.is_possible() and not options.no_fork
    return rows


def measure(row: Row, seconds: float, quiet: bool) -> None:
    """All contenders' runs are spread over the same time, and each round starts with another contender."""
    print(f"running: {row.title}", file=sys.stderr)
    machine.keep_warm_only(path for contender in row.contenders for path in contender.files)
    start, rounds = time.monotonic(), max(contender.runs for contender in row.contenders)
    for turn in range(rounds):
        first = turn % len(row.contenders)
        for contender in row.contenders[first:] + row.contenders[:first]:
            if turn * contender.runs % rounds < contender.runs and not contender.missing:
                contender.measure()
        if (time.monotonic() - start) * (turn + 2) / (turn + 1) > seconds:
            break
    for contender in row.contenders:
        times = "ran" if quiet else " ".join(f"{each * 1000:.1f}" for each in contender.seconds) or "ran"
        print(f"  {contender.label}: {contender.missing or times}", file=sys.stderr)


def run_key(key: str, options: argparse.Namespace, seconds: float) -> dict:
    """Whatever goes wrong ends only the rows of this key."""
    start, records, failure = time.monotonic(), [], ""
    try:
        rows = make_rows(key, options)
        for position, row in enumerate(rows):
            measure(row, (start + seconds - time.monotonic()) / (len(rows) - position), options.simulated)
            records.append(row.record())
    except Exception as error:
        traceback.print_exc()
        failure = " ".join(f"{type(error).__name__}: {error}".replace("|", "/").split())
    return {"rows": records, "failure": failure, "took": round(time.monotonic() - start)}


def has_passed(saved: dict | None) -> bool:
    if not saved or saved["failure"]:
        return False
    return not any(each["failed"] for row in saved["rows"] for each in row["contenders"])


def run_keys(keys: list[str], options: argparse.Namespace, results: dict, gpu: str, deadline: float) -> None:
    left = [key for key in keys if not has_passed(results["keys"].get(key))]
    if left or not results["runs"]:
        hardware = machine.describe_hardware(options.folder, gpu)
        software = machine.describe_software(options.programs)
        results["runs"].append({"hardware": hardware, "software": software, "date": time.strftime("%F")})
    for position, key in enumerate(left):
        weights = [SECONDS.get(each, USUAL_SECONDS) for each in left[position:]]
        results["keys"][key] = run_key(key, options, (deadline - time.monotonic()) * weights[0] / sum(weights))
        unfinished = options.results.with_suffix(".unfinished")
        unfinished.write_text(json.dumps(results, indent=1))
        unfinished.replace(options.results)
        print(f"{key} took {results['keys'][key]['took']} s, and is saved in {options.results}", file=sys.stderr)


def read_results(options: argparse.Namespace) -> dict:
    if not options.results.exists():
        return {"size": options.size, "simulated": options.simulated, "runs": [], "keys": {}}
    results = json.loads(options.results.read_text())
    if not options.report and (results["size"], results["simulated"]) != (options.size, options.simulated):
        raise SystemExit(f"{options.results} is of a run with another --size or --simulated: name a new file.")
    return results


def main() -> int:
    options = arguments()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the servers stop too
    deadline = time.monotonic() + options.seconds
    options.folder.mkdir(parents=True, exist_ok=True)
    gpu = find_gpu(options.programs)
    keys = options.rows or [key for key in [*MODULE_OF, SWEEP] if gpu or not key.startswith("gpu")]
    if not gpu and not options.report and any(key.startswith("gpu") for key in keys):
        raise SystemExit("The GPU rows need a GPU: `maploc devices` says why there is none.")
    sweeps, keys = SWEEP in keys and not options.report, [key for key in keys if key != SWEEP]
    if options.prepare:
        for key in keys:
            make_rows(key, options)
        return 0

    results = read_results(options)
    if not options.report:
        run_keys(keys, options, results, gpu, deadline)
    report = Report(results, keys)
    print(report.text(), end="", flush=True)
    if options.page:
        report.write_page(options.page)
    passed = all(has_passed(results["keys"].get(key)) for key in keys)
    if sweeps:
        passed &= gpu_rows.print_sweeps(options.programs, options.folder, options.size, deadline, options.simulated)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
