"""Runs one contender in new processes, and checks the bytes that it got. measure.h has what such a process says."""

import json
import os
import statistics
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from forks import Fork
from machine import set_cache, touched_memory

# How often a contender runs.
MOST_RUNS = 31  # where a ratio may be close to its limit
RUNS = 15
DISK_RUNS = 7  # where each run reads or writes the whole file on the disk, or is several loads
FEW_RUNS = 5  # where a run takes seconds
FEWEST_RUNS = 3  # and its ratio is far from any limit
PATIENCE = 120  # seconds for one run


class Unmeasured(Exception):
    """Says why a figure is missing."""


@dataclass
class Contender:
    label: str
    command: list
    files: list[Path]
    digest: int
    environment: dict[str, str] = field(default_factory=dict)
    runs: int = RUNS
    cold: bool = False  # at the start of a run: its later processes find the cache as the earlier ones left it
    copies: float = 1  # of its files that it holds at its peak, at most
    at_once: int = 1
    in_a_row: int = 1
    forked: bool = False  # a Python script that may start as a fork
    missing: str = ""  # why it does not run, or no longer
    failed: bool = field(default=False, init=False)
    seconds: list[float] = field(default_factory=list, init=False)
    disk_bytes: list[int] = field(default_factory=list, init=False)
    peak: int = field(default=-1, init=False)  # stays so where the system does not tell it

    @property
    def median(self) -> float:
        if self.missing:
            raise Unmeasured(self.missing)
        return statistics.median(self.seconds)

    def measure(self) -> None:
        """A failure ends only this contender, so that the others still give their figures."""
        try:
            set_cache(self.files, self.cold)
            self.run()
        except Unmeasured as failure:
            self.missing, self.failed = f"{self.label} {failure}", True

    def run(self) -> None:
        groups = [self.run_together() for _ in range(self.in_a_row)]
        results = [result for group in groups for result in group]
        if any(result["digest"] != self.digest for result in results):
            raise Unmeasured("got other bytes than were saved")
        self.seconds.append(sum(max(r["end"] for r in group) - min(r["start"] for r in group) for group in groups))
        self.peak = max(self.peak, *(result["peak"] for result in results))
        if all(result["disk"] >= 0 for result in results):
            self.disk_bytes.append(sum(result["disk"] for result in results))

    def run_together(self) -> list[dict]:
        nbytes = sum(path.stat().st_size for path in self.files) * (self.at_once * self.copies + self.cold)
        with ExitStack() as stack:
            with touched_memory(round(nbytes)):
                processes = [stack.enter_context(self.started()) for _ in range(self.at_once)]
                for process in processes:
                    process.stdout.readline()
                if not self.cold:  # in case that pushed a part out
                    set_cache(self.files, cold=False)
            for process in processes:
                with suppress(BrokenPipeError):  # its exit status tells
                    os.write(process.stdin.fileno(), b"\n")
            for process in processes:
                process.stdout.readline()
            for process in processes:
                process.stdin.close()
            outputs = [process.stdout.read() for process in processes]
            if status := max((process.wait() for process in processes), key=abs):
                raise Unmeasured(f"failed with status {status}")
        return [json.loads(output) for output in outputs]

    @contextmanager
    def started(self) -> Iterator[subprocess.Popen | Fork]:
        command, environment = list(map(str, self.command)), os.environ | self.environment
        if self.forked:
            process = Fork(command[1:], environment)
        else:
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        timer = threading.Timer(PATIENCE, process.kill)
        timer.start()
        with process.stdin, process.stdout:
            try:
                yield process
            finally:
                timer.cancel()
                process.kill()
                process.wait()

    def record(self) -> dict:
        return {name: getattr(self, name) for name in ("label", "seconds", "disk_bytes", "peak", "missing", "failed")}


def output_of_run(command: list) -> bytes:
    """For a contender whose program measures itself."""
    try:
        return subprocess.check_output(list(map(str, command)), timeout=PATIENCE)
    except subprocess.CalledProcessError as error:
        raise Unmeasured(f"failed with status {error.returncode}") from None
    except subprocess.TimeoutExpired:
        raise Unmeasured(f"was stopped after {PATIENCE} s") from None
