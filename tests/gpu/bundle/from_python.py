"""from_python.py DEVICE: the Python package on a device, against torch.load. Exits with 77 if PyTorch cannot use it.

With "cpu" it rehearses the same steps, through PyTorch's allocator too.
"""

import gc
import sys
import tempfile

import maploc
import torch
from maploc import _torch

device = torch.device(sys.argv[1])
on_gpu = device.type == "cuda"
if on_gpu and not torch.cuda.is_available():
    sys.exit(77)
if not on_gpu:
    _torch.Torch.choose_allocator = lambda self, devices: self.allocator


def allocated() -> int:
    gc.collect()
    return torch.cuda.memory_allocated(device) if on_gpu else 0


def free_memory_that_is_still_written() -> None:
    """Leaves work on the current stream for memory that the cache will hand out again."""
    scratch = torch.empty(2048, 2048, device=device)
    for _ in range(2000 if on_gpu else 1):
        scratch.fill_(7)


def holds(saved: dict[str, torch.Tensor], loaded: dict[str, torch.Tensor]) -> None:
    torch.testing.assert_close(dict(loaded), {name: t.to(device) for name, t in saved.items()}, rtol=0, atol=0)


with tempfile.NamedTemporaryFile() as file:
    state = {"weight": torch.randn(2048, 2048), "bias": torch.randn(2048), "odd": torch.randn(3)}
    state["row"] = state["weight"][5]
    torch.save(state, file.name)
    for stream in [torch.cuda.default_stream(device), torch.cuda.Stream(device)] if on_gpu else [None]:
        with torch.get_device_module(device).stream(stream):
            for form in [device, device.type, {"cpu": str(device)}, lambda storage, tag: storage.to(device=device)]:
                free_memory_that_is_still_written()
                holds(state, maploc.load(file.name, form))
    print("- Each form of map_location gives PyTorch's values, after the work on the current stream.")

    before = allocated()
    loaded = maploc.load(file.name, device)
    assert loaded["row"].untyped_storage().data_ptr() == loaded["weight"].data_ptr()
    assert not on_gpu or allocated() - before >= state["weight"].nbytes
    kept = loaded["odd"]
    del loaded
    assert allocated() - before <= 512 and kept.untyped_storage().nbytes() == 12
    print("- Ties hold." + " PyTorch counts the memory, and one small tensor keeps only itself." * on_gpu)

    layer = torch.nn.Linear(2048, 2048, device=device, dtype=torch.bfloat16)
    assert maploc.load_into(layer, file.name, strict=False).unexpected_keys == ["odd", "row"]
    holds({name: state[name].bfloat16() for name in ["weight", "bias"]}, layer.state_dict())
    print("- load_into fills and casts a module's parameters.")
