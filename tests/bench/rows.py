"""The benchmark's rows for the CPU: who runs on which file, and the targets that their medians are held to."""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contenders import Contender, Unmeasured

MIB = 1 << 20
CPUS = len(os.sched_getaffinity(0))


@dataclass
class Target:
    wanted: str
    judge: Callable[[], tuple[str, bool]]  # what was measured, and whether it holds; or raises Unmeasured


@dataclass
class Row:
    title: str
    contenders: list[Contender]  # libmaploc first
    targets: list[Target]


def faster(ours: Contender, peers: list[Contender], factor: float, name: str = "") -> Target:
    def judge() -> tuple[str, bool]:
        best = min(peers, key=lambda peer: peer.median)
        ratio = best.median / ours.median
        return f"{ratio:.1f}x {name or best.label}", ratio >= factor

    return Target(f"at least {factor}x", judge)


def within(ours: Contender, others: list[Contender], factor: float, name: str = "") -> Target:
    def judge() -> tuple[str, bool]:
        best = min(others, key=lambda other: other.median)
        ratio = ours.median / best.median
        return f"{ratio:.2f}x the time of {name or best.label}", ratio <= factor

    return Target(f"at most {factor}x", judge)


def peak(ours: Contender, weights: int, allowed: float, wanted: str) -> Target:
    def judge() -> tuple[str, bool]:
        if ours.missing or ours.peak < 0:
            raise Unmeasured(ours.missing or "this system tells no peak")
        return f"peak {(ours.peak - weights) / MIB:+.1f} MiB", ours.peak <= weights + allowed

    return Target(wanted, judge)


class Entrants:
    """Makes contenders for the files of one folder."""

    def __init__(self, programs: Path, folder: Path, facts: dict) -> None:
        self.programs, self.folder, self.facts = programs, folder, facts
        self.shards = sorted(path.name for path in folder.glob("shard-*"))

    def contender(self, label: str, command: list, file: str, content: str = "", **options: Any) -> Contender:
        files = self.shards if file.endswith(".index.json") else [file]
        digest = self.facts[content or file.split(".")[0]]["digest"]
        return Contender(label, [*command, self.folder / file], [self.folder / f for f in files], digest, **options)

    def ours(self, file: str, mode: str = "load", label: str = "libmaploc", **options: Any) -> Contender:
        return self.contender(label, [self.programs / "bench_maploc", mode], file, **options)

    def peer(
        self, label: str, way: str, file: str, device: str = "cpu", huge_pages: bool = False, **options: Any
    ) -> Contender:
        if huge_pages:
            label, options["environment"] = f"{label}, huge pages", {"THP_MEM_ALLOC_ENABLE": "1"}
        command = [sys.executable, Path(__file__).with_name("peer.py"), way, device]
        return self.contender(label, command, file, **options)

    def floor(self, files: list[str], mode: str = "cached", threads: int = CPUS) -> Contender:
        paths = [self.folder / file for file in files]
        label = "the floor" if mode == "cached" else f"the direct floor, {threads} threads"
        digest = sum(self.facts["files"][file] for file in files) % 2**32
        command = [self.programs / "bench_floor", mode, threads, *paths]
        return Contender(label, command, paths, digest, cold=mode == "direct")

    def gigabytes(self, content: str) -> str:
        return f"{self.facts[content]['bytes'] / 1e9:.2g} GB"


class Rows(Entrants):
    def warm(self) -> Iterator[Row]:
        ours, floor = self.ours("large.pt"), self.floor(["large.pt"])
        ways = [("torch.load", "load", "large.pt"), ("torch.load(mmap) + clone", "map-clone", "large.pt")]
        ways += [("safetensors + clone", "safetensors-clone", "large.safetensors")]
        peers = [self.peer(*way, huge_pages=huge) for way in ways for huge in (False, True)]
        weights = self.facts["large"]["bytes"]
        targets = [faster(ours, peers[:1], 7), faster(ours, peers, 2, "the best peer"), within(ours, [floor], 1.15)]
        targets += [peak(ours, weights, weights * 0.02 + 32 * MIB, "the weights + 2% + 32 MiB")]
        yield Row(f"{self.gigabytes('large')} of bfloat16, cache warm", [ours, floor, *peers], targets)

    def formats(self) -> Iterator[Row]:
        kinds = {"safetensors": "large.safetensors", "a legacy file": "large.legacy", "shards": "large.index.json"}
        for kind, file in kinds.items():
            ours, floor = self.ours(file), self.floor(self.shards if kind == "shards" else [file])
            yield Row(f"the same as {kind}", [ours, floor], [within(ours, [floor], 1.15)])

    def cold(self) -> Iterator[Row]:
        ours, peer = self.ours("large.pt", cold=True), self.peer("torch.load", "load", "large.pt", cold=True)
        floors = [self.floor(["large.pt"], "direct", threads) for threads in sorted({CPUS, 8, 32})]
        targets = [faster(ours, [peer], 2), within(ours, floors, 1.2, "the best direct floor")]
        yield Row("the same, cache cold", [ours, *floors, peer], targets)

    def cast(self) -> Iterator[Row]:
        ours = self.ours("large.pt", "float32", content="float32", copies=3)
        peer = self.peer("torch.load + float()", "float32", "large.pt", content="float32", copies=3)
        yield Row("the same, cast to float32", [ours, peer], [faster(ours, [peer], 4)])

    def many(self) -> Iterator[Row]:
        ours, theirs = self.ours("many.pt"), self.ours("many.safetensors", label="libmaploc, from safetensors")
        load = self.peer("torch.load", "load", "many.pt")
        safe = self.peer("safetensors + clone", "safetensors-clone", "many.safetensors")
        targets = [faster(ours, [load], 15), faster(ours, [safe], 2)]
        targets += [faster(theirs, [safe], 2, "safetensors + clone on its own file")]
        yield Row(f"{self.facts['many']['bytes'] >> 10:,} tensors of 1 KiB", [ours, theirs, load, safe], targets)

    def resnet(self) -> Iterator[Row]:
        ours, peer = self.ours("resnet.pt"), self.peer("torch.load", "load", "resnet.pt")
        yield Row("ResNet-50, state dict", [ours, peer], [faster(ours, [peer], 2)])
        ours, peer = self.ours("resnet.script"), self.peer("torch.jit.load", "script", "resnet.script")
        yield Row("ResNet-50, TorchScript", [ours, peer], [faster(ours, [peer], 5)])

    def index(self) -> Iterator[Row]:
        for mode, title in (("list", "open and list"), ("map", "map")):
            ours, peer = self.ours("large.pt", mode), self.peer("torch.load(mmap)", "map", "large.pt")
            yield Row(f"{title} the {self.gigabytes('large')} file", [ours, peer], [faster(ours, [peer], 5)])

    def processes(self) -> Iterator[Row]:
        together = self.ours("large.pt", label="libmaploc, four at once", at_once=4)
        apart = self.ours("large.pt", label="libmaploc, four in a row", in_a_row=4)
        yield Row("four processes", [together, apart], [within(together, [apart], 1, "four in a row")])

    def scaling(self) -> Iterator[Row]:
        for what, large, small in (("tensors", "many.pt", "fewer.pt"), ("bytes", "large.pt", "tenth.pt")):
            ours, tenth = self.ours(large), self.ours(small, label="libmaploc, a tenth")
            yield Row(f"ten times the {what}", [ours, tenth], [within(ours, [tenth], 12, "a tenth")])


KEYS = ["warm", "formats", "cold", "cast", "many", "resnet", "index", "processes", "scaling"]
