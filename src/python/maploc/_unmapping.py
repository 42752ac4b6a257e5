"""Keeps a module from holding on to a mapping of the file that it was filled from.

Such a value would change with the file, and end the process once the next save has emptied it.
"""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch


def _has_one_storage(value: Any) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided and not value.is_nested


class _Cloning(torch.overrides.TorchFunctionMode):
    """deepcopy fails on compressed sparse tensors, and on nested ones."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__deepcopy__ and (args[0].layout is not torch.strided or args[0].is_nested):
            return args[0].clone()
        return func(*args, **(kwargs or {}))


def _weights(module: torch.nn.Module) -> dict[str, Any]:
    return {
        **dict(module.named_parameters(remove_duplicate=False)),
        **dict(module.named_buffers(remove_duplicate=False)),
    }


def _address(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr()) if _has_one_storage(tensor) else 0


@contextlib.contextmanager
def unmapped(module: torch.nn.Module, state: dict[str, Any], own: Mapping[str, Any]) -> Iterator[None]:
    """Goes around load_state_dict. Extra state and the like are copied before. Parameters and buffers are large, so
    they are copied after, and only where a hook has taken over a saved tensor in place of its values."""
    weights = _weights(module)
    kept = {key: value for key, value in state.items() if key in own and key not in weights and value is not own[key]}
    with _Cloning():
        state.update(copy.deepcopy(kept))
    mapped = {*map(_address, state.values())} - {*map(_address, [*own.values(), *map(state.get, kept)]), 0}
    try:
        yield
    finally:
        for tensor in _weights(module).values():
            if _address(tensor) in mapped:
                tensor.data = tensor.data.clone()
