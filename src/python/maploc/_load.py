"""The two kinds of load: the saved object as it was, and a flat dict of tensors by name."""

import collections
import contextlib
import gc
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from . import _core
from ._builder import Builder
from ._errors import ArgumentError, Error, LoadWarning
from ._framework import Framework, FrameworkName, framework_named
from ._inert import Object
from ._placement import MapLocation, Placement, Policy, plain_policy
from ._source import FileLike, Source


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """The collector would go through all of PyTorch's objects again and again, while nothing new is garbage."""
    if not gc.isenabled():  # perhaps by another thread's load, which may turn it on again at any time
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()


@dataclass
class Load:
    source: Source
    framework: Framework
    map_location: MapLocation = None
    mmap: bool = False
    verify_all: bool = False
    encoding: str | None = None
    errors: str = "strict"
    inert: set[str] = field(default_factory=set)  # the names of the classes that stayed so

    def _read(
        self, handle: "_core.Handle", placement: Placement, policy: "_core.Policy", bindings: "list[_core.Binding]"
    ) -> "list[_core.Loaded]":
        loaded, findings = _core.load(
            handle, placement.map, policy, bindings, self.mmap, self.verify_all, self.framework.choose_allocator
        )
        for finding in findings:
            warnings.warn(finding[2], LoadWarning, stacklevel=4)
        return loaded

    def tensor(self, tensor: "_core.Loaded", storages: dict[int, Any], placement: Placement) -> Any:
        """`storages` holds those of earlier tensors, which keeps ties."""
        _, dtype, shape, stride, offset, memory, quantization = tensor
        if id(memory) not in storages:
            storages[id(memory)] = placement.storage(memory)
        typed = self.framework.typed(storages[id(memory)], dtype, 0, None)
        if quantization is None:
            return self.framework.tensor(typed, offset, shape, stride)
        axis, scale, zero_point, *channels = quantization
        by_channel = [self.tensor(part, storages, placement) for part in channels if part]
        quantizer = (*by_channel, axis) if by_channel else (scale, zero_point)
        return self.framework.quantized(typed, offset, shape, stride, quantizer)

    def saved_object(self, pickled: "_core.Handle") -> Any:
        placement = Placement(self.map_location, self.framework, pickled, has_policy=False)
        loaded = self._read(pickled, placement, None, [])
        with without_collections():
            memories = [tensor[5] for tensor in loaded]
            del loaded
            return self._build(pickled, Builder(placement, memories, self.encoding, self.errors))

    def _build(self, pickled: "_core.Handle", builder: Builder) -> Any:
        self.inert = builder.inert
        try:
            return _core.build(pickled, builder)
        except (Error, UnicodeDecodeError, RecursionError):
            raise
        except (TypeError, ValueError, AttributeError, LookupError, ArithmeticError, RuntimeError) as error:
            raise Error(f"the saved object cannot be rebuilt: {error}", "corrupt") from error

    def tensors(self, policy: "_core.Policy", bindings: "list[_core.Binding] | None" = None) -> dict[str, Any]:
        """Leaves out those that are bound."""
        handle = self.source.handle
        placement = Placement(self.map_location, self.framework, handle, has_policy=policy is not None)
        loaded = self._read(handle, placement, policy, bindings or [])
        storages: dict[int, Any] = {}

        bound = {binding[0] for binding in bindings or []}
        made: dict[str, Any] = {}
        with without_collections():
            for tensor in loaded:
                if tensor[0] not in bound and tensor[0] not in made:
                    made[tensor[0]] = self.tensor(tensor, storages, placement)
        return made

    def anything(self, policy: Policy) -> Any:
        pickled = _core.read_object(self.source.handle) if policy is None else None
        if pickled is None:
            return self.tensors(plain_policy(policy))
        result = self.saved_object(pickled[0])
        self.source.move_past(pickled[1])
        return result


def prepare(source: Source, map_location: MapLocation, mmap: bool | None, framework: FrameworkName | None) -> Load:
    if mmap and source.file is not None:
        raise ArgumentError("mmap needs a path, not a file object", "argument")
    chosen = framework_named(framework)
    chosen.refuse_settings(bool(mmap))
    return Load(source, chosen, map_location, bool(mmap))


def load(
    f: FileLike,
    map_location: MapLocation = None,
    pickle_module: Any = None,
    *,
    mmap: bool | None = False,
    policy: Policy = None,
    weights_only: bool | None = None,
    framework: FrameworkName | None = None,
    encoding: str | None = None,
    errors: str = "strict",
    fix_imports: bool = True,
) -> Any:
    """torch.load for a path, a URL or a file object. It never runs code from the file.

    A file of torch.save gives the object that was saved, with a maploc.Object for each instance of an unknown class.
    Other formats, and any file with a `policy`, give a dict of tensors by name. `map_location` takes all that PyTorch
    takes, and "auto", "balanced", "round-robin" and "cuda:*". `framework` is the first of "torch", "numpy" and
    "dlpack" that is installed, unless it is given.
    """
    if pickle_module is not None and getattr(pickle_module, "__name__", None) != "pickle":
        raise ArgumentError("maploc reads pickles itself; for a pickle_module of your own, use torch.load", "argument")
    if not fix_imports:
        raise ArgumentError("maploc always reads Python 2's module names as today's; drop fix_imports", "argument")
    loading = prepare(Source(f), map_location, mmap, framework)
    loading.encoding, loading.errors = encoding, errors
    result = loading.anything(policy)
    if weights_only is False and loading.inert:
        warnings.warn(
            f"maploc runs no code from a file, also with weights_only=False, so these are inert maploc.Objects: "
            f"{sorted(loading.inert)[:10]}; allow those that you trust with torch.serialization.add_safe_globals",
            LoadWarning,
            stacklevel=2,
        )
    return result


# ---- Whole modules ----


def outline(source: Source) -> Any:
    """The saved object with maploc.Tensors on meta, which reads no weight. None if the file has no such object."""
    pickled = _core.read_object(source.handle)
    return pickled and Load(source, framework_named("dlpack"), "meta").saved_object(pickled[0])


def _strays(root: Any) -> Iterator[str]:
    """The paths of what saved modules hold that their state_dict() would leave out."""
    pending = [("", root, frozenset[int]())]
    met: collections.Counter[int] = collections.Counter()
    while pending:
        prefix, value, above = pending.pop()
        met[id(value)] += 1
        if id(value) in above or met[id(value)] > 4096:  # a cycle, or sharing that multiplies the paths
            continue
        inner = above | {id(value)}
        state = value.state_ if isinstance(value, Object) else None
        if isinstance(state, dict) and isinstance(state.get("_modules"), dict):
            yield from (f"{prefix}{name}" for name in (*state, *(state.get("_non_persistent_buffers_set") or ())))
            value = state["_modules"]
        if isinstance(value, dict):
            pending += [
                (f"{prefix}{key}.", item, inner) for key, item in value.items() if isinstance(item, dict | Object)
            ]


def weights_among(names: list[str], root: Any) -> list[str]:
    strays = set(_strays(root))

    def is_stray(name: str) -> bool:
        return name in strays or any(name[:at] in strays for at, letter in enumerate(name) if letter == ".")

    return [name for name in names if not is_stray(name)] if strays else names


def state_dict(
    f: FileLike,
    map_location: MapLocation = None,
    *,
    mmap: bool = False,
    policy: Policy = None,
    framework: FrameworkName | None = None,
) -> collections.OrderedDict[str, Any]:
    """The tensors of any checkpoint by name. Of a whole pickled module, what its state_dict() would give."""
    source = Source(f)
    tensors = prepare(source, map_location, mmap, framework).tensors(plain_policy(policy))
    names = weights_among(list(tensors), outline(source) if policy is None else None)
    return collections.OrderedDict((name, tensors[name]) for name in names)
