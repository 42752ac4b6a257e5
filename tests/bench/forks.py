"""Starts Python scripts as forks of a process that has imported PyTorch, which saves seconds for each run.

That parent runs no PyTorch code, so a child has no thread pool, cached memory or GPU context from it.
As a program, `forks.py DESCRIPTOR` is the parent, which takes requests from that socket.
"""

import json
import mmap
import os
import runpy
import signal
import socket
import subprocess
import sys
import traceback
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NoReturn

from machine import POPULATE_READ, POPULATE_WRITE, address_of, populate

# These may be read while a process starts, so each choice of them has a parent of its own.
READ_AT_START = ("THP_MEM_ALLOC_ENABLE", "GLIBC_TUNABLES", "PYTHONPATH")
PAGEMAP = Path("/proc/self/pagemap")
LONGEST_REQUEST = 1 << 17


@cache
def is_possible() -> bool:
    with mmap.mmap(-1, mmap.PAGESIZE) as page:
        return os.access(PAGEMAP, os.R_OK) and populate(address_of(page), len(page), POPULATE_WRITE)


@cache
def parent_with(settings: tuple[tuple[str, str], ...]) -> socket.socket:
    """It ends when this process does."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, __file__, str(theirs.fileno())]
        subprocess.Popen(command, env=os.environ | dict(settings), pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL)
    return ours


class Fork:
    """As much of subprocess.Popen as a run needs. A parent has one child at a time."""

    def __init__(self, arguments: list[str], environment: dict[str, str]) -> None:
        self.parent = parent_with(tuple((name, environment[name]) for name in READ_AT_START if name in environment))
        (its_input, our_output), (our_input, its_output) = os.pipe(), os.pipe()
        self.stdin, self.stdout = open(our_output, "wb", buffering=0), open(our_input, "rb")
        socket.send_fds(self.parent, [json.dumps([arguments, environment]).encode()], [its_input, its_output])
        os.close(its_input)
        os.close(its_output)
        self.pid, self.returncode = int(self.parent.recv(32)), None

    def wait(self) -> int:
        if self.returncode is None:
            self.returncode = int(self.parent.recv(32))
        return self.returncode

    def kill(self) -> None:
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


def present_pages() -> list[tuple[int, int, int]]:
    """The runs of pages that this process can use without a fault, each with the advice that restores that.

    A child faults again on each page of code, and copies each page that it writes. It does both ahead of its
    clock, so that it is no slower than a process that did the import itself.
    """
    import numpy

    runs = []
    with PAGEMAP.open("rb") as pagemap:
        for line in Path("/proc/self/maps").read_text().splitlines():
            span, rights = line.split()[:2]
            if not rights.startswith("r"):
                continue
            start, end = (int(address, 16) // mmap.PAGESIZE for address in span.split("-"))
            entries = numpy.frombuffer(os.pread(pagemap.fileno(), 8 * (end - start), 8 * start), numpy.int64)
            edges = (numpy.flatnonzero(numpy.diff(entries < 0, prepend=False, append=False)) + start) * mmap.PAGESIZE
            advice = POPULATE_WRITE if "w" in rights else POPULATE_READ
            runs += [(first, last - first, advice) for first, last in edges.reshape(-1, 2).tolist()]
    return runs


def run_child(arguments: list[str], environment: dict[str, str]) -> NoReturn:
    try:
        os.environ.clear()
        os.environ.update(environment)
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")
        sys.stdout.flush()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def serve(requests: socket.socket) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the benchmark ends the child, and then this process
    import torch  # noqa: F401

    pages = present_pages()
    while True:
        request, descriptors, *_ = socket.recv_fds(requests, LONGEST_REQUEST, 2)
        if not request:
            os._exit(0)
        child = os.fork()
        for number, descriptor in enumerate(descriptors):
            if not child:
                os.dup2(descriptor, number)
            os.close(descriptor)
        if not child:
            for run in pages:
                populate(*run)
            run_child(*json.loads(request))
        requests.send(b"%d" % child)
        requests.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
