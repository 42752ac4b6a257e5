"""fuzz.py replay|run PROGRAMS [TARGET...]: replay the seeds and the findings, or look for more."""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from seeds import HERE, LARGEST_SEED, PROGRAMS, write_dictionary, write_seeds


def replay(target, options):
    with tempfile.TemporaryDirectory() as folder:
        write_seeds(target, Path(folder))
        inputs = [*Path(folder).iterdir(), *(HERE / "findings").glob(f"{target}-*")]
        done = subprocess.run(
            [options.programs / f"replay_{PROGRAMS[target]}", *inputs], capture_output=True, timeout=120
        )
    if done.returncode:
        print(done.stderr.decode(errors="replace")[-6000:])
    print(f"{target}: {len(inputs)} inputs {'FAILED' if done.returncode else 'replayed'}")
    return done.returncode == 0


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def run_for_cpu_seconds(command, seconds, output):
    """libFuzzer's own limit is by the clock, so targets that share a core would each get less."""
    with subprocess.Popen(command, stderr=output) as process:
        while process.poll() is None and cpu_seconds(process) < seconds:
            time.sleep(0.5)
        process.send_signal(signal.SIGUSR1)  # asks it to end after this input
    return process.returncode


def run(target, options):
    """A finding is written to findings/, where it is a regression test from then on."""
    corpus, log = options.work / target, options.work / f"{target}.log"
    write_seeds(target, corpus)
    (HERE / "findings").mkdir(exist_ok=True)
    flags = {"max_len": LARGEST_SEED, "timeout": 25, "malloc_limit_mb": 64}
    flags |= {
        "dict": options.work / "words",
        "artifact_prefix": HERE / "findings" / f"{target}-",
        "print_final_stats": 1,
        "entropic": 0,  # its bookkeeping takes a third of the time
    }
    command = [options.programs / f"fuzz_{PROGRAMS[target]}", corpus, *(f"-{k}={v}" for k, v in flags.items())]
    with log.open("wb") as output:
        status = run_for_cpu_seconds(command, options.seconds, output)
    tried = re.search(rb"number_of_executed_units: (\d+)", log.read_bytes())
    outcome = f"a finding, see {log}" if status else f"no finding in {options.seconds} s of CPU time"
    print(f"{target}: {int(tried[1]) if tried else 0:,} inputs, {outcome}", flush=True)
    return status == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["replay", "run"])
    parser.add_argument("programs", type=Path)
    parser.add_argument("targets", nargs="*", metavar="|".join(PROGRAMS))
    parser.add_argument("--work", type=Path, help="for the growing corpus and the logs")
    parser.add_argument("--seconds", type=int, default=600, help="of CPU time, for each target")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_intermixed_args()
    if options.action == "run":
        options.work.mkdir(parents=True, exist_ok=True)
        write_dictionary(options.work / "words")
    action = run if options.action == "run" else replay
    with ThreadPoolExecutor(options.jobs) as pool:
        return 0 if all(list(pool.map(lambda target: action(target, options), options.targets or PROGRAMS))) else 1


if __name__ == "__main__":
    sys.exit(main())
