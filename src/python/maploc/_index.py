"""Looking at a checkpoint, and writing it again, without loading it."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from . import _core
from ._errors import ArgumentError
from ._framework import FrameworkName
from ._load import prepare
from ._loading import Loading
from ._placement import Device, MapLocation, Policy, plain_map, plain_policy
from ._source import FileLike, Path, Source

_FORMATS = [None, "safetensors", "torch"]  # as maploc_output_format counts


class TensorInfo(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    nbytes: int
    storage: int  # equal for tensors that are tied
    saved: str  # the device tag in the file
    layer_class: str | None


class Finding(NamedTuple):
    kind: str
    severity: str  # "note", "warning" or "problem"
    message: str
    name: str | None
    device: str | None
    class_name: str | None
    method: str | None
    record: str | None
    line: int


class Report(NamedTuple):
    """It is true if no finding is a problem."""

    findings: list[Finding]

    @property
    def ok(self) -> bool:
        return all(finding.severity != "problem" for finding in self.findings)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "\n".join(f"{finding.severity}: {finding.message}" for finding in self.findings)


def _report(findings: "list[_core.Finding]") -> Report:
    return Report([Finding(*finding) for finding in findings])


class Index(Mapping[str, TensorInfo]):
    """A checkpoint's tensors by name, read without their data. It keeps its files open until it is closed."""

    def __init__(self, f: FileLike) -> None:
        source = Source(f)
        self._source: Source | None = source
        self.format = _core.format(source.handle)
        self.metadata = _core.metadata(source.handle) or {}
        self._tensors: dict[str, TensorInfo] = {}
        for name, dtype, shape, stride, offset, more, layer_class in _core.tensors(source.handle, None):
            self._tensors.setdefault(name, TensorInfo(name, dtype, shape, stride, offset, *more, layer_class))

    def __getitem__(self, name: str) -> TensorInfo:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"<maploc.Index of {len(self)} tensors, format {self.format}>"

    def load(
        self,
        map_location: MapLocation = None,
        *,
        mmap: bool = False,
        policy: Policy = None,
        framework: FrameworkName | None = None,
    ) -> Any:
        """As maploc.load, any number of times."""
        return prepare(self._open_source(), map_location, mmap, framework).anything(policy)

    def start(
        self,
        map_location: MapLocation = None,
        *,
        mmap: bool = False,
        policy: Policy = None,
        framework: FrameworkName | None = None,
    ) -> Loading:
        """As maploc.start. The load goes on after the index is closed."""
        return Loading(prepare(self._open_source(), map_location, mmap, framework), policy)

    def _open_source(self) -> Source:
        if self._source is None:
            raise ValueError("the index is closed")
        return self._source

    def close(self) -> None:
        self._source = None

    def __enter__(self) -> "Index":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def open(f: FileLike) -> Index:
    """Lists a checkpoint without reading a weight."""
    return Index(f)


def check(f: FileLike, map_location: MapLocation = None, *, input: Device = "cpu", policy: Policy = None) -> Report:
    """Will inference work with this placement and an input on that device? Reads no weight."""
    return _report(_core.check(Source(f).handle, plain_map(map_location), plain_policy(policy), str(input)))


def remap(f: FileLike, out: Path, map_location: MapLocation) -> Report:
    """Writes the checkpoint with other devices, so that PyTorch needs no map_location. Reports what was left."""
    return _report(_core.remap(Source(f).handle, os.fsencode(out), plain_map(map_location)))


def convert(
    f: FileLike,
    out: Path,
    map_location: MapLocation = None,
    *,
    policy: Policy = None,
    format: Literal["safetensors", "torch"] | None = None,
    shard_size: int | str | None = None,
    metadata: Mapping[str, str] | None = None,
) -> Report:
    """Writes the tensors as safetensors or as a state dict, by the name of `out` unless `format` is given.

    With a `shard_size` such as "5GB", `out` is a folder of shards. The report says what was left out.
    """
    if format not in _FORMATS:
        raise ArgumentError(f'format is {format!r}; it takes "safetensors" or "torch"', "argument")
    output = (_FORMATS.index(format), str(shard_size or ""), tuple((metadata or {}).items()))
    handle = Source(f).handle
    return _report(_core.convert(handle, os.fsencode(out), plain_map(map_location), plain_policy(policy), *output))
