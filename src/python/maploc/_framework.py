"""What a load needs from the library whose tensors it makes."""

import importlib.util
import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from . import _core
from ._errors import ArgumentError, Error

FrameworkName: TypeAlias = Literal["torch", "numpy", "dlpack"]


def dlpack_device(device: str) -> tuple[int, int]:
    return (1, 0) if device == "cpu" else (2, int(device.partition(":")[2]))


def check_inside(length: int, offset: Any, shape: Any, stride: Any) -> None:
    """Raises unless the tensor lies within a storage of that many elements."""
    first, lengths, steps = operator.index(offset), [*map(operator.index, shape)], [*map(operator.index, stride)]
    last = first + sum((count - 1) * step for count, step in zip(lengths, steps, strict=True))
    if min(first, *lengths, *steps, 0) < 0 or (last >= length and all(lengths)):
        raise ValueError("a tensor reaches outside its storage")


class Framework(ABC):
    """One serves one load. An untyped storage is bytes on a device; a typed one has a dtype as well."""

    @abstractmethod
    def untyped(self, memory: "_core.Memory") -> Any: ...

    @abstractmethod
    def typed(self, untyped: Any, dtype: str, first: int, nbytes: int | None) -> Any: ...

    @abstractmethod
    def tensor(self, typed: Any, offset: int, shape: "_core.Dims", stride: "_core.Dims") -> Any: ...

    @abstractmethod
    def quantized(self, typed: Any, offset: int, shape: Any, stride: Any, quantizer: tuple[Any, ...]) -> Any:
        """`quantizer` is (scale, zero point) or (scales, zero points, axis)."""

    @abstractmethod
    def functions(self, target: Callable[[str], str]) -> dict[str, Callable[..., Any]]:
        """Harmless stand-ins for the functions that pickles call, by name. `target` maps a saved device."""

    @abstractmethod
    def constant(self, name: str) -> Any:
        """The dtype, the class or the like that has this name in a pickle; else None."""

    def whole(self, memory: "_core.Memory", nbytes: int, dtype: str, shape: Any, stride: Any, grad: bool) -> Any:
        """A shortcut to a tensor that covers `nbytes` and has untyped_storage(); None where there is none."""
        return None

    def subclass(self, tensor: Any, kind: Any, state: Any) -> Any:
        """The tensor as one of that class, with those attributes."""
        return tensor

    def allowed(self) -> dict[str, Any]:
        """The user's own classes and functions that a file may use."""
        return {}

    def set_state(self, target: Any, state: Any) -> bool:
        """False unless the target is one of the framework's tensors."""
        return False

    def refuse_settings(self, mapping: bool) -> None:
        """Raises for a global setting of the framework's that the load cannot honour."""
        return None

    def choose_allocator(self, devices: list[str]) -> "_core.Allocator | None":
        return None

    def exact_device(self, device: str) -> str:
        return device

    def takes_over(self, device: str) -> bool:
        """Whether the framework can reach a device that the library cannot."""
        return False

    def restore(self, untyped: Any, device: str) -> Any:
        if device != "cpu":
            raise Error(f"a map_location function left a storage on {device!r}, which needs PyTorch", "no_device")
        return untyped


def is_installed(module: str) -> bool:
    return sys.modules[module] is not None if module in sys.modules else importlib.util.find_spec(module) is not None


def framework_named(name: FrameworkName | None) -> Framework:
    if name is None:
        name = "torch" if is_installed("torch") else "numpy" if is_installed("numpy") else "dlpack"
    if name == "torch":
        from ._torch import Torch

        return Torch()
    if name not in ("numpy", "dlpack"):
        raise ArgumentError(f'framework is {name!r}; it takes "torch", "numpy" or "dlpack"', "argument")
    from ._plain import Plain

    return Plain(as_numpy=name == "numpy")
