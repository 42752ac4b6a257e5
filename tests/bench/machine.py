"""Puts the page cache and the free memory in the same state before each run, and describes the machine."""

import ctypes
import mmap
import os
import platform
import re
import subprocess
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

MIB = 1 << 20
CPUS = len(os.sched_getaffinity(0))
POPULATE_READ, POPULATE_WRITE = 22, 23  # for madvise, from Linux 5.14 on
PACKAGES = ["torch", "safetensors", "fastsafetensors", "runai-model-streamer", "flashpack"]

libc = ctypes.CDLL(None)
warmed: set[Path] = set()


def address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def populate(address: int, nbytes: int, advice: int) -> bool:
    return libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(nbytes), advice) == 0


def touch(address: int, nbytes: int) -> None:
    if not populate(address, nbytes, POPULATE_WRITE):
        ctypes.memset(address, 0, nbytes)


@contextmanager
def touched_memory(nbytes: int) -> Iterator[None]:
    """Holds somewhat more memory than this, and frees it at the end, for a run that starts right then.

    A virtual machine may hand idle memory back to its host, and getting it again can cost ten times the load.
    """
    step = 32 * MIB
    nbytes += min(nbytes + 64 * MIB, 512 * MIB)
    with mmap.mmap(-1, -(-nbytes // step) * step, flags=mmap.MAP_PRIVATE) as memory:
        with suppress(OSError):  # a kernel without huge pages
            memory.madvise(mmap.MADV_HUGEPAGE)
        start = address_of(memory)
        with ThreadPoolExecutor(CPUS) as pool:
            list(pool.map(lambda address: touch(address, step), range(start, start + len(memory), step)))
        yield


def cached_share(path: Path) -> float | None:
    """None where the system does not tell it."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as memory:
        pages = ctypes.create_string_buffer(-(-len(memory) // mmap.PAGESIZE))
        failed = libc.mincore(ctypes.c_void_p(address_of(memory)), ctypes.c_size_t(len(memory)), pages)
    return None if failed else pages.raw.count(1) / len(pages)


def make_cold(path: Path) -> None:
    warmed.discard(path)
    with path.open("rb") as file:
        os.fsync(file.fileno())  # a page that is not yet on the disk stays in the cache
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def make_warm(path: Path) -> None:
    """Every file gets there by the same reads, since what wrote it chose the size of its pages in the cache."""
    if path not in warmed:
        make_cold(path)
    elif cached_share(path) == 1:
        return
    chunk = bytearray(MIB)
    with path.open("rb", buffering=0) as file:
        while file.readinto(chunk):
            pass
    warmed.add(path)


def set_cache(paths: Iterable[Path], cold: bool) -> None:
    for path in paths:
        (make_cold if cold else make_warm)(path)


def keep_warm_only(paths: Iterable[Path]) -> None:
    """All files together are larger than the memory, and a full cache makes new pages cost more."""
    set_cache([path for path in warmed - set(paths) if path.exists()], cold=True)


def can_be_cold(path: Path) -> bool:
    """Whether the file leaves the page cache when told to. On tmpfs and in some sandboxes it does not."""
    make_cold(path)
    share = cached_share(path)
    return share is not None and share < 0.1


def output_of(*command: str | Path) -> str:
    """Empty if the command is missing or fails."""
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True).strip()
    return ""


def found_in(path: str, pattern: str) -> str:
    with suppress(OSError):
        if found := re.search(pattern, Path(path).read_text()):
            return found[1]
    return ""


def describe_hardware(folder: Path, gpu: str) -> str:
    make = found_in("/proc/cpuinfo", r"model name\s*: (.*)") or platform.machine()
    flags = found_in("/proc/cpuinfo", r"(?:flags|Features)\s*: (.*)").split()
    names = {"avx2": "AVX2", "avx512f": "AVX-512", "vpclmulqdq": "VPCLMULQDQ", "sve": "SVE"}
    features = ", ".join(name for flag, name in names.items() if flag in flags)
    huge_pages = found_in("/sys/kernel/mm/transparent_hugepage/enabled", r"\[(.*)\]")
    parts = [
        "A virtual machine" if "hypervisor" in flags else "A machine",
        f"{CPUS} CPUs ({make}{features and f': {features}'})",
        f"{os.sysconf('SC_PHYS_PAGES') * mmap.PAGESIZE / 2**30:.0f} GiB of memory",
        gpu or "no GPU",
        f"Linux {platform.release().split('-')[0]}",
        output_of("findmnt", "--noheadings", "--first-only", "--output", "FSTYPE", "--target", folder),
        huge_pages and f"huge pages on `{huge_pages}`",
    ]
    return f"{parts[0]} with {', '.join(filter(None, parts[1:]))}"


def describe_software(programs: Path) -> str:
    commit = output_of("git", "-C", Path(__file__).parent, "describe", "--always", "--dirty", "--exclude=*")
    parts = [f"lib{output_of(programs / 'maploc', '--version')}{commit and f' (commit {commit})'}"]
    isal = [] if platform.machine() == "x86_64" else [("libisal", "ISA-L")]  # which x86-64 does not use
    for module, name in [("libzip", "libzip"), *isal]:
        if version := output_of("pkg-config", "--modversion", module):
            parts.append(f"{name} {version}")
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            parts.append(f"{package} {metadata.version(package)}")
    return ", ".join(parts)
