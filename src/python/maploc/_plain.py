"""Tensors without PyTorch: NumPy arrays, or objects that any framework takes through DLPack."""

import operator
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from . import _core
from ._errors import Error
from ._framework import Framework, check_inside, dlpack_device
from ._inert import Global, Object

_NUMPY_DTYPES = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")
_DLPACK_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_DLPACK_FLOAT8_CODES = {"e4m3fn": 10, "e4m3fnuz": 11, "e5m2": 12, "e5m2fnuz": 13, "e8m0fnu": 14}
_PACKED = {"quint4x2": 2, "quint2x4": 4}


def _dlpack_dtype(dtype: str) -> tuple[int, int, int]:
    if dtype == "float4_e2m1fn_x2":
        return 17, 4, 2
    code = _DLPACK_FLOAT8_CODES.get(dtype.removeprefix("float8_"), _DLPACK_CODES.get(dtype.rstrip("0123456789")))
    if code is None:
        raise BufferError(f"DLPack has no dtype {dtype}; load it with PyTorch")
    return code, 8 * _core.dtype_size(dtype), 1


@dataclass(frozen=True, eq=False)
class Tensor:
    """A loaded tensor for any framework's from_dlpack. It keeps its storage alive."""

    dtype: str
    shape: tuple[int, ...]
    stride: tuple[int, ...] = field(repr=False)  # in elements
    device: str
    _address: int = field(repr=False)
    _loan: "_core.Loan | None" = field(repr=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self.device == "meta":
            raise BufferError("a tensor on meta has no data")
        return dlpack_device(self.device)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        device = self.__dlpack_device__()
        if copy or (dl_device is not None and tuple(dl_device) != device):
            raise BufferError("maploc lends a tensor only where it is, without a copy")
        return _core.lend(self._loan, self._address, device, _dlpack_dtype(self.dtype), self.shape, self.stride)


class _ForNumPy:
    """Through DLPack, NumPy would make the array read-only."""

    def __init__(self, tensor: Tensor, dtype: Any) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "typestr": dtype.str,
            "shape": tensor.shape,
            "strides": tuple(step * dtype.itemsize for step in tensor.stride),
            "data": (tensor._address, False),
        }


class Plain(Framework):
    """A storage is a tensor of one dimension. What only PyTorch has, such as a sparse tensor, stays inert."""

    def __init__(self, as_numpy: bool) -> None:
        self.as_numpy = as_numpy

    def untyped(self, memory: "_core.Memory") -> Tensor:
        loan, address, nbytes, device, _ = memory
        return Tensor("uint8", (nbytes,), (1,), device, address, loan)

    def typed(self, untyped: Tensor, dtype: str, first: int, nbytes: int | None) -> Tensor:
        nbytes = max(untyped.shape[0] - first, 0) if nbytes is None else min(nbytes, untyped.shape[0] - first)
        length = nbytes // _core.dtype_size(dtype)
        return replace(untyped, dtype=dtype, shape=(length,), _address=untyped._address + first)

    def tensor(self, typed: Tensor, offset: int, shape: Any, stride: Any) -> Any:
        offset, shape, stride = operator.index(offset), tuple(map(int, shape)), tuple(map(int, stride))
        if typed.stride != (1,):
            raise ValueError("a tensor is given in place of a storage")
        check_inside(sys.maxsize if typed.device == "meta" else typed.shape[0], offset, shape, stride)
        has_data = all(shape) and typed.device != "meta"
        address = typed._address + offset * _core.dtype_size(typed.dtype) if has_data else 0
        tensor = replace(typed, shape=shape, stride=stride, _address=address)
        if not (self.as_numpy and tensor.device == "cpu" and _NUMPY_DTYPES.fullmatch(tensor.dtype)):
            return tensor
        import numpy

        dtype = numpy.dtype(tensor.dtype)
        return numpy.asarray(_ForNumPy(tensor, dtype)) if has_data else numpy.empty(shape, dtype)

    def quantized(self, typed: Tensor, offset: int, shape: Any, stride: Any, quantizer: tuple[Any, ...]) -> Any:
        if typed.dtype in _PACKED:
            return Object("torch.quantized", (replace(typed, dtype="uint8"), *quantizer), {"shape": tuple(shape)})
        integers = self.tensor(replace(typed, dtype=typed.dtype.removeprefix("q")), offset, shape, stride)
        return Object("torch.quantized", (integers, *quantizer))

    def constant(self, name: str) -> Any:
        return None

    def _dense(self, typed: Tensor, offset: int, shape: Any, stride: Any, bits: Any) -> Any:
        tensor = self.tensor(typed, offset, shape, stride)
        if not (bits and {"conj", "neg"} & set(bits)) or typed.device == "meta":
            return tensor
        if isinstance(tensor, Tensor):
            raise Error("DLPack cannot describe a conjugate or negative view; load it with policy={} to resolve it")
        tensor = tensor.conj() if "conj" in bits else tensor
        return -tensor if "neg" in bits else tensor

    def functions(self, target: Callable[[str], str]) -> dict[str, Callable[..., Any]]:
        def dtype_name(dtype: Global) -> str:
            if not _core.dtype_size(dtype.name):
                raise ValueError(f"{dtype.name!r} is no dtype")
            return dtype.name.removeprefix("torch.")

        def tensor_v2(typed: Tensor, offset: int, shape: Any, stride: Any, *rest: Any) -> Any:
            return self._dense(typed, offset, shape, stride, rest[2] if rest[2:] else None)

        def tensor_v3(untyped: Tensor, offset: int, shape: Any, stride: Any, *rest: Any) -> Any:
            whole = replace(untyped, shape=(untyped.shape[0] * _core.dtype_size(untyped.dtype),))
            typed = self.typed(whole, dtype_name(rest[2]), 0, None)
            return self._dense(typed, offset, shape, stride, rest[3] if rest[3:] else None)

        def meta_tensor(dtype: Global, shape: Any, stride: Any, requires_grad: bool) -> Any:
            return self.tensor(Tensor(dtype_name(dtype), (0,), (1,), "meta", 0, None), 0, shape, stride)

        def quantized(typed: Tensor, offset: int, shape: Any, stride: Any, quantizer: Any, *rest: Any) -> Any:
            numbers = (quantizer, rest[0]) if isinstance(quantizer, float) else quantizer[1:]
            return self.quantized(typed, offset, shape, stride, numbers)

        def first(data: Any, *rest: Any) -> Any:
            return data

        return {
            "torch.Size": lambda lengths: tuple(map(operator.index, lengths)),
            "torch.device": lambda kind, index=None: f"{kind:s}" if index is None else f"{kind:s}:{index:d}",
            "torch.nn.parameter.Parameter": first,
            "torch._utils._rebuild_tensor": tensor_v2,
            "torch._utils._rebuild_tensor_v2": tensor_v2,
            "torch._utils._rebuild_tensor_v3": tensor_v3,
            "torch._utils._rebuild_meta_tensor_no_storage": meta_tensor,
            "torch._utils._rebuild_device_tensor_from_cpu_tensor": first,
            "torch._utils._rebuild_parameter": first,
            "torch._utils._rebuild_parameter_v2": first,
            "torch._utils._rebuild_parameter_with_state": first,
            "torch._utils._rebuild_qtensor": quantized,
        }
