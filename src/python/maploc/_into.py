"""Filling a module in place.

The library writes straight into each parameter that no hook sees. Then load_state_dict runs as usual, on a dict that
has those parameters themselves, so that it skips their copies. Hooks, versions, missing keys and errors are its own.
"""

import collections
import contextlib
from collections.abc import Mapping
from typing import Any

import torch

from . import _core
from ._errors import Error
from ._load import outline, prepare, weights_among
from ._placement import Policy, plain_policy
from ._root import below, read_once, rules_of
from ._source import FileLike, Source
from ._torch import library_reaches, wait_for_stream
from ._unmapping import unmapped

_CAST_TO = {"float64", "float32", "float16", "bfloat16"}


def _fits(own: Any, dtype: str, shape: tuple[int, ...]) -> bool:
    if type(own) not in (torch.Tensor, torch.nn.Parameter) or own.layout is not torch.strided or own.is_nested:
        return False
    own_dtype = str(own.dtype).removeprefix("torch.")
    converts = own_dtype in _CAST_TO and (dtype in _CAST_TO or dtype.startswith("float8_"))
    is_plain = own.is_contiguous() and not (own.is_quantized or own.is_conj() or own.is_neg())
    fits = (own_dtype == dtype or converts) and own.shape == shape and own.numel() > 0
    return is_plain and fits and library_reaches(own.device)


def _overlapping(tensors: Mapping[str, Any]) -> set[str]:
    """Names of tensors that share some of their bytes, but not all, with another."""
    spans = sorted((t.data_ptr(), t.data_ptr() + t.nbytes, str(t.dtype), name) for name, t in tensors.items())
    found, furthest = set(), None
    for span in spans:
        if furthest and span[0] < furthest[1] and span[:3] != furthest[:3]:
            found |= {span[0], furthest[0]}
        if not furthest or span[1] > furthest[1]:
            furthest = span
    return {name for start, _, _, name in spans if start in found}


def _bindings(direct: Mapping[str, Any]) -> "list[_core.Binding]":
    # Of tied parameters the last wins, as it does in load_state_dict.
    last = {(own.device, own.data_ptr()): name for name, own in direct.items()}
    for device in {device for device, _ in last}:
        wait_for_stream(device)
    return [
        (name, address, direct[name].nbytes, str(device), str(direct[name].dtype))
        for (device, address), name in last.items()
    ]


def _saved_state(source: Source, policy: Policy, root: str) -> Any:
    try:
        return below(outline(source), root)
    except Error:
        if policy is None:
            raise
        return None  # a policy also loads the tensors of an object that cannot be rebuilt


def _has_inner_state(saved: Any, own: Mapping[str, Any]) -> bool:
    """Whether the state of a submodule is a container of its own."""
    items = saved.items() if isinstance(saved, dict) else ()
    prefixes = tuple(f"{key}." for key, value in items if isinstance(value, dict | list | tuple))
    return any(name.startswith(prefixes) for name in own)


def _hooked(module: torch.nn.Module, own: Mapping[str, Any]) -> set[str]:
    """The names whose saved values pass through code of the module's own, which may swap or change them."""
    stock = torch.nn.Module._load_from_state_dict
    prefixes = tuple(
        name and f"{name}."
        for name, part in module.named_modules(remove_duplicate=False)
        if type(part)._load_from_state_dict is not stock or part._load_state_dict_pre_hooks
    )
    tied = {id(value) for name, value in own.items() if name.startswith(prefixes)}
    return {name for name, value in own.items() if id(value) in tied}


def load_into(module: torch.nn.Module, f: FileLike, strict: bool, policy: Policy) -> Any:
    policy = read_once(policy)
    source, rules = Source(f), plain_policy(policy)
    listed = {tensor[0]: tensor for tensor in reversed(_core.tensors(source.handle, rules))}
    named_rules = rules_of(policy)
    root = str(named_rules.get("root", "")).removesuffix(".")
    saved = _saved_state(source, policy, root)
    own = module.state_dict(keep_vars=True)
    direct = {
        name: tensor
        for name, tensor in own.items()
        if name in listed and listed[name][5][2] != "meta" and _fits(tensor, *listed[name][1:3])
    }
    for name in _overlapping(direct) | _hooked(module, own):
        direct.pop(name, None)

    # The rest is mapped where it can be, so that it takes no memory of its own either.
    loading = prepare(source, "cpu", False, "torch")
    loading.mmap = loading.verify_all = source.file is None
    tensors = loading.tensors(rules, _bindings(direct)) | direct

    state: Any = collections.OrderedDict()
    state._metadata = getattr(saved, "_metadata", None) if isinstance(saved, dict) else None
    # Other rules know only tensors. And under a policy, dicts within dicts give dotted names.
    if named_rules.keys() - {"root", "version"} or (policy is not None and _has_inner_state(saved, own)):
        saved = None
    if isinstance(saved, dict):
        # Extra state, sparse tensors and packed parameters are no single tensor with a name.
        if any(key not in tensors for key in saved):
            saved = below(loading.anything(None), root)
        state.update((key, tensors.get(key, value)) for key, value in saved.items())
    else:
        state.update((name, tensors[name]) for name in weights_among([*reversed(listed)], saved))
    with unmapped(module, state, own) if loading.mmap else contextlib.nullcontext():
        return module.load_state_dict(state, strict=strict)
