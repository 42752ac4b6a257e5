"""The rows for plain loads to the CPU."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from contenders import DISK_RUNS, FEW_RUNS, FEWEST_RUNS, MOST_RUNS, RUNS, Contender
from machine import CPUS, MIB
from rows import Entrants, Headline, Row, Target, Verdict, faster, fastest, not_installed, peak_near, titled, within

KEYS = ["warm", "formats", "cast", "index", "processes", "scaling", "many", "resnet", "cold", "ranks", "restart"]
NEAR_FLOOR, NEAR_FLOOR_WITH_CRC = 1.15, 1.05


class Peer(NamedTuple):
    """At its best setting: huge pages, and the fastest of the variables that were tried."""

    module: str
    way: str  # in peer.py
    suffix: str  # of its files
    warm: dict[str, str] = {}
    cold: dict[str, str] | None = None  # if it can read directly
    runs: int = RUNS


STREAMER_WARM = {"RUNAI_STREAMER_FS_STRATEGY": "sync_buffered", "RUNAI_STREAMER_CONCURRENCY": str(CPUS)}
FLASHPACK = {"FLASHPACK_CPU_PARALLEL_READ": "1"}  # or it only maps the file
FLASHPACK_COLD = FLASHPACK | {"FLASHPACK_NO_THREAD_CLAMP": "1", "FLASHPACK_READ_CHUNK_BYTES": str(8 * MIB)}
PEERS = {
    "torch.load, huge pages": Peer("torch", "load", "pt", runs=FEW_RUNS),
    "torch.load, mapped and cloned": Peer("torch", "map-clone", "pt", runs=FEW_RUNS),
    "safetensors, mapped and cloned": Peer("safetensors", "safetensors-clone", "safetensors"),
    "safetensors, pread": Peer("safetensors", "safetensors-pread", "safetensors", runs=FEW_RUNS),
    "fastsafetensors": Peer("fastsafetensors", "fastsafetensors", "safetensors", {"FASTSAFETENSORS_ODIRECT": "0"}, {}),
    "Run:ai's streamer": Peer("runai_model_streamer", "streamer", "safetensors", STREAMER_WARM, {}),
    "flashpack": Peer("flashpack", "flashpack", "flashpack", FLASHPACK | {"FLASHPACK_DIRECT_IO": "0"}, FLASHPACK_COLD),
}


def near_floor(ours: Contender, floor: Contender, with_crc: Contender) -> Target:
    """For a file with CRCs. No load can be near the floor where the CRC alone costs more than that allows."""

    def judge() -> Verdict:
        cost = with_crc.median / floor.median
        measured, holds = within(ours, [floor], NEAR_FLOOR).judge()
        if cost <= NEAR_FLOOR:
            return f"{measured}, which with a CRC takes {cost:.2f}x", holds
        against_crc, holds = within(ours, [with_crc], NEAR_FLOOR_WITH_CRC).judge()
        return f"{measured}; the CRC alone makes that {cost:.2f}x, so: {against_crc}", holds

    return Target(f"at most {NEAR_FLOOR}x, or {NEAR_FLOOR_WITH_CRC}x the floor with a CRC", judge)


def faster_if_floor_is(ours: Contender, floor: Contender, peers: list[Contender], factor: float) -> Target:
    def judge() -> Verdict:
        measured, holds = faster(ours, peers, factor).judge()
        ceiling = fastest(peers).median / floor.median
        if ceiling >= factor:
            return measured, holds
        return f"{measured}; the floor itself reaches only {ceiling:.2f}x", None

    return Target(f"at least {factor}x", judge)


def time_and_reads(contender: Contender) -> Target:
    def judge() -> Verdict:
        measured = f"{contender.label}: {contender.median:.2f} s"
        if contender.disk_bytes:
            measured += f", {statistics.median(contender.disk_bytes) / 1e9:.1f} GB from the disk"
        return measured, None

    return Target("", judge)


class LoadRows(Entrants):
    def tuned(self, label: str, content: str, cold: bool = False, **options: Any) -> Contender:
        peer = PEERS[label]
        options |= {"environment": peer.cold if cold else peer.warm, "missing": not_installed(peer.module)}
        return self.peer(label, peer.way, f"{content}.{peer.suffix}", huge_pages=True, cold=cold, **options)

    def large(self, how: str) -> str:
        return f"{self.gigabytes('large')} {how}"

    def warm(self) -> Iterator[Row]:
        ours = self.ours("large.pt", runs=MOST_RUNS)
        unverified = self.ours("large.safetensors", label="libmaploc, safetensors", runs=MOST_RUNS)
        floor, with_crc = (self.floor("large.pt", way, runs=MOST_RUNS) for way in ("cached", "crc"))
        peers = [self.peer("torch.load", "load", "large.pt")]
        peers += [self.tuned(label, "large", runs=peer.runs) for label, peer in PEERS.items()]
        targets = [
            near_floor(ours, floor, with_crc),
            titled("from safetensors", within(unverified, [floor], NEAR_FLOOR)),
            faster_if_floor_is(ours, floor, peers, 2),
            faster_if_floor_is(ours, floor, peers[:1], 7),
            peak_near(ours, self.facts["large"]["bytes"], 32),
        ]
        headlines = [Headline(self.large("from zip, warm"), ours, [floor], peers)]
        headlines += [Headline(self.large("from safetensors, warm"), unverified, [floor], peers)]
        yield Row(self.large("of bfloat16, warm"), [ours, unverified, floor, with_crc, *peers], targets, headlines)

    def formats(self) -> Iterator[Row]:
        ours, floor = self.ours("large.legacy"), self.floor("large.legacy")
        yield Row(self.large("from a legacy file"), [ours, floor], [within(ours, [floor], NEAR_FLOOR)])
        ours = self.ours("large.index.json", runs=MOST_RUNS)
        floors = [self.floor("large.index.json", way, runs=MOST_RUNS) for way in ("cached", "crc")]
        yield Row(self.large("from four shards"), [ours, *floors], [near_floor(ours, *floors)])

    def cast(self) -> Iterator[Row]:
        ours = self.ours("large.pt", "float32", content="float32", copies=2)
        options = {"content": "float32", "copies": 3, "runs": FEWEST_RUNS}
        peer = self.peer("torch.load and float()", "float32", "large.pt", **options)
        tuned = self.peer("PyTorch, mapped, huge pages", "map-float32", "large.pt", huge_pages=True, **options)
        targets = [faster(ours, [peer], 4), faster(ours, [tuned], None)]
        yield Row(self.large("cast to float32"), [ours, peer, tuned], targets)

    def index(self) -> Iterator[Row]:
        listed = self.ours("large.pt", "list", "libmaploc, open and list", copies=0)
        mapped = self.ours("large.pt", "map", "libmaploc, map", copies=0)
        peer = self.peer("torch.load(mmap=True)", "map", "large.pt", copies=0)
        targets = [titled("open and list", faster(listed, [peer], 5)), titled("map", faster(mapped, [peer], 5))]
        yield Row(self.large("opened, not read"), [listed, mapped, peer], targets)

    def processes(self) -> Iterator[Row]:
        together = self.ours("large.pt", label="four at once", at_once=4, runs=DISK_RUNS)
        apart = self.ours("large.pt", label="four in a row", in_a_row=4, runs=DISK_RUNS)
        yield Row(self.large("in four processes, warm"), [together, apart], [within(together, [apart], 1)])

    def scaling(self) -> Iterator[Row]:
        for what, large, small in (("tensors", "many.pt", "fewer.pt"), ("bytes", "large.pt", "tenth.pt")):
            ours, tenth = self.ours(large), self.ours(small, label="libmaploc, a tenth")
            yield Row(f"ten times the {what}", [ours, tenth], [within(ours, [tenth], 12, "a tenth")])

    def many(self) -> Iterator[Row]:
        ours, floor = self.ours("many.pt", runs=MOST_RUNS), self.floor("many.pt")
        unverified = self.ours("many.safetensors", label="libmaploc, safetensors", runs=MOST_RUNS)
        peers = [self.peer("torch.load", "load", "many.pt")]
        peers += [self.tuned(label, "many") for label in ("safetensors, pread", "flashpack")]
        targets = [faster(ours, peers, 2), faster(ours, peers[:1], 25)]
        targets += [titled("from safetensors", within(unverified, [ours], 1, "the zip file"))]
        title = f"{self.facts['many']['bytes'] >> 10:,} tensors of 1 KiB"
        headline = Headline(f"{title} from zip, warm", ours, [floor], peers)
        yield Row(title, [ours, unverified, floor, *peers], targets, [headline])

    def resnet(self) -> Iterator[Row]:
        ours, peer = self.ours("resnet.pt"), self.peer("torch.load", "load", "resnet.pt")
        yield Row("ResNet-50, state dict", [ours, peer], [faster(ours, [peer], 2)])
        ours, peer = self.ours("resnet.script"), self.peer("torch.jit.load", "script", "resnet.script")
        yield Row("ResNet-50, TorchScript", [ours, peer], [faster(ours, [peer], 5)])

    def cold(self) -> Iterator[Row]:
        ours = self.ours("large.pt", cold=True, runs=DISK_RUNS)
        direct = self.ours("large.pt", "direct", "libmaploc, direct reads", cold=True, runs=DISK_RUNS)
        floors = [self.floor("large.pt", "direct", threads, runs=DISK_RUNS) for threads in sorted({CPUS, 8, 32})]
        peers = [self.peer("torch.load", "load", "large.pt", cold=True)]
        peers += [self.tuned(label, "large", cold=True) for label, peer in PEERS.items() if peer.cold is not None]
        targets = [within(ours, floors, 1.2, "the floor"), faster(ours, peers, None), faster(ours, peers[:1], 2)]
        targets.append(within(direct, floors, 1.2, "the floor, with direct reads"))
        headline = Headline(self.large("from zip, cold"), ours, floors, peers)
        yield Row(self.large("of bfloat16, cold"), [ours, direct, *floors, *peers], targets, [headline])

    def read_modes(self, title: str, **options: Any) -> Row:
        ways = {"load": "the default", "direct": "direct reads", "cached": "cached reads"}
        modes = [self.ours("large.pt", way, label, cold=True, runs=FEW_RUNS, **options) for way, label in ways.items()]
        return Row(self.large(title), modes, [time_and_reads(mode) for mode in modes])

    def ranks(self) -> Iterator[Row]:
        yield self.read_modes("in four processes at once, cold", at_once=4)

    def restart(self) -> Iterator[Row]:
        yield self.read_modes("cold, and again after a restart", in_a_row=2)


def make_rows(programs: Path, folder: Path, size: float, keys: list[str]) -> list[Row]:
    return LoadRows.with_files(programs, folder, size).rows(keys)
