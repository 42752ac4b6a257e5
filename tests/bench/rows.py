"""What all rows are made of: contenders for a folder's files, and the targets that their medians are held to.

Each NAME_rows.py has KEYS, the names that select its rows, and make_rows, which gives the rows of some keys.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from contenders import FEW_RUNS, Contender, Unmeasured
from machine import CPUS, MIB

HERE = Path(__file__).parent
OFFLINE = {"HF_HUB_OFFLINE": "1", "AWS_EC2_METADATA_DISABLED": "true"}
HUGE_PAGES = {"THP_MEM_ALLOC_ENABLE": "1", "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}  # PyTorch's, and malloc's

Verdict = tuple[str, bool | None]  # what was measured, and whether it holds; None for no target, or a dropped one
Maker = TypeVar("Maker", bound="Entrants")


@dataclass
class Target:
    wanted: str
    judge: Callable[[], Verdict]  # or raises Unmeasured

    def record(self) -> dict:
        try:
            measured, holds = self.judge()
        except Unmeasured as why:
            return {"wanted": self.wanted, "measured": str(why), "verdict": "not measured"}
        verdict = {True: "yes", False: "no", None: self.wanted and "dropped"}[holds]
        return {"wanted": self.wanted, "measured": measured, "verdict": verdict}


@dataclass
class Headline:
    """A line of the first table."""

    title: str
    ours: Contender
    floors: list[Contender]
    peers: list[Contender]  # torch.load first

    def record(self) -> dict:
        labels: dict[str, str] = {"title": self.title}
        parts = {"ours": [self.ours], "floor": self.floors, "peer": self.peers, "torch": self.peers[:1]}
        for part, contenders in parts.items():
            with suppress(Unmeasured):
                labels[part] = fastest(contenders).label
        return labels


@dataclass
class Row:
    title: str
    contenders: list[Contender]  # libmaploc first
    targets: list[Target]
    headlines: list[Headline] = field(default_factory=list)

    def record(self) -> dict:
        parts = ("contenders", "targets", "headlines")
        return {"title": self.title} | {part: [each.record() for each in getattr(self, part)] for part in parts}


def fastest(contenders: list[Contender]) -> Contender:
    """Of those that ran."""
    return min([each for each in contenders if not each.missing] or contenders, key=lambda each: each.median)


def faster(ours: Contender, peers: list[Contender], factor: float | None, name: str = "") -> Target:
    def judge() -> Verdict:
        best = fastest(peers)
        ratio = best.median / ours.median
        called = name or (f"the best peer ({best.label})" if len(peers) > 1 else best.label)
        return f"{ratio:.{1 if ratio >= 2 else 2}f}x as fast as {called}", factor and ratio >= factor

    return Target(f"at least {factor}x" if factor else "", judge)


def within(ours: Contender, others: list[Contender], factor: float | None, name: str = "") -> Target:
    def judge() -> Verdict:
        best = fastest(others)
        ratio = ours.median / best.median
        return f"{ratio:.2f}x the time of {name or best.label}", factor and ratio <= factor

    return Target(f"at most {factor}x" if factor else "", judge)


def titled(title: str, target: Target) -> Target:
    """For a target of another contender than the row's first."""

    def judge() -> Verdict:
        measured, holds = target.judge()
        return f"{title}: {measured}", holds

    return Target(target.wanted, judge)


def peak(ours: Contender, weights: int, allowed: float, wanted: str) -> Target:
    def judge() -> Verdict:
        if ours.missing or ours.peak < 0:
            raise Unmeasured(ours.missing or "this system tells no peak")
        measured = f"the tensors {(ours.peak - weights) / MIB:+.1f}" if weights else f"{ours.peak / MIB:.0f}"
        return f"a peak of {measured} MiB", ours.peak <= weights + allowed

    return Target(wanted, judge)


def peak_near(ours: Contender, weights: int, mib: int) -> Target:
    return peak(ours, weights, weights * 0.02 + mib * MIB, f"at most +2% +{mib} MiB")


def not_installed(*modules: str) -> str:
    return next((f"{module} is not installed" for module in modules if not find_spec(module)), "")


class Entrants:
    """Makes contenders for the files of one folder. `facts` has the digest and the bytes of what they hold."""

    def __init__(self, programs: Path, folder: Path, facts: dict) -> None:
        self.programs, self.folder, self.facts = programs, folder, facts

    @classmethod
    def with_files(cls: type[Maker], programs: Path, folder: Path, size: float, group: str = "load") -> Maker:
        """GROUP_files.py writes them, once, and GROUP.json last."""
        facts = folder / f"{group}.json"
        if not facts.exists():
            print(f"making the files of {group}_files.py", file=sys.stderr)
            command = [sys.executable, HERE / f"{group}_files.py", folder, str(size)]
            subprocess.run(command, check=True, env=os.environ | OFFLINE)
        return cls(programs, folder, json.loads(facts.read_text()))

    def paths(self, file: str) -> list[Path]:
        path = self.folder / file
        if file.endswith(".index.json"):
            return sorted(self.folder.glob("shard-*"))
        return sorted(path.iterdir()) if path.is_dir() else [path]

    def contender(self, label: str, command: list, file: str, content: str = "", **options: Any) -> Contender:
        digest = self.facts[content or file.split(".")[0]]["digest"]
        return Contender(label, [*command, self.folder / file], self.paths(file), digest, **options)

    def ours(self, file: str, way: str = "load", label: str = "libmaploc", **options: Any) -> Contender:
        return self.contender(label, [self.programs / "bench_maploc", way], file, **options)

    def script(self, label: str, words: list, file: str, huge_pages: bool = False, **options: Any) -> Contender:
        """`words` starts with the name of a Python script in this folder."""
        options["environment"] = OFFLINE | (HUGE_PAGES if huge_pages else {}) | options.get("environment", {})
        command = [sys.executable, HERE / words[0], *words[1:]]
        return self.contender(label, command, file, **{"runs": FEW_RUNS, "forked": True} | options)

    def peer(self, label: str, way: str, file: str, device: str = "cpu", **options: Any) -> Contender:
        return self.script(label, ["peer.py", way, device], file, **options)

    def floor(self, file: str, way: str = "cached", threads: int = CPUS, **options: Any) -> Contender:
        label = {"cached": "the floor", "crc": "the floor with a CRC", "direct": f"the floor, {threads} threads"}[way]
        paths = self.paths(file)
        digest = sum(self.facts["files"][path.name] for path in paths) % 2**32
        command = [self.programs / "bench_floor", way, threads, *paths]
        return Contender(label, command, paths, digest, cold=way == "direct", **options)

    def gigabytes(self, content: str) -> str:
        return f"{self.facts[content]['bytes'] / 1e9:.2g} GB"

    def rows(self, keys: list[str]) -> list[Row]:
        """Each key is a method that yields its rows."""
        return [row for key in keys for row in getattr(self, key)()]
