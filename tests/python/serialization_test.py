"""The behaviours of loading that PyTorch's own serialization tests ask for. docs/python.md lists those that differ."""

import argparse
import collections
import functools
import gzip
import io
import itertools
import mmap
import os
import pickle
import types
import warnings

import maploc
import numpy
import torch
from support import FIXTURES, Case, assert_same, raised_by, writing
from torch import nn


class Calls:
    """Is pickled as that call."""

    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


class Tagged(torch.Tensor):
    pass


class Stateful(torch.Tensor):
    def __getstate__(self):
        return ("note", self.note)

    def __setstate__(self, state):
        self.note = state[1] + " again"


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        made = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        made.inner = inner
        return made

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError


class Slotted:
    __slots__ = ("left", "right")

    def __eq__(self, other):
        return (self.left, self.right) == (other.left, other.right)


Point = collections.namedtuple("Point", "x y")


class Objects(Case):
    def test_plain_data(self):
        values = [None, True, 7, -(2**31), 2**64, -(2**200), 0.1, float("nan"), 1 - 2j, "größe", "\udc80", b"\xff\0"]
        values += [bytearray(b"ab"), {1, 2}, (), (1, (2,)), collections.Counter("aab"), list(range(3000))]
        values += [torch.Size([2, 3]), torch.float16, torch.sparse_csr, torch.per_channel_affine]
        values += [torch.device(name) for name in ["cpu", "cpu:0", "cuda", "cuda:1"]]
        values += [{(1, 2): 3, None: 4, torch.int8: 5}]
        self.zipped(values)
        more = [frozenset([1]), collections.deque([1], 4), collections.defaultdict(list, a=[1]), b"", torch.ones(1)]
        for protocol in range(1, 6):
            self.both(values + more, pickle_protocol=protocol)

    def test_identity_and_cycles(self):
        shared, loop = {"t": torch.ones(2)}, ([],)
        shared["self"] = shared
        loop[0].append(loop)
        ours = self.both([shared, shared, shared["t"], loop])
        self.assertIs(ours[3][0][0], ours[3])

    def test_ties_between_tensors_and_storages_survive_another_save(self):
        base = torch.randn(5, 5)
        ours = self.both([base, base, base.t(), base.view(-1)[3:7], base.storage(), base.storage(), base.clone()])
        for loaded in [ours, torch.load(self.save(ours), weights_only=True)]:
            loaded[0].fill_(9)
            self.assertEqual([loaded[2][1, 0], loaded[3][0], loaded[4][24], loaded[5][0]], [9] * 4)
            self.assertTrue(torch.equal(loaded[6], base))

    def test_untyped_and_empty_storages(self):
        empty = torch.tensor([])
        self.zipped([torch.arange(3).untyped_storage(), empty, empty.storage(), torch.tensor([], dtype=torch.int8)])

    def test_parts_of_storages_from_before_0_4(self):
        path = FIXTURES / "old" / "storage-views.pth"
        assert_same(maploc.load(path, "cpu"), torch.load(path, "cpu", weights_only=False))

    def test_old_ways_to_pickle_a_tensor(self):
        tensor = torch.randn(20).as_strided([2, 2], [7, 2], 3)
        geometry = (tensor.storage(), 3, (2, 2), (7, 2))
        self.both([Calls(torch.Tensor, (), geometry)])
        self.both([Calls(torch._utils._rebuild_tensor, geometry)])

    def test_parameters_gradients_and_attributes(self):
        plain, parameter = torch.ones(2, requires_grad=True), nn.Parameter(torch.ones(2))
        plain.note, parameter.other = "x", plain
        ours = self.zipped(
            [plain, parameter, nn.Parameter(torch.ones(1), False), torch.ones(2, requires_grad=True) * 2]
        )
        (ours[0] * ours[1]).sum().backward()
        self.assertEqual(ours[1].grad.tolist(), [1, 1])

    def test_state_dicts_of_training(self):
        model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 5])
        model(torch.randn(4, 2)).sum().backward()
        optimizer.step()
        ours = self.zipped([model.state_dict(), optimizer.state_dict(), schedule.state_dict()])
        self.assertEqual(ours[0]._metadata["1"], {"version": 2})

    def test_conjugate_and_negative_views_stay_views(self):
        tensor = torch.randn(3, dtype=torch.cfloat)
        self.zipped([tensor, tensor.conj(), tensor._neg_view(), tensor.conj()._neg_view()])

    def test_newer_dtypes_and_their_views(self):
        for dtype in [torch.float8_e5m2, torch.float8_e4m3fn, torch.complex32, torch.uint16]:
            tensor = torch.arange(8.0).to(dtype)
            self.zipped([tensor, tensor[1::2]])

    def test_meta(self):
        self.zipped(nn.Linear(2**20, 2**20, device="meta").state_dict(keep_vars=True))

    def test_sparse_and_quantized(self):
        dense = torch.eye(4)
        sparse = [dense.to_sparse(), torch.sparse_coo_tensor([[1, 1]], [1.0, 2.0], [3]), dense.to_sparse_csr()]
        self.both([*sparse, dense.to_sparse_csc(), dense.to_sparse_bsr((2, 2)), dense.to_sparse_bsc((2, 2))])
        by_channel = torch.quantize_per_channel(dense, torch.rand(4) + 1, torch.arange(4), 1, torch.qint8)
        self.both([torch.quantize_per_tensor(dense, 0.1, 3, torch.quint8), by_channel])

    def test_sparse_indices_are_checked(self):
        rebuild, values = torch._utils._rebuild_sparse_tensor, torch.ones(2)
        damaged = [(torch.sparse_coo, (torch.tensor([[0, 5], [0, 1]]), values, (2, 2)))]
        compressed = (torch.tensor([1, 1, 2]), torch.tensor([0, 1]))
        damaged += [(layout, (*compressed, values, (2, 2))) for layout in [torch.sparse_csr, torch.sparse_csc]]
        blocks = values.view(2, 1, 1)
        damaged += [(layout, (*compressed, blocks, (2, 2))) for layout in [torch.sparse_bsr, torch.sparse_bsc]]
        for arguments in damaged:
            with self.assertRaisesRegex(RuntimeError, "indices"):
                maploc.load(self.save(Calls(rebuild, arguments)))

    def test_a_tensor_outside_its_storage(self):
        storage = torch.ones(2).storage()
        outside = Calls(torch._utils._rebuild_tensor_v2, (storage, 0, (9,), (1,), False, None))
        # The library looks at no hooks, so the package has to.
        hidden = Calls(torch._utils._rebuild_tensor_v2, (storage, 0, (2,), (1,), False, outside))
        for value in [outside, hidden]:
            for framework in ["torch", "numpy"]:
                self.assertRaises(maploc.Error, maploc.load, self.save(value), framework=framework)
        self.assertRaises(maploc.Error, maploc.load, self.save(Calls(torch.Tensor, (), (storage, 0, (9,), (1,)))))

    def test_both_byte_orders(self):
        for path in [FIXTURES / "made" / "big-endian.pt"]:
            assert_same(maploc.load(path, "cpu"), torch.load(path, "cpu", weights_only=True))
        self.addCleanup(torch.serialization.set_default_load_endianness, None)
        torch.serialization.set_default_load_endianness(torch.serialization.LoadEndianness.BIG)
        self.assertRaisesRegex(maploc.Error, "set_default_load_endianness", maploc.load, path)

    def test_strings_of_python_2(self):
        path = FIXTURES / "old" / "python2-strings.pth"
        file = writing.legacy(["placeholder", torch.ones(1)]).replace(b"X\x0b\0\0\0placeholder", b"U\x02\xc3\xa9")
        for options, text in [({}, "é"), ({"encoding": "latin1"}, "Ã©"), ({"encoding": "bytes"}, b"\xc3\xa9")]:
            self.assertEqual(maploc.load(io.BytesIO(file), **options)[0], text)
        self.assertRaises(UnicodeDecodeError, maploc.load, io.BytesIO(file), encoding="ascii")
        self.assertTrue(maploc.load(path, "cpu"))

    def test_numpy(self):
        array = numpy.arange(6, dtype="f4").reshape(2, 3)
        ours = self.both([array, array.T, numpy.zeros((0, 2)), numpy.float64(0.5), numpy.int8(-3), torch.ones(1)])
        self.assertTrue(ours[0].flags.writeable)


class Classes(Case):
    def test_no_code_runs(self):
        marker = self.folder / "made"
        for call in [(os.mkdir, (str(marker),)), (exec, (f"open({str(marker)!r}, 'w')",))]:
            for weights_only in [None, True, False]:
                ours = maploc.load(self.save(Calls(*call)), weights_only=weights_only)
                self.assertEqual((type(ours), ours.args_), (maploc.Object, call[1]))
        self.assertFalse(marker.exists())

    def test_harmless_classes_are_not_abused(self):
        import codecs

        for call in [(bytearray, (2**40,)), (codecs.encode, ("text", "rot13")), (set, (), {"a": 1})]:
            self.assertRaises(maploc.Error, maploc.load, self.save(Calls(*call)))
        deep = writing.legacy({"key": torch.ones(1)}).replace(b"X\x03\0\0\0key", b")" + b"\x85" * 5000)
        self.assertRaisesRegex(maploc.Error, "nested", maploc.load, io.BytesIO(deep))

    def test_an_unknown_class_shows_its_name_and_state(self):
        path = self.save([argparse.Namespace(rate=0.5), Point(1, 2), nn.Linear(1, 2), nn.ReLU])
        options, point, module, kind = maploc.load(path)
        self.assertEqual(repr(options), "maploc.Object('argparse.Namespace', state={'rate': 0.5})")
        self.assertEqual((options.rate, list(point), module.weight.shape), (0.5, [1, 2], (2, 1)))
        self.assertEqual(kind, maploc.Global("torch.nn.modules.activation.ReLU"))
        self.assertRaisesRegex(AttributeError, "maploc.state_dict", getattr, module, "eval")
        self.assertRaisesRegex(TypeError, "maploc.load_into", module, torch.ones(1))
        with self.assertWarnsRegex(maploc.LoadWarning, "argparse.Namespace"):
            maploc.load(path, weights_only=False)

    def test_classes_that_the_user_allows(self):
        slotted, stateful, tagged = Slotted(), torch.ones(2).as_subclass(Stateful), torch.ones(2).as_subclass(Tagged)
        slotted.left, slotted.right, stateful.note, tagged.tag = 1, 2, "once", 3
        values = [argparse.Namespace(t=torch.ones(1)), Point(1, 2), slotted, stateful, tagged, Wrapper(torch.ones(3))]
        with torch.serialization.safe_globals([argparse.Namespace, Point, Slotted, Stateful, Tagged, Wrapper]):
            path = self.save(values)
            ours = maploc.load(path)
            assert_same(ours, torch.load(path, weights_only=False))
            self.assertEqual(ours[3].note, "once again")
            self.assertTrue(maploc.load(path, "meta")[5].is_meta)
        ours = maploc.load(path)
        self.assertEqual({type(value) for value in ours}, {maploc.Object})
        self.assertEqual((ours[4].tag, ours[4].args_[0].tolist(), ours[5].inner.shape), (3, [1, 1], (3,)))

    def test_the_system_cannot_be_allowed(self):
        with torch.serialization.safe_globals([os.mkdir]):
            maploc.load(self.save(Calls(os.mkdir, (str(self.folder / "made"),))))
        self.assertFalse((self.folder / "made").exists())

    def test_other_keywords(self):
        path = self.save(1)
        self.assertEqual(maploc.load(path, None, pickle, weights_only=True, mmap=None), 1)
        self.assertRaisesRegex(ValueError, "pickle_module", maploc.load, path, pickle_module=types.ModuleType("dill"))
        self.assertRaises(TypeError, maploc.load, path, buffers=[])

    def test_an_ordinary_load_warns_of_nothing(self):
        path = self.save(nn.Linear(2, 2).state_dict())
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            maploc.load(path, weights_only=False)


class Bare:
    """A file object with only those methods of a BytesIO."""

    def __init__(self, data, *methods):
        file = io.BytesIO(data)
        for method in methods:
            setattr(self, method, getattr(file, method))


class Files(Case):
    value = {"small": torch.arange(3), "large": torch.arange(3e6)}

    def test_kinds_of_path(self):
        path = self.save(self.value).rename(self.folder / "重み.pt")
        for given in [path, str(path), bytes(path)]:
            assert_same(maploc.load(given), self.value)
        self.assertRaises(FileNotFoundError, maploc.load, self.folder / "absent.pt")

    def test_kinds_of_file_object(self):
        for data in [writing.saved(self.value), writing.legacy(self.value)]:
            (plain := self.folder / "plain").write_bytes(data)
            (packed := self.folder / "packed").write_bytes(gzip.compress(data, 0))
            files = [io.BytesIO(data), plain.open("rb"), plain.open("r+b"), plain.open("rb", 0), gzip.open(packed)]
            files += [Bare(data, "read", "seek", "tell"), Bare(data, "read")]
            files += [without_read := Bare(data, "readinto", "seek", "tell")]
            without_read.read = None
            for file in files:
                assert_same(maploc.load(file), self.value)
                getattr(file, "close", list)()

    def test_several_objects_in_one_file(self):
        data = pickle.dumps(41) + writing.legacy(self.value) + writing.legacy("text") + pickle.dumps(43)
        (path := self.folder / "several").write_bytes(data + writing.saved(self.value))
        for file in [io.BytesIO(path.read_bytes()), path.open("rb")]:
            with file:
                self.assertEqual(pickle.load(file), 41)
                assert_same(maploc.load(file), self.value)
                self.assertEqual((maploc.load(file), pickle.load(file)), ("text", 43))
                assert_same(maploc.load(file), self.value)

    def test_a_tensor_that_looks_like_the_end_of_a_zip(self):
        self.both(torch.tensor([*b"PK\5\6", *[0] * 100], dtype=torch.uint8))

    def test_the_error_of_a_file_object_comes_through(self):
        class Failing(io.BytesIO):
            def readinto(self, buffer):
                if len(buffer) > 200_000:
                    raise ConnectionError("gone")
                return super().readinto(buffer)

        self.assertRaisesRegex(ConnectionError, "gone", maploc.load, Failing(writing.saved(self.value)))
        self.assertRaisesRegex(TypeError, "binary", maploc.load, io.StringIO("text"))

    def test_every_call_raises_what_any_read_raised(self):
        class Failing(io.BytesIO):
            def readinto(self, buffer):
                self.reads -= 1
                if self.reads == 0:
                    raise self.failure
                return super().readinto(buffer)

        module, out = nn.Linear(600, 600), self.folder / "out.pt"
        calls = [maploc.load, maploc.state_dict, maploc.check, lambda f: maploc.start(f).finish()]
        calls += [lambda f: maploc.load_into(module, f), lambda f: maploc.convert(f, out)]
        calls += [lambda f: maploc.remap(f, out, "cuda:1")]
        for data in [writing.saved(module.state_dict()), writing.legacy(module.state_dict())]:
            for call, kind in itertools.product(calls, [KeyboardInterrupt, ValueError]):
                (file := Failing(data)).reads = 0
                call(file)
                self.assertLess(file.reads, 0)
                for read in range(-file.reads):
                    file = Failing(data)
                    file.reads, file.failure = read + 1, kind()
                    self.assertIs(raised_by(functools.partial(call, file)), file.failure)

    def test_mmap_is_private(self):
        path = self.save(self.value)
        ours = maploc.load(path, mmap=True)
        self.assertIn(str(path), open("/proc/self/maps").read())
        assert_same(ours, self.value)
        ours["small"].zero_()
        assert_same(maploc.load(path, mmap=True), self.value)
        self.assertRaises(ValueError, maploc.load, io.BytesIO(path.read_bytes()), mmap=True)
        self.addCleanup(torch.serialization.set_default_mmap_options, mmap.MAP_PRIVATE)
        torch.serialization.set_default_mmap_options(mmap.MAP_SHARED)
        self.assertRaisesRegex(maploc.Error, "MAP_SHARED", maploc.load, path, mmap=True)

    def test_a_flipped_bit_is_found(self):
        data = bytearray(writing.saved(self.value))
        data[len(data) // 2] ^= 1
        with self.assertRaisesRegex(maploc.Error, '"large"') as caught:
            maploc.load(io.BytesIO(data))
        self.assertEqual(caught.exception.code, "checksum")
        self.assertEqual(pickle.loads(pickle.dumps(caught.exception)).code, "checksum")
