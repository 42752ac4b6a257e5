"""What the suites share, above all the comparison of two whole loaded objects."""

import collections
import contextlib
import io
import os
import pickle
import sys
import tempfile
import types
import unittest
import warnings
from pathlib import Path

import maploc
import numpy
import torch

TESTS = Path(__file__).resolve().parent.parent
FIXTURES = TESTS / "fixtures"
# Other people's files, which are not part of the repository.
CORPUS = Path(os.environ.get("MAPLOC_CORPUS", TESTS.parent.parent / "shared" / "corpus"))
sys.path += [str(TESTS / "fixtures"), str(TESTS / "differential")]
import describe  # noqa: E402, F401
import writing  # noqa: E402, F401

SCALARS = (type(None), bool, int, float, complex, str, bytes, numpy.generic)
CONSTANTS = (type, torch.dtype, torch.device, torch.layout, torch.qscheme, torch.memory_format)
PARTS = {
    torch.sparse_coo: ["_indices", "_values"],
    torch.sparse_csr: ["crow_indices", "col_indices", "values"],
    torch.sparse_bsr: ["crow_indices", "col_indices", "values"],
    torch.sparse_csc: ["ccol_indices", "row_indices", "values"],
    torch.sparse_bsc: ["ccol_indices", "row_indices", "values"],
}


class Unknown:
    """For PyTorch's side: notes what pickle does to an instance of a class that is not to be imported."""

    def __new__(cls, *args, **kwargs):
        made = super().__new__(cls)
        vars(made).update(args=args, kwargs=kwargs, state=None, items=[], entries={})
        return made

    def __init__(self, *args, **kwargs):
        pass

    def __setstate__(self, state):
        self.state = state

    def __setitem__(self, key, value):
        self.entries[key] = value

    def extend(self, items):
        self.items.extend(items)


class Unpickler(pickle.Unpickler):
    """Imports only what rebuilds tensors, arrays and plain containers."""

    MODULES = {"torch", "torch._utils", "torch._tensor", "torch.serialization", "torch.nn.parameter", "collections"}
    NAMES = {"set", "frozenset", "bytes", "bytearray", "complex", "encode", "dict", "list", "tuple", "int", "long"}
    NAMES |= {"float", "str", "unicode", "bool", "object"}

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.unknown = {}

    def find_class(self, module, name):
        if name == "_reconstructor":
            return lambda kind, base, value: kind() if value is None else kind(value)
        if name == "_load_from_bytes":
            return lambda data: torch.load(io.BytesIO(data), "cpu", weights_only=False)
        is_plain = module in ("builtins", "__builtin__", "_codecs") and name in self.NAMES
        if module in self.MODULES or module.startswith("numpy") or is_plain or name == "UntypedStorage":
            return super().find_class(module, name)
        name = f"{module}.{name}".replace("__builtin__.", "builtins.")
        return self.unknown.setdefault(name, type("Unknown", (Unknown,), {"name": name, "dump_patches": False}))


inert_pickle = types.SimpleNamespace(
    __name__="inert_pickle", Unpickler=Unpickler, load=lambda file, **options: Unpickler(file, **options).load()
)


def bytes_of(storage):
    if storage.device.type == "meta" or storage.nbytes() == 0:
        return b""
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage).cpu().clone().numpy().tobytes()


class Comparison:
    """Holds our object against PyTorch's: types, contents, and which parts are one object or share a storage."""

    def __init__(self):
        self.ours, self.theirs = {}, {}
        self.tensors = 0

    def equal(self, ours, theirs, path):
        assert ours == theirs, f"{path}: {ours!r:.200}, not {theirs!r:.200}"

    def is_new(self, ours, theirs, our_key, their_key, path):
        known = (self.ours.get(our_key, [None])[0], self.theirs.get(their_key, [None])[0])
        assert known in [(None, None), (their_key, our_key)], f"{path}: shared on one side only"
        self.ours[our_key], self.theirs[their_key] = (their_key, ours), (our_key, theirs)  # kept, so ids stay unique
        return known == (None, None)

    def storage(self, ours, theirs, path):
        self.equal((ours.device, ours.nbytes()), (theirs.device, theirs.nbytes()), f"{path}'s storage")
        if ours.nbytes() and self.is_new(ours, theirs, ("storage", ours._cdata), ("storage", theirs._cdata), path):
            assert bytes_of(ours) == bytes_of(theirs), f"{path}: other bytes"

    def tensor(self, ours, theirs, path):
        self.tensors += 1
        for fact in ["dtype", "device", "layout", "requires_grad", "is_leaf", "is_nested"]:
            self.equal(getattr(ours, fact), getattr(theirs, fact), f"{path}.{fact}")
        self.any(vars(ours), vars(theirs), f"{path}.__dict__")
        calls = ["size", "stride", "storage_offset", "is_conj", "is_neg", "_is_view"]
        if ours.is_nested:
            calls = ["values", "_nested_tensor_size", "_nested_tensor_strides"]
        elif ours.layout in PARTS:
            calls = ["size", *PARTS[ours.layout], *["is_coalesced"] * ours.is_sparse]
        elif type(ours).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
            self.storage(ours.untyped_storage(), theirs.untyped_storage(), path)
        if ours.is_quantized and ours.qscheme() == torch.per_tensor_affine:
            calls += ["qscheme", "q_scale", "q_zero_point"]
        elif ours.is_quantized:
            calls += ["qscheme", "q_per_channel_scales", "q_per_channel_zero_points", "q_per_channel_axis"]
        for call in calls:
            self.any(getattr(ours, call)(), getattr(theirs, call)(), f"{path}.{call}()")

    def inert(self, ours, theirs, path):
        self.equal((type(ours), ours.name_), (maploc.Object, type(theirs).name), path)
        for field in ["args", "kwargs", "state", "items", "entries"]:
            self.contents(getattr(ours, field + "_"), getattr(theirs, field), f"{path}.{field}")

    def any(self, ours, theirs, path="root"):
        if isinstance(theirs, type) and issubclass(theirs, Unknown):
            self.equal(ours, maploc.Global(theirs.name), path)
        elif isinstance(theirs, numpy.dtype):
            self.equal(numpy.dtype(ours.args_[0]), theirs.newbyteorder("="), path)
        elif isinstance(theirs, numpy.ndarray | numpy.generic) and theirs.dtype.kind not in "biufc":
            self.equal(type(ours), maploc.Object, path)
        elif isinstance(theirs, SCALARS + CONSTANTS):
            self.equal((type(ours), repr(ours)), (type(theirs), repr(theirs)), path)
        elif isinstance(theirs, tuple | frozenset) or self.is_new(ours, theirs, id(ours), id(theirs), path):
            self.contents(ours, theirs, path)

    def contents(self, ours, theirs, path):
        if isinstance(theirs, Unknown):
            return self.inert(ours, theirs, path)
        self.equal(type(ours), type(theirs), path)
        if isinstance(theirs, torch.Tensor):
            self.tensor(ours, theirs, path)
        elif isinstance(theirs, torch.TypedStorage):
            self.equal(ours.dtype, theirs.dtype, path)
            self.storage(ours._untyped_storage, theirs._untyped_storage, path)
        elif isinstance(theirs, numpy.ndarray):
            native = theirs.astype(theirs.dtype.newbyteorder("="))
            self.equal((ours.dtype, ours.shape, ours.tobytes()), (native.dtype, native.shape, native.tobytes()), path)
        elif isinstance(theirs, dict | list | tuple | collections.deque):
            self.equal(len(ours), len(theirs), f"len({path})")
            for position, (mine, other) in enumerate(zip(ours, theirs, strict=True)):
                self.any(mine, other, f"{path}[{position}]")
                if isinstance(theirs, dict):
                    self.any(ours[mine], theirs[other], f"{path}[{mine!r}]")
            for attribute in ["__dict__", "default_factory", "maxlen"]:
                if hasattr(theirs, attribute):
                    self.any(getattr(ours, attribute), getattr(theirs, attribute), f"{path}.{attribute}")
        elif hasattr(theirs, "__dict__"):
            self.any(vars(ours), vars(theirs), f"{path}.__dict__")
        else:
            self.equal(ours, theirs, path)


def assert_same(ours, theirs):
    comparison = Comparison()
    comparison.any(ours, theirs)
    return comparison.tensors


def raised_by(function):
    """Unlike assertRaises, it leaves the traceback as a program would have it."""
    try:
        function()
    except BaseException as exception:
        return exception
    raise AssertionError("nothing was raised")


def open_files():
    """To subtract from a later answer. Their number may fall at any time: a server of an earlier test hangs up."""
    files = collections.Counter()
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            files[os.readlink(f"/proc/self/fd/{descriptor}")] += 1
    return files


class Case(unittest.TestCase):
    def setUp(self):
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")  # typed storages, quantized tensors and TorchScript are deprecated
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.files = 0
        torch.manual_seed(0)

    def save(self, value, **options):
        self.files += 1
        path = self.folder / f"{self.files}.pt"
        torch.save(value, path, **options)
        return path

    def both(self, value, map_location=None, **options):
        """Saves the value in both formats, loads each both ways, and gives our result for the zip."""
        for zipped in [False, True]:
            path = self.save(value, _use_new_zipfile_serialization=zipped, **options)
            ours = maploc.load(path, map_location)
            assert_same(ours, torch.load(path, map_location, weights_only=False))
        return ours

    def zipped(self, value, map_location=None):
        """The same for what only the zip format holds, against weights_only."""
        path = self.save(value)
        ours = maploc.load(path, map_location)
        assert_same(ours, torch.load(path, map_location, weights_only=True))
        return ours
