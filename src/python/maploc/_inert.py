"""What stands in for the classes and functions that a file names, and for their results."""

import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Global:
    """A class or a function that was never imported."""

    name: str


class Object:
    """An instance of an unknown class, or the result of an unknown function. Nothing was run to make it.

    Its saved attributes read as attributes, a module's parameters, buffers and children among them. If it was a dict
    or a list, its items read with []. The underscores keep its own fields apart from those.
    """

    __slots__ = ("__weakref__", "name_", "args_", "kwargs_", "state_", "items_", "entries_")

    def __init__(self, name: str, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None) -> None:
        self.name_ = name
        self.args_ = args
        self.kwargs_ = kwargs or {}
        self.state_: Any = None
        self.items_: list[Any] = []
        self.entries_: dict[Any, Any] = {}

    def _places(self) -> Iterator[dict[Any, Any]]:
        """The dicts that attributes are looked up in. A class with slots has a pair as its state."""
        for state in self.state_ if type(self.state_) is tuple else [self.state_]:
            if isinstance(state, dict):
                yield state
                levels = (dict.get(state, level) for level in ("_parameters", "_buffers", "_modules"))
                yield from (level for level in levels if isinstance(level, dict))
        yield self.entries_

    def __getattr__(self, name: str) -> Any:
        # A file must not answer for __array__, __deepcopy__ and the other protocols.
        if name.startswith("__") or name in Object.__slots__:
            raise AttributeError(name)
        for place in self._places():
            if name in place:
                return place[name]
        raise AttributeError(
            f"the saved {self.name_!r} has no attribute {name!r}; it is inert, so it has none of its class's methods. "
            "For a module's weights, use maploc.state_dict"
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(
            f"the saved {self.name_!r} is inert, since maploc runs no code from a file; build the model from its "
            "class, and fill it with maploc.load_into"
        )

    def __getitem__(self, key: Any) -> Any:
        return self.entries_[key] if self.entries_ else (self.items_ or self.args_)[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.entries_ or self.items_ or self.args_)

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        parts = {field: getattr(self, field + "_") for field in ("args", "kwargs", "items", "entries")}
        shown = [f"{field}={value!r}" for field, value in parts.items() if value]
        if self.state_ is not None:
            shown.append(f"state={self.state_!r}")
        return f"maploc.Object({', '.join([repr(self.name_), *shown])})"
