"""A load in the background, which hands out tensors as they arrive."""

import atexit
import collections
import errno
import math
import threading
import time
import warnings
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import _core
from ._errors import LoadWarning
from ._framework import FrameworkName
from ._load import Load, outline, prepare, weights_among, without_collections
from ._placement import MapLocation, Placement, Policy, plain_policy
from ._source import FileLike, Source

_SECONDS_BETWEEN_LOOKS = 0.05  # for Ctrl-C
_loadings: "weakref.WeakSet[Loading]" = weakref.WeakSet()


class _Keeper(threading.Thread):
    """Holds a load whose threads call a Python file object, until that load has ended.

    Freeing a load waits for its threads. The collector could do that on one of them, or under a lock that the file
    object needs. So it only asks such a load to stop, and this thread does the waiting.
    """

    def __init__(self, started: "_core.Started") -> None:
        super().__init__(name="maploc", daemon=True)
        self.started = started
        self.failure: BaseException | None = None  # what the file object has raised
        self.ended = threading.Event()

    def run(self) -> None:
        self.failure = _core.join(self.started)
        self.ended.set()

    def wait(self) -> None:
        # Before Python 3.13, Ctrl-C in join() makes a thread count as ended. In a child of fork, it has ended.
        if self.is_alive():
            self.ended.wait()
        self.join()

    def stop(self) -> None:
        _core.stop_soon(self.started)
        # The collector may end a generator's with block on any thread, and these two would wait for themselves.
        if not _core.is_reading() and threading.get_ident() != self.ident:
            self.wait()

    def finish(self) -> None:
        self.wait()
        if (failure := self.failure) is not None:
            try:
                raise failure from failure.__cause__
            finally:
                del failure  # its traceback holds this frame, and that cycle would keep the load's memory
        _core.finish(self.started)


@atexit.register
def _cancel_all() -> None:
    """After this, no other thread can run Python code, and the libraries that a load uses are cleaned up."""
    for loading in [*_loadings]:
        loading.cancel()
    for thread in threading.enumerate():  # those of collected loads too
        if isinstance(thread, _Keeper) and thread.is_alive():
            thread.stop()


@dataclass
class _Held:
    """All that keeps memory or files, so that closing can drop it while another thread still waits."""

    load: Load
    placement: Placement
    started: "_core.Started"
    keeper: _Keeper | None = None
    storages: dict[int, Any] = field(default_factory=dict)
    tensors: dict[str, Any] = field(default_factory=dict)


class Loading(Mapping[str, Any]):
    """The tensors of a started load by name. The names are there at once, and asking for a value waits for it.

    A component is a pattern, as in a policy: "layers.1" takes "layers.1.weight" but not "layers.10.weight".
    Any thread may wait. What was handed out stays good after a failure, cancel() and close().
    """

    def __init__(self, load: Load, policy: Policy) -> None:
        handle, rules = load.source.handle, plain_policy(policy)
        saved = outline(load.source) if policy is None else None
        placement = Placement(load.map_location, load.framework, handle, has_policy=policy is not None)
        started, names = _core.start(
            handle, placement.map, rules, [], load.mmap, load.verify_all, load.framework.choose_allocator
        )
        held = _Held(load, placement, started)
        if load.source.is_read_by_python:
            self._stop_soon = weakref.finalize(self, _core.stop_soon, started)
            held.keeper = _Keeper(started)
            held.keeper.start()
        self._held: _Held | None = held
        _loadings.add(self)
        first = {name: position for position, name in reversed([*enumerate(names)])}
        self._positions = {name: first[name] for name in weights_among(names, saved)}
        self._names = {position: name for name, position in self._positions.items()}
        self._making = threading.RLock()
        self._warned: set[str] = set()
        self._warn(stacklevel=4)

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    def __contains__(self, name: object) -> bool:
        return name in self._positions

    # A Mapping's would wait for every tensor.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<maploc.Loading of {len(self)} tensors{'' if self._held else ', closed'}>"

    def __getitem__(self, name: str) -> Any:
        """Waits for one tensor."""
        if name not in self._positions:
            raise KeyError(name)
        if name not in self._open().tensors:
            before, nul, _ = name.partition("\0")  # where C's text would end
            self._wait(before + "*" if nul else name, None, is_name=not nul)
        return self._take([name])[name]

    def wait(self, component: str = "", timeout: float | None = None) -> collections.OrderedDict[str, Any]:
        """The tensors of a component by their whole names. TimeoutError if they take more than `timeout` seconds."""
        if not self._wait(component, timeout):
            raise TimeoutError(f"{component or 'the model'!r} has not arrived within {timeout} seconds")
        positions = _core.component(self._open().started, component)
        return self._take([self._names[position] for position in positions if position in self._names])

    def prefetch(self, component: str) -> bool:
        """Has a component read next, and returns at once. True if it has arrived."""
        return self._wait(component, 0)

    def finish(self) -> collections.OrderedDict[str, Any]:
        """Waits for the load to end, and gives what maploc.state_dict would."""
        held = self._open()
        self._wait("", None)
        if held.keeper:
            held.keeper.finish()
        else:
            _core.finish(held.started)
        self._warn(stacklevel=3)
        return self._take([*self._positions])

    def cancel(self) -> None:
        """Stops the reading. The tensors that have arrived can still be asked for."""
        held = self._held
        if held and held.keeper:
            held.keeper.stop()
        elif held:
            _core.cancel(held.started)

    def close(self) -> None:
        """Cancels a load that still runs, and frees the tensors that the caller does not hold."""
        self.cancel()
        held, self._held = self._held, None
        if held and held.keeper:
            self._stop_soon.detach()
            held.keeper.failure = None  # once raised, its traceback holds the load

    def __enter__(self) -> "Loading":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open(self) -> _Held:
        if (held := self._held) is None:
            raise ValueError("the load is closed; ask for its tensors inside the with block")
        return held

    def _wait(self, component: str, timeout: float | None, is_name: bool = False) -> bool:
        held = self._open()
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            seconds = min(_SECONDS_BETWEEN_LOOKS, max(deadline - time.monotonic(), 0))
            try:
                arrived = _core.wait(held.started, component, is_name, math.ceil(seconds * 1000))
            except OSError as error:
                if held.keeper and error.errno == errno.EIO:
                    held.keeper.finish()  # raises what the file object has raised
                raise
            if arrived or time.monotonic() >= deadline:
                return arrived

    def _take(self, names: list[str]) -> collections.OrderedDict[str, Any]:
        """Of tensors that a wait has handed out. Each is made once."""
        held = self._open()
        with self._making:
            new = [self._positions[name] for name in names if name not in held.tensors]
            with without_collections():
                for tensor in _core.take(held.started, new):
                    held.tensors[tensor[0]] = held.load.tensor(tensor, held.storages, held.placement)
        return collections.OrderedDict((name, held.tensors[name]) for name in names)

    def _warn(self, stacklevel: int) -> None:
        for _, _, message, *_ in _core.warnings(self._open().started):
            if message not in self._warned:
                self._warned.add(message)
                warnings.warn(message, LoadWarning, stacklevel=stacklevel)


def start(
    f: FileLike,
    map_location: MapLocation = None,
    *,
    mmap: bool = False,
    policy: Policy = None,
    framework: FrameworkName | None = None,
) -> Loading:
    """Starts maploc.state_dict in the background, so that the first layer can run while the last is on its way.

        with maploc.start("model.safetensors", "cuda") as loading:
            model.load_state_dict(loading.wait("layers.0"), strict=False, assign=True)

    Leaving the block cancels what has not been read. Until the load ends, leave a file object open, and alone.
    """
    return Loading(prepare(Source(f), map_location, mmap, framework), policy)
