"""torch.load as one changed word: faster, with more of map_location, and it never runs code from a file.

    checkpoint = maploc.load("model.pt", map_location="auto")

Importing this package imports neither PyTorch nor NumPy.
"""

from typing import TYPE_CHECKING, Any

from . import _core
from ._errors import ArgumentError, Error, LoadWarning
from ._index import Finding, Index, Report, TensorInfo, check, convert, open, remap
from ._inert import Global, Object
from ._load import load, state_dict
from ._loading import Loading, start
from ._placement import Policy
from ._plain import Tensor
from ._source import FileLike

if TYPE_CHECKING:
    import torch

__version__ = _core.version()
__all__ = [
    "ArgumentError",
    "Error",
    "Finding",
    "Global",
    "Index",
    "LoadWarning",
    "Loading",
    "Object",
    "Report",
    "Tensor",
    "TensorInfo",
    "check",
    "convert",
    "load",
    "load_into",
    "open",
    "remap",
    "start",
    "state_dict",
]


def load_into(module: "torch.nn.Module", f: FileLike, strict: bool = True, *, policy: Policy = None) -> Any:
    """module.load_state_dict(torch.load(f), strict), but read straight into the module's own memory.

    A checkpoint that holds more than the state dict needs a policy such as {"root": "state_dict"}.
    """
    from ._into import load_into

    return load_into(module, f, strict, policy)
