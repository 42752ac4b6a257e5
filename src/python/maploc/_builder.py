"""Decides what the names and calls of a pickle become; core/build.c asks it, step by step.

A name never leads to an import. It gives a constant from a table, something that the user has allowed, or a Global.
A call runs a stand-in from a table or something that the user has allowed, and else gives an Object.
"""

import collections
import re
from collections.abc import Callable, Iterable
from typing import Any

from ._framework import is_installed
from ._inert import Global, Object
from ._placement import Placement

_MOVED = {"__builtin__": "builtins", "copy_reg": "copyreg", "torch.tensor": "torch._tensor"}
_MOVED |= {"numpy.core.multiarray": "numpy._core.multiarray"}
_RENAMED = {"builtins.long": "builtins.int", "builtins.unicode": "builtins.str"}
_TYPES: list[type] = [dict, list, tuple, set, frozenset, bytes, bytearray, complex, int, float, str, bool]
_TYPES += [collections.OrderedDict, collections.Counter, collections.defaultdict, collections.deque]
_CONSTANTS = {f"{kind.__module__}.{kind.__name__}": kind for kind in _TYPES}
_FILLABLE = (dict, collections.OrderedDict, collections.Counter, collections.defaultdict)
# Python frees these two by recursion, and does not guard its stack there.
_LINKS = (collections.deque, collections.defaultdict)
_CONTAINERS = (dict, list, set, frozenset, collections.OrderedDict, collections.Counter, collections.deque)
_MOST_LINKS = 10_000
_SUBCLASS_FUNCTIONS = ("torch._tensor._rebuild_from_type", "torch._tensor._rebuild_from_type_v2")
_NUMPY_NUMBER = re.compile(r"[biufc]\d{1,2}")


def _bytes(data: Any = b"", encoding: str = "latin1") -> bytes:
    """Unlike bytes and codecs.encode, it takes no length to allocate and no codec to import."""
    if isinstance(data, str) and encoding in ("latin1", "latin-1"):
        return data.encode("latin1")
    if isinstance(data, bytes | list):
        return bytes(data)
    raise ValueError("bytes are not spelt as pickle spells them")


def _check_contents(contents: Any, pairs: bool) -> None:
    """A tensor that repeats one element would make as many objects as it claims to have."""
    plain = contents is None or isinstance(contents, dict | list | tuple | set | frozenset)
    if plain and pairs and contents and not isinstance(contents, dict):
        plain = all(isinstance(each, list | tuple) for each in contents)
    if not plain:
        raise ValueError("a container is not spelt as pickle spells it")


def _default_dict(factory: Any = None) -> Any:
    return collections.defaultdict(factory if any(factory is kind for kind in _TYPES) else None)


def _numpy_scalar(dtype: Any, data: bytes | str) -> Any:
    code = dtype.args_[0] if isinstance(dtype, Object) and dtype.args_ else None
    if not (isinstance(code, str) and _NUMPY_NUMBER.fullmatch(code) and is_installed("numpy")):
        return Object("numpy._core.multiarray.scalar", (dtype, data))
    import numpy

    kind = numpy.dtype((">" if dtype.state_[1] == ">" else "<") + code)
    if isinstance(data, str):  # from Python 2, and decoded one way or the other
        data = data.encode("latin1" if len(data) == kind.itemsize else "utf-8")
    return numpy.frombuffer(data, kind)[0]


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": collections.OrderedDict,
    "collections.Counter": collections.Counter,
    "collections.defaultdict": _default_dict,
    "collections.deque": collections.deque,
    "builtins.dict": dict,
    "builtins.list": list,
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "builtins.complex": complex,
    "builtins.bytes": _bytes,
    "builtins.bytearray": lambda *arguments: bytearray(_bytes(*arguments)),
    "_codecs.encode": _bytes,
    "numpy._core.multiarray.scalar": _numpy_scalar,
}


class Builder:
    def __init__(self, placement: Placement, memories: list[Any], encoding: str | None, errors: str) -> None:
        """Takes the list, and drops each memory from it that moves on to another device."""
        self.framework = framework = placement.framework
        self.memories = memories
        self.untyped: dict[int, Any] = {}
        self.wholes: dict[int, Any] = {}  # tensors that cover a storage which has no object yet
        for position in range(len(memories)) if placement.function or placement.moves else ():
            self.untyped[position] = placement.storage(memories[position])
            self.memories[position] = None
        self.typed: dict[tuple[int, int, int, str], Any] = {}
        self.encoding, self.errors = encoding, errors
        self.allowed = framework.allowed()
        self.trusted: set[int] = set()  # the ids of the allowed things that the file has named
        self.found: dict[str, Any] = {}  # keeps what `stand_ins` has the ids of
        self.stand_ins: dict[int, Callable[..., Any]] = {}
        self.functions = _FUNCTIONS | framework.functions(placement.target)
        self.dense = self.functions["torch._utils._rebuild_tensor_v2"]
        self.inert: set[str] = set()
        self.links: set[int] = set()  # the ids of the _LINKS that hold another

    def find(self, name: str) -> Any:
        module, dot, last = name.rpartition(".")
        today = _MOVED.get(module, module) + dot + last
        today = _RENAMED.get(today, today)
        if today not in self.found:
            self.found[today] = self._look_up(today if today in self.allowed or name not in self.allowed else name)
        return self.found[today]

    def _look_up(self, name: str) -> Any:
        value = _CONSTANTS.get(name) or self.framework.constant(name)
        stand_in = self.functions.get(name)
        # A call of PyTorch's own functions needs no allowance, and stays with the stand-in.
        if name in self.allowed and not (stand_in and not name.startswith("numpy.")):
            self.trusted.add(id(self.allowed[name]))
            return self.allowed[name]
        value = Global(name) if value is None else value
        if stand_in:
            self.stand_ins[id(value)] = stand_in
        return value

    def integer(self, data: bytes) -> int:
        return int.from_bytes(data, "little", signed=True)

    def decode(self, data: bytes) -> str | bytes:
        if self.encoding is not None:
            return data if self.encoding == "bytes" else data.decode(self.encoding, self.errors)
        try:
            return data.decode("utf-8", self.errors)
        except UnicodeDecodeError:
            return data.decode("latin1")

    def storage(self, position: int, first: int, nbytes: int, dtype: str) -> Any:
        key = (position, first, nbytes, dtype)
        if position in self.wholes:
            self.untyped[position] = self.wholes.pop(position).untyped_storage()
        elif position not in self.untyped:
            self.untyped[position] = self.framework.untyped(self.memories[position])
        if key not in self.typed:
            self.typed[key] = self.framework.typed(self.untyped[position], dtype, first, nbytes)
        return self.typed[key]

    def whole(self, position: int, nbytes: int, dtype: str, shape: Any, stride: Any, grad: Any) -> Any:
        """A tensor that is known to cover `nbytes`. Most do, and are made faster without an object for the storage."""
        if position not in self.untyped and position not in self.wholes:
            tensor = self.framework.whole(self.memories[position], nbytes, dtype, shape, stride, grad)
            if tensor is not None:
                self.wholes[position] = tensor
                return tensor
        return self.dense(self.storage(position, 0, nbytes, dtype), 0, shape, stride, grad)

    def array(self, data: bytearray, dtype: str, shape: tuple[int, ...], stride: tuple[int, ...]) -> Any:
        if not is_installed("numpy"):
            return Object("numpy.ndarray", (data, dtype, shape, stride))
        import numpy

        size = numpy.dtype(dtype).itemsize
        return numpy.ndarray(shape, dtype, data, strides=[step * size for step in stride] if data else None)

    def call(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        stand_in = self.stand_ins.get(id(function))
        if arguments and stand_in in _CONTAINERS:
            _check_contents(arguments[0], pairs=stand_in in (dict, collections.OrderedDict))
        if stand_in is collections.deque:
            made: Any = stand_in(*arguments)
            self._count_link(made, made)
            return made
        if stand_in is not None:
            return stand_in(*arguments)
        if id(function) in self.trusted:
            return function(*arguments)
        name = function.name if isinstance(function, Global) else None
        if name in _SUBCLASS_FUNCTIONS:
            inner, kind, inner_arguments, state = arguments
            if type(inner_arguments) is not tuple or (isinstance(inner, Global) and inner.name in _SUBCLASS_FUNCTIONS):
                raise ValueError("a subclass of Tensor is not spelt as PyTorch spells it")
            self._note(kind)
            return self.framework.subclass(self.call(inner, inner_arguments), kind, state)
        if name == "copyreg.__newobj__":
            return self.new(arguments[0], arguments[1:])
        if name == "copyreg._reconstructor":  # before protocol 2: (class, built-in base, the base's value)
            return self.new(arguments[0], () if arguments[2] is None else arguments[2:])
        return self._inert(function, arguments, None)

    def new(self, kind: Any, arguments: tuple[Any, ...], keywords: dict[str, Any] | None = None) -> Any:
        if id(kind) in self.trusted:
            return kind.__new__(kind, *arguments, **keywords or {})
        if id(kind) in self.stand_ins and not keywords:
            return self.call(kind, arguments)
        return self._inert(kind, arguments, keywords)

    def _note(self, function: Any) -> None:
        if isinstance(function, Global):
            self.inert.add(function.name)

    def _inert(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any] | None) -> Object:
        self._note(function)
        if isinstance(function, Global):
            return Object(function.name, arguments, keywords)
        if isinstance(function, type):
            return Object(f"{function.__module__}.{function.__name__}", arguments, keywords)
        return Object("object", arguments, {"callable": function, **(keywords or {})})

    def _is_allowed_instance(self, target: Any) -> bool:
        return id(type(target)) in self.trusted or any(type(target) is kind for kind in self.allowed.values())

    def _count_link(self, target: Any, items: Iterable[Any]) -> None:
        """No chain is longer than the number of all links."""
        if type(target) in _LINKS and any(type(item) in _LINKS for item in items):
            self.links.add(id(target))
            if len(self.links) > _MOST_LINKS:
                raise ValueError(f"more than {_MOST_LINKS} deques and defaultdicts have others nested in them")

    def add_items(self, target: Any, items: tuple[Any, ...]) -> None:
        self._count_link(target, items)
        if type(target) is set:
            target.update(items)
        elif type(target) is Object:
            target.items_.extend(items)
        elif type(target) in (list, collections.deque) or self._is_allowed_instance(target):
            target.extend(items)
        else:
            raise TypeError(f"items are appended to a {type(target).__name__}")

    def set_items(self, target: Any, items: tuple[Any, ...]) -> None:
        self._count_link(target, items)
        if type(target) is Object:
            target = target.entries_
        elif type(target) not in _FILLABLE and not self._is_allowed_instance(target):
            raise TypeError(f"items are set on a {type(target).__name__}")
        for position in range(0, len(items), 2):
            target[items[position]] = items[position + 1]

    def set_state(self, target: Any, state: Any) -> None:
        if type(target) is Object:
            target.state_ = state
        elif type(target) in (collections.OrderedDict, collections.Counter):
            vars(target).update(state)
        elif self.framework.set_state(target, state):
            pass
        elif not self._is_allowed_instance(target):
            raise TypeError(f"a state is given to a {type(target).__name__}")
        elif hasattr(target, "__setstate__"):
            target.__setstate__(state)
        else:
            attributes, slots = state if type(state) is tuple and len(state) == 2 else (state, None)
            if attributes:
                vars(target).update(attributes)
            for name, value in (slots or {}).items():
                setattr(target, name, value)
