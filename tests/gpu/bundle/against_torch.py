"""against_torch.py PROGRAMS DEVICE: libmaploc.so in PyTorch's own process, held against PyTorch on one device.

No line depends on the device, so a run with "cpu" rehearses all that a run with "cuda:0" does.
Prints a line of Markdown for each check, and exits with 77 if this PyTorch will not do.
"""

import ctypes
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path

import torch
from torch.jit._serialization import load as jit_load  # PyTorch 2.16 no longer exports torch.jit.load

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"
sys.path.append(str(FIXTURES))
from describe import INTEGER_OF_SIZE, crc32, leaves  # noqa: E402

FILES = ["linear.pt", "state-dict-cuda.pt", "devices.pt", "devices-legacy.pt", "views.pt", "views-legacy.pt"]
FILES += ["big-endian.pt", "nested.pt", "dtypes-legacy.pt", "training.pt", "training-legacy.pth.tar"]
UNSUPPORTED = 6  # MAPLOC_ERROR_UNSUPPORTED


class Error(ctypes.Structure):
    _fields_ = [("code", c_int), ("system_error", c_int), ("device", c_int32 * 2), ("position", c_int64)]
    _fields_ += [("message", ctypes.c_char * 2048)]


class Map(ctypes.Structure):
    _fields_ = [("kind", c_int), ("device", c_int32 * 2), ("string", c_char_p), ("entries", c_void_p)]
    _fields_ += [("count", c_size_t), ("callback", c_void_p), ("user", c_void_p)]


class Library:
    """The few calls of maploc.h that the checks need."""

    def __init__(self, path: Path) -> None:
        self.c, self.error = ctypes.CDLL(str(path)), Error()
        error = ctypes.POINTER(Error)
        for function, result, *arguments in (
            (self.c.maploc_map_string, Map, c_char_p),
            (self.c.maploc_load, c_void_p, c_char_p, Map, c_void_p, error),
            (self.c.maploc_close, None, c_void_p),
            (self.c.maploc_find, c_void_p, c_void_p, c_char_p),
            (self.c.maploc_digest, c_int, c_void_p, ctypes.POINTER(c_uint32), error),
            (self.c.maploc_to_dlpack, c_void_p, c_void_p, error),
            (ctypes.pythonapi.PyCapsule_New, ctypes.py_object, c_void_p, c_char_p, c_void_p),
        ):
            function.restype, function.argtypes = result, arguments

    def require(self, worked: object) -> None:
        if not worked:
            raise RuntimeError(self.error.message.decode())

    @contextmanager
    def load(self, path: Path, device: str) -> Iterator[int]:
        text = device.encode()  # the map borrows it
        model = self.c.maploc_load(bytes(path), self.c.maploc_map_string(text), None, self.error)
        self.require(model)
        try:
            yield model
        finally:
            self.c.maploc_close(model)

    def find(self, model: int, name: str) -> int:
        tensor = self.c.maploc_find(model, name.encode())
        assert tensor, f"{name} is missing"
        return tensor

    def digest(self, tensor: int) -> str:
        crc = c_uint32()
        self.require(self.c.maploc_digest(tensor, crc, self.error) == 0)
        return f"{crc.value:08x}"

    def lend(self, tensor: int) -> torch.Tensor | None:
        """None for what DLPack cannot describe."""
        loan = self.c.maploc_to_dlpack(tensor, self.error)
        self.require(loan or self.error.code == UNSUPPORTED)
        return torch.from_dlpack(ctypes.pythonapi.PyCapsule_New(loan, b"dltensor", None)) if loan else None


def bits(tensor: torch.Tensor) -> torch.Tensor:
    plain = tensor.detach().resolve_conj().resolve_neg()
    plain = torch.view_as_real(plain) if plain.is_complex() else plain
    return plain.view(INTEGER_OF_SIZE[plain.element_size()])


def compare(paths: list[Path]) -> str:
    """Each tensor is read back by the library, and also lent to PyTorch, which compares it on the device."""
    read_back = lent = 0
    for path in paths:
        root = torch.load(path, map_location=DEVICE, weights_only=False)
        with LIBRARY.load(path, DEVICE) as model:
            for name, theirs in leaves(root):
                if not isinstance(theirs, torch.Tensor) or not theirs.numel():
                    continue
                tensor, where = LIBRARY.find(model, name), f"{path.name}: {name}"
                assert LIBRARY.digest(tensor) == crc32(theirs.cpu()), f"{where} has other values"
                read_back += 1
                if (ours := LIBRARY.lend(tensor)) is not None:
                    assert (ours.device, ours.dtype) == (theirs.device, theirs.dtype), f"{where} is {ours.type()}"
                    assert torch.equal(bits(ours), bits(theirs)), f"{where} has other values on the device"
                    lent += 1
    assert read_back
    return f"{read_back} tensors equal to the bit, {lent} of them also compared in place through DLPack"


def fixtures_arrive_as_with_torch_load(folder: Path) -> str:
    return compare([FIXTURES / "made" / name for name in FILES])


def what_it_saves_from_the_device_arrives_too(folder: Path) -> str:
    large = torch.randn(3000, 4097).to(DEVICE)  # many chunks, and rows that end inside them
    state = {"large": large, "tied": large, "transposed": large[:64].t(), "columns": large[5:, 7::300]}
    for dtype in (torch.float16, torch.bfloat16, torch.float64, torch.float8_e4m3fn, torch.int64, torch.bool):
        state[str(dtype)] = torch.randn(33, 65).mul(9).to(dtype).to(DEVICE)
    torch.save(state, folder / "saved.pt")
    return compare([folder / "saved.pt"])


def a_remapped_model_runs_on_the_device(folder: Path) -> str:
    """The model has devices written into its code, so no map_location could move it."""
    path = FIXTURES / "made/traced-cpu.pt"
    x = torch.randn(5, 4)
    expected = jit_load(str(path))(x)
    # By way of a device that is not here, so that PyTorch would refuse whatever a remap missed.
    for step, devices in enumerate(("cpu=cuda:99", f"cuda:99={DEVICE}")):
        command = [PROGRAMS / "maploc", "remap", path, path := folder / f"{step}.pt", "--map-location", devices]
        subprocess.run(command, stdout=sys.stderr, check=True)
    got = jit_load(str(path))(x.to(DEVICE))
    torch.testing.assert_close(got, expected.to(DEVICE), rtol=1e-4, atol=1e-4)
    return f"loaded with no map_location, it gives the original's result on {got.device}"


CHECKS = [
    fixtures_arrive_as_with_torch_load,
    what_it_saves_from_the_device_arrives_too,
    a_remapped_model_runs_on_the_device,
]


def main() -> int:
    warnings.simplefilter("ignore")
    print(f"PyTorch {torch.__version__}, on {DEVICE}:\n")
    if torch.__version__ < (2, 11) or not torch.get_device_module(DEVICE).is_available():
        return 77
    torch.manual_seed(0)
    failed = 0
    for check in CHECKS:
        with tempfile.TemporaryDirectory() as folder:
            try:
                result = f"passed: {check(Path(folder))}"
            except Exception as error:
                traceback.print_exc()
                result = f"**failed**: {' '.join(str(error).split())[:200]}"
                failed += 1
        print(f"- {check.__name__.replace('_', ' ')}: {result}")
    return 1 if failed else 0


if __name__ == "__main__":
    PROGRAMS, DEVICE = Path(sys.argv[1]), sys.argv[2]
    LIBRARY = Library(PROGRAMS / "libmaploc.so.1")
    sys.exit(main())
