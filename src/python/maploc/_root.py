"""The part of a saved object that a policy's root names, for what needs more of it than its tensors."""

import collections
import json
import os
from collections.abc import Mapping
from typing import Any

from ._placement import Policy


def read_once(policy: Policy) -> Policy:
    """Gives a policy that can be read again, which one from a pipe cannot."""
    if policy is None or isinstance(policy, Mapping) or os.path.isfile(policy) or not os.path.exists(policy):
        return policy
    return rules_of(policy)


def rules_of(policy: Policy) -> Mapping[str, Any]:
    if policy is None or isinstance(policy, Mapping):
        return policy or {}
    with open(policy, "rb") as file:
        rules: dict[str, Any] = json.load(file)
    return rules


def _without_prefix(named: Mapping[Any, Any], root: str) -> collections.OrderedDict[str, Any]:
    return collections.OrderedDict(
        (str(key)[len(root) + 1 :], value) for key, value in named.items() if f"{key}.".startswith(f"{root}.")
    )


def below(saved: Any, root: str) -> Any:
    """None where the root leads to no single value. It may end inside the dotted keys of a state dict."""
    while root:
        if isinstance(saved, list | tuple):
            saved = dict(enumerate(saved))
        if not isinstance(saved, dict):
            return None
        steps = [key for key in saved if f"{root}.".startswith(f"{key}.")]
        part: Any = _without_prefix(saved, root)
        if not steps:
            metadata = getattr(saved, "_metadata", None)
            part._metadata = _without_prefix(metadata, root) if isinstance(metadata, dict) else None
            return part or None
        if len(steps) > 1 or part.keys() - {""}:
            return None
        saved, root = saved[steps[0]], root[len(str(steps[0])) + 1 :]
    return saved
