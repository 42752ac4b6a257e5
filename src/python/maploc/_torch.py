"""Tensors for PyTorch. It is imported only for a load that asks for them."""

import functools
import mmap
import sys
from collections.abc import Callable
from typing import Any

import torch

from . import _core
from ._errors import Error
from ._framework import Framework, check_inside, dlpack_device, is_installed
from ._inert import Global, Object

_BYTE = (1, 8, 1)  # DLPack's uint8
_COMMON_DTYPES = {"float32": (2, 32, 1), "float16": (2, 16, 1), "bfloat16": (4, 16, 1), "int64": (0, 64, 1)}
_LIBRARY_DEVICES = {"cpu", "meta", "cuda:*", "auto", "balanced", "round-robin"}
_KINDS: list[Any] = [*torch._tensor_classes, torch.Tensor, torch.Size, torch.device, torch.nn.Parameter]
_CLASSES = {f"{kind.__module__}.{kind.__name__}": kind for kind in _KINDS}
_PACKING = {torch.quint4x2: 2, torch.quint2x4: 4}
_SETTINGS = "torch.utils.serialization"
_NEVER_ALLOWED = {"os", "posix", "nt", "sys", "traceback", "linecache"}
_new_storage: Callable[..., torch.UntypedStorage] = torch.UntypedStorage
_BIT_FLIPS = {"conj": torch._C._set_conj, "neg": torch._C._set_neg}


def _constant(name: str) -> Any:
    # Unlike getattr, vars never makes PyTorch import a module.
    value = vars(torch).get(name.removeprefix("torch.")) if name.startswith("torch.") else None
    is_constant = type(value) in (torch.dtype, torch.qscheme, torch.layout, torch.memory_format)
    return value if is_constant else _CLASSES.get(name)


@functools.cache
def _dtype(name: str) -> torch.dtype:
    dtype = _constant(f"torch.{name}")
    if not isinstance(dtype, torch.dtype):
        raise Error(f"PyTorch {torch.__version__} has no dtype {name}; use a newer one, or cast it with a policy")
    return dtype


class Allocator:
    """Memory from PyTorch's own allocator, which then counts it and caches it."""

    def __init__(self) -> None:
        self.storages: dict[int, torch.UntypedStorage] = {}

    def allocate(self, device: str, nbytes: int, alignment: int) -> int:
        try:
            storage = _new_storage(nbytes, device=device)
        except torch.OutOfMemoryError:
            return 0
        if storage.data_ptr() % alignment:
            raise Error(f"PyTorch's allocator gave memory on {device} that is not a multiple of {alignment}", "device")
        wait_for_stream(storage.device)  # work on that stream may still use what the cache hands out
        self.storages[storage.data_ptr()] = storage
        return storage.data_ptr()

    def release(self, address: int) -> None:
        del self.storages[address]


def wait_for_stream(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()


def _cut_to(storage: Any, nbytes: int) -> Any:
    """The library rounds its requests up. A slice would hide the storage from record_stream, and resize_ would give
    the old block back to the cache while its copy is still queued."""
    exact: Any = _new_storage(nbytes, device=storage.device)
    exact.copy_(storage[:nbytes])
    wait_for_stream(storage.device)
    return exact


def library_reaches(device: torch.device) -> bool:
    """A build without CUDA sees no GPU, and no build sees those that ROCm calls "cuda"."""
    return device.type == "cpu" or (device.type == "cuda" and not torch.version.hip and _core.gpu_count() > 0)


def _check_inside(untyped: Any, dtype: torch.dtype, offset: int, shape: Any, stride: Any) -> None:
    """PyTorch would grow a storage of its own, and so show memory that nothing has written."""
    check_inside(untyped.nbytes() // dtype.itemsize * _PACKING.get(dtype, 1), offset, shape, stride)


def _view(untyped: Any, dtype: torch.dtype, offset: int, shape: Any, stride: Any) -> torch.Tensor:
    _check_inside(untyped, dtype, offset, shape, stride)
    return torch.empty(0, dtype=dtype, device=untyped.device).set_(untyped, offset, shape, stride)


def _finish(tensor: torch.Tensor, requires_grad: bool, bits: dict[str, bool] | None) -> torch.Tensor:
    if requires_grad:
        tensor.requires_grad = True
    for name in _BIT_FLIPS.keys() & bits if bits else ():
        _BIT_FLIPS[name](tensor, True)
    return tensor


def _tensor_v2(
    typed: Any, offset: int, shape: Any, stride: Any, requires_grad: bool = False, hooks: Any = None, bits: Any = None
) -> torch.Tensor:
    tensor = _view(typed._untyped_storage, typed.dtype, offset, shape, stride)
    return _finish(tensor, requires_grad, bits) if requires_grad or bits else tensor


def _tensor_v3(
    typed: Any, offset: int, shape: Any, stride: Any, requires_grad: bool, hooks: Any, dtype: Any, bits: Any = None
) -> torch.Tensor:
    if isinstance(dtype, Global):
        dtype = _dtype(dtype.name.removeprefix("torch."))  # says that this PyTorch lacks it
    return _finish(_view(typed._untyped_storage, dtype, offset, shape, stride), requires_grad, bits)


def _meta_tensor(dtype: torch.dtype, shape: Any, stride: Any, requires_grad: bool) -> torch.Tensor:
    return torch.empty_strided(shape, stride, dtype=dtype, device="meta", requires_grad=requires_grad)


def _device_tensor(data: torch.Tensor, dtype: torch.dtype, tag: str, requires_grad: bool) -> torch.Tensor:
    """The library has placed the data by this tag already."""
    return _finish(data.detach(), requires_grad, None)


def _with_attributes(tensor: Any, state: Any) -> Any:
    for attributes in state if isinstance(state, tuple) else [state]:
        for name, value in (attributes or {}).items():
            setattr(tensor, name, value)
    return tensor


def _parameter(data: Any = None, requires_grad: bool = True, hooks: Any = None, state: Any = None) -> Any:
    if isinstance(data, Object):
        return data
    return _with_attributes(torch.nn.Parameter(data, requires_grad), state)


def _quantized(typed: Any, offset: int, shape: Any, stride: Any, quantizer: Any, *rest: Any) -> Any:
    if isinstance(quantizer, float):  # PyTorch 1.2 has the scale and the zero point as arguments
        quantizer = (torch.per_tensor_affine, quantizer, rest[0])
    _check_inside(typed._untyped_storage, typed.dtype, offset, shape, stride)
    rebuild: Callable[..., Any] = torch._utils._rebuild_qtensor
    return rebuild(typed, offset, shape, stride, quantizer, False, None)


def _layout(name: str) -> Any:
    if not isinstance(name, str):
        raise TypeError(f"a layout is named by a {type(name).__name__}")
    return _constant(name) or Global(name)


def _sparse(layout: torch.layout, parts: tuple[Any, ...]) -> torch.Tensor:
    # Indices that point outside the shape would make later operations read outside their memory.
    checked = not parts[0].is_meta
    if layout is not torch.sparse_coo:
        return torch.sparse_compressed_tensor(*parts, layout=layout, device=parts[2].device, check_invariants=checked)
    indices, values, shape = parts[:3]
    is_coalesced = parts[3] if parts[3:] else None
    return torch.sparse_coo_tensor(
        indices, values, shape, device=values.device, check_invariants=checked, is_coalesced=is_coalesced
    )


def _nested(buffer: torch.Tensor, shapes: torch.Tensor, strides: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    # Through the class, since a file can give a tensor attributes that hide its methods.
    parts = [torch.Tensor.cpu(part) for part in (shapes, strides, offsets)]
    for shape, stride, offset in zip(*map(torch.Tensor.tolist, parts), strict=True):
        torch.as_strided(buffer, shape, stride, offset)  # raises if the part lies outside
    return torch._nested_view_from_buffer(buffer, *parts)


class Torch(Framework):
    def __init__(self) -> None:
        self.allocator = Allocator()

    def refuse_settings(self, mapping: bool) -> None:
        # Asking would import their module, which takes milliseconds. Before 2.6 they have none.
        if _SETTINGS not in sys.modules and is_installed(_SETTINGS):
            return
        settings = torch.serialization
        if settings.get_default_load_endianness() == settings.LoadEndianness.BIG:
            raise Error("maploc reads a file without a byte order as little-endian; undo set_default_load_endianness")
        if mapping and settings.get_default_mmap_options() == mmap.MAP_SHARED:
            raise Error("maploc maps files privately and never writes to them; for MAP_SHARED, use torch.load")

    def choose_allocator(self, devices: list[str]) -> Allocator | None:
        if not any(device.startswith("cuda") for device in devices):
            return None
        if not torch.cuda.is_available():
            raise Error('this PyTorch cannot use the GPU; load with map_location="cpu"', "no_device")
        return self.allocator

    def exact_device(self, device: str) -> str:
        # PyTorch does not always tell CUDA which device is current.
        return f"cuda:{torch.cuda.current_device()}" if device == "cuda" and torch.cuda.is_available() else device

    def takes_over(self, device: str) -> bool:
        if device in _LIBRARY_DEVICES or device.startswith("cpu:") or "=" in device:
            return False
        if device.startswith("cuda") and (not torch.cuda.is_available() or library_reaches(torch.device("cuda"))):
            return False
        try:
            self.restore(_new_storage(0), device)
        except (RuntimeError, AssertionError, ValueError, ImportError):
            return False  # the library then says which tensor it is, and what to do
        return True

    def restore(self, untyped: Any, device: str) -> Any:
        restore: Callable[[Any, str], Any] = torch.serialization.default_restore_location
        return restore(untyped, device)

    def untyped(self, memory: "_core.Memory") -> Any:
        loan, address, nbytes, device, _ = memory
        if loan is not None:
            view = _core.lend(loan, address, dlpack_device(device), _BYTE, (nbytes,), (1,))
            return torch._C._from_dlpack(view).untyped_storage()
        if address not in self.allocator.storages:  # on meta, or without bytes
            return _new_storage(nbytes if device == "meta" else 0, device=device)
        storage = self.allocator.storages.pop(address)
        return storage if storage.nbytes() == nbytes else _cut_to(storage, nbytes)

    def whole(self, memory: "_core.Memory", nbytes: int, dtype: str, shape: Any, stride: Any, grad: bool) -> Any:
        loan, address, held, device, _ = memory
        if loan is None or device != "cpu" or held != nbytes or dtype not in _COMMON_DTYPES:
            return None
        tensor = torch._C._from_dlpack(_core.lend(loan, address, (1, 0), _COMMON_DTYPES[dtype], shape, stride))
        return tensor.requires_grad_() if grad else tensor

    def typed(self, untyped: Any, dtype: str, first: int, nbytes: int | None) -> Any:
        if isinstance(untyped, torch.TypedStorage):  # from a map_location function
            untyped = untyped._untyped_storage
        if nbytes is not None and (first or nbytes < untyped.nbytes()):
            untyped = untyped[first : first + nbytes]
        make: Callable[..., Any] = torch.TypedStorage
        return make(wrap_storage=untyped, dtype=_dtype(dtype), _internal=True)

    def tensor(self, typed: Any, offset: int, shape: "_core.Dims", stride: "_core.Dims") -> Any:
        return _tensor_v2(typed, offset, shape, stride)

    def quantized(self, typed: Any, offset: int, shape: Any, stride: Any, quantizer: tuple[Any, ...]) -> Any:
        scheme = torch.per_tensor_affine if len(quantizer) == 2 else torch.per_channel_affine
        return _quantized(typed, offset, shape, stride, (scheme, *quantizer))

    def constant(self, name: str) -> Any:
        return _constant(name)

    def allowed(self) -> dict[str, Any]:
        found = {}
        for item in torch.serialization.get_safe_globals():
            value, name = item if isinstance(item, tuple) else (item, f"{item.__module__}.{item.__qualname__}")
            if getattr(value, "__module__", None) not in _NEVER_ALLOWED:
                found[name] = value
        return found

    def set_state(self, target: Any, state: Any) -> bool:
        if type(target) is not torch.Tensor:
            return False
        typed, *geometry = state
        target.data = _tensor_v2(typed, *geometry)
        return True

    def functions(self, target: Callable[[str], str]) -> dict[str, Callable[..., Any]]:
        def wrapper(kind: Any, dtype: Any, shape: Any, stride: Any, offset: int, layout: Any, *rest: Any) -> Any:
            if isinstance(kind, Global):
                return Object(kind.name, (dtype, shape, stride, offset, layout, *rest))
            device, requires_grad = rest
            make: Callable[..., Any] = torch.Tensor._make_wrapper_subclass
            placing = {"layout": layout, "device": target(str(device)), "requires_grad": requires_grad}
            return make(kind, shape, strides=stride, storage_offset=offset, dtype=dtype, **placing)

        return {
            "torch.Tensor": lambda: torch.empty(0, device="cpu"),
            "torch.Size": torch.Size,
            "torch.device": torch.device,
            "torch.nn.parameter.Parameter": _parameter,
            "torch.serialization._get_layout": _layout,
            "torch._utils._rebuild_tensor": _tensor_v2,
            "torch._utils._rebuild_tensor_v2": _tensor_v2,
            "torch._utils._rebuild_tensor_v3": _tensor_v3,
            "torch._utils._rebuild_meta_tensor_no_storage": _meta_tensor,
            "torch._utils._rebuild_device_tensor_from_cpu_tensor": _device_tensor,
            "torch._utils._rebuild_parameter": _parameter,
            "torch._utils._rebuild_parameter_v2": _parameter,
            "torch._utils._rebuild_parameter_with_state": _parameter,
            "torch._utils._rebuild_qtensor": _quantized,
            "torch._utils._rebuild_sparse_tensor": _sparse,
            "torch._utils._rebuild_sparse_csr_tensor": _sparse,
            "torch._utils._rebuild_nested_tensor": _nested,
            "torch._utils._rebuild_wrapper_subclass": wrapper,
        }

    def subclass(self, tensor: Any, kind: Any, state: Any) -> Any:
        if isinstance(kind, Global):
            inert = tensor if isinstance(tensor, Object) else Object(kind.name, (tensor,))
            inert.state_ = state
            return inert
        if not issubclass(kind, torch.Tensor):
            raise TypeError("the class of a tensor is no subclass of Tensor")
        if type(tensor) is not kind:
            tensor = tensor.as_subclass(kind)
        if type(tensor).__setstate__ is torch.Tensor.__setstate__:
            return _with_attributes(tensor, state)
        tensor.__setstate__(state)
        return tensor
