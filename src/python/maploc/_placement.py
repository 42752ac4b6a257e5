"""From map_location and policy, as Python has them, to what the library takes."""

import json
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _core
from ._errors import ArgumentError
from ._source import Path

if TYPE_CHECKING:
    import torch

    from ._framework import Framework

Device: TypeAlias = "str | torch.device"
MapLocation: TypeAlias = "Device | Mapping[Any, Any] | Callable[[Any, str], Any] | None"
Policy: TypeAlias = Mapping[str, Any] | Path | None


def _spell(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode()
    if type(value).__module__ == "torch":  # a device or a dtype
        return str(value)
    raise TypeError(f"expected a string or a torch.device, not {value!r}")


def plain_policy(policy: Policy) -> "_core.Policy":
    if policy is None:
        return None
    if not isinstance(policy, Mapping):
        return os.fsencode(policy)
    return json.dumps(dict(policy), default=_spell)


def plain_map(map_location: MapLocation) -> "_core.Map":
    if map_location is None:
        return None
    if isinstance(map_location, Mapping):
        return tuple((_spell(tag), _spell(device)) for tag, device in map_location.items())
    if callable(map_location):
        raise ArgumentError("a function serves as map_location only for a load; give a device or a dict", "argument")
    return _spell(map_location)


class Placement:
    """Splits a map_location into `map`, for the library, and a last move that only the framework can make.

    That move serves a function, which PyTorch hands each storage on the CPU, and devices such as "mps".
    """

    def __init__(
        self, map_location: MapLocation, framework: "Framework", handle: "_core.Handle", has_policy: bool
    ) -> None:
        self.framework = framework
        self.function = map_location if callable(map_location) and not isinstance(map_location, Mapping) else None
        self.given = None if self.function else plain_map(map_location)
        self.moves: dict[str, str] = {}  # from a saved tag to the device that follows the CPU
        self.map: _core.Map = "cpu" if self.function else self.given
        if not self.function and not (has_policy and self.given is None):
            self._adapt(set(_core.tags(handle)) - {"meta"})

    def target(self, tag: str) -> str:
        return self.given if isinstance(self.given, str) else dict(self.given or ()).get(tag, tag)

    def _adapt(self, tags: set[str]) -> None:
        changes = {}
        for tag in tags:
            target = self.framework.exact_device(self.target(tag))
            if self.framework.takes_over(target):
                self.moves[tag] = target
                target = "cpu"
            if target != self.target(tag):
                changes[tag] = target
        if changes and isinstance(self.given, str):
            self.map = changes.popitem()[1]
        elif changes:
            assert not isinstance(self.given, str)
            self.map = tuple((dict(self.given or ()) | changes).items())

    def storage(self, memory: "_core.Memory") -> Any:
        """The untyped storage, where it belongs."""
        storage, (device, tag) = self.framework.untyped(memory), memory[3:]
        if device != "cpu":
            return storage
        if self.function:
            moved = self.function(storage, tag)
            return self.framework.restore(storage, tag) if moved is None else moved
        return self.framework.restore(storage, self.moves[tag]) if tag in self.moves else storage
