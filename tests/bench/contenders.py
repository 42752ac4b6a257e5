"""Runs one contender in fresh processes, and checks the bytes that it got."""

import ctypes
import json
import mmap
import os
import statistics
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path


class Unmeasured(Exception):
    """Says why a figure is missing."""


@dataclass
class Contender:
    label: str
    command: list
    files: list
    digest: int
    environment: dict = field(default_factory=dict)
    cold: bool = False
    copies: int = 1  # of its files that it holds at its peak, at most
    at_once: int = 1
    in_a_row: int = 1
    seconds: list = field(default_factory=list)
    peak: int = -1  # where the system does not tell it
    missing: str = ""  # why it does not run, or no longer
    failed: bool = False

    @property
    def median(self) -> float:
        if self.missing:
            raise Unmeasured(self.missing)
        return statistics.median(self.seconds)

    def measure(self) -> None:
        """A failure ends only this contender, so that the others still give their figures."""
        if self.missing:
            return
        try:
            self.seconds.append(sum(self.run_together() for _ in range(self.in_a_row)))
        except Unmeasured as failure:
            self.missing, self.failed = str(failure), True

    def run_together(self) -> float:
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | self.environment}
        processes = [subprocess.Popen(list(map(str, self.command)), **options) for _ in range(self.at_once)]
        for process in processes:
            process.stdout.readline()
        for path in self.files:
            set_cache(path, self.cold)
        touch_free_memory(sum(path.stat().st_size for path in self.files) * (self.at_once * self.copies + self.cold))
        for path in self.files:  # again, in case that pushed some of it out
            set_cache(path, self.cold)
        for process in processes:
            with suppress(BrokenPipeError):  # its exit status tells
                os.write(process.stdin.fileno(), b"\n")
        for process in processes:
            process.stdout.readline()
        outputs = [process.communicate()[0] for process in processes]
        if any(process.returncode for process in processes):
            raise Unmeasured(f"{self.label} failed")
        results = [json.loads(output) for output in outputs]
        if any(result["digest"] != self.digest for result in results):
            raise Unmeasured(f"{self.label} got other bytes than were saved")
        self.peak = max(self.peak, *(result["peak"] for result in results))
        return max(result["end"] for result in results) - min(result["start"] for result in results)


def touch_free_memory(nbytes: int) -> None:
    """A virtual machine may hand idle memory back to its host, and getting it again can cost ten times the load."""
    with mmap.mmap(-1, nbytes + min(nbytes + (64 << 20), 512 << 20), flags=mmap.MAP_PRIVATE) as memory:
        with suppress(OSError):  # a kernel without huge pages
            memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(len(range(0, len(memory), mmap.PAGESIZE)))


def can_be_cold(path: Path) -> bool:
    """Whether the file leaves the page cache when told to. On tmpfs and in some sandboxes it does not."""
    set_cache(path, cold=True)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as memory:
        pages = ctypes.create_string_buffer(-(-len(memory) // mmap.PAGESIZE))
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(memory)))
        failed = ctypes.CDLL(None).mincore(address, ctypes.c_size_t(len(memory)), pages)
    return not failed and sum(page & 1 for page in pages.raw) < len(pages) / 10


def set_cache(path: Path, cold: bool) -> None:
    with Path(path).open("rb", buffering=0) as file:
        if cold:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        else:
            chunk = bytearray(1 << 20)
            while file.readinto(chunk):
                pass
