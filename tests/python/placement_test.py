"""map_location and policies."""

import json
import unittest
import weakref
from unittest import mock

import maploc
import torch
from maploc import _torch
from support import FIXTURES, Case, assert_same, writing
from torch import nn


class MapLocation(Case):
    def setUp(self):
        super().setUp()
        first = writing.on("cuda:0", torch.randn(3, 2))
        self.path = self.save(
            {"a": first, "tied": first[1], "b": writing.on("cuda:7", torch.ones(2)), "c": torch.ones(1)}
        )

    def test_each_form(self):
        forms = ["cpu", torch.device("cpu"), "meta", {"cuda:0": "cpu", "cuda:7": "meta"}, lambda storage, tag: storage]
        forms += [lambda storage, tag: None if tag == "cpu" else storage.clone().fill_(1)]
        for form in forms:
            with self.subTest(form):
                assert_same(maploc.load(self.path, form), torch.load(self.path, form, weights_only=True))

    def test_a_function_sees_each_storage_once_with_its_bytes(self):
        seen = {maploc.load: [], torch.load: []}
        for load, calls in seen.items():
            load(
                self.path,
                lambda storage, tag, calls=calls: calls.append((type(storage), storage.tolist(), tag)) or storage,
            )
        self.assertEqual(*seen.values())
        self.assertRaises(ZeroDivisionError, maploc.load, self.path, lambda storage, tag: 1 / 0)

    @unittest.skipIf(torch.cuda.is_available(), "needs a machine without a GPU")
    def test_our_forms_and_an_absent_device(self):
        for form in ["auto", {"cuda:*": "cpu"}, {"cuda:*": torch.device("cpu")}, "cuda:0=cpu,cuda:7=cpu"]:
            assert_same(maploc.load(self.path, form), torch.load(self.path, "cpu", weights_only=True))
        for form in [None, "cuda", {"cuda:7": "cpu"}]:
            with self.assertRaisesRegex(RuntimeError, '"a"') as caught:
                maploc.load(self.path, form)
            self.assertEqual(caught.exception.code, "no_device")
        self.assertRaises(RuntimeError, maploc.load, self.path, lambda storage, tag: None)
        self.assertRaises(ValueError, maploc.load, self.path, "gpu")
        self.assertRaises(TypeError, maploc.load, self.path, 0)

    def test_a_device_that_only_pytorch_knows(self):
        def restore(storage, tag):
            return storage.clone().fill_(7) if tag == "abacus:0" else None

        path = self.save([writing.on("abacus:0", torch.zeros(2, dtype=torch.uint8)), torch.zeros(1, dtype=torch.uint8)])
        self.assertRaisesRegex(maploc.Error, "abacus", maploc.load, path)
        with mock.patch("torch.serialization._package_registry", [*torch.serialization._package_registry]):
            torch.serialization.register_package(99, lambda storage: None, restore)
            for form in [None, "abacus:0", {"cpu": "abacus:0", "abacus:0": "cpu"}]:
                assert_same(maploc.load(path, form), torch.load(path, form, weights_only=True))

    def test_tensors_of_xla(self):
        ours = maploc.load(FIXTURES / "rare" / "xla.pt", "cpu")
        self.assertEqual({tensor.device.type for tensor in ours.values()}, {"cpu"})


class PyTorchsAllocator(Case):
    """The way that GPUs take, with the CPU as the device."""

    def setUp(self):
        super().setUp()
        patch = mock.patch.object(_torch.Torch, "choose_allocator", lambda self, devices: self.allocator)
        patch.start()
        self.addCleanup(patch.stop)

    def test_each_storage_is_pytorchs_own(self):
        base = torch.randn(7, 3)
        value = {"a": base, "view": base[2:], "byte": torch.ones(1, dtype=torch.uint8), "empty": torch.ones(0)}
        for ours in [self.zipped(value), maploc.load(self.save(value), policy={})]:
            self.assertEqual(ours["a"].untyped_storage()._cdata, ours["view"].untyped_storage()._cdata)
            self.assertTrue(torch.equal(ours["view"], value["view"]))
            self.assertTrue(ours["a"].untyped_storage().resizable())
            self.assertTrue(ours["byte"].untyped_storage().resizable())

    def test_a_storage_of_an_odd_size_is_awaited_while_its_larger_block_is_held(self):
        made, alive_at_waits = [], []

        def new_storage(nbytes, device):
            made.append(weakref.ref(storage := torch.UntypedStorage(nbytes, device=device)))
            return storage

        def wait(device):
            alive_at_waits.append([storage().nbytes() for storage in made if storage() is not None])

        path = self.save(torch.arange(3))
        with mock.patch.multiple(_torch, _new_storage=new_storage, wait_for_stream=wait):
            assert_same(maploc.load(path), torch.arange(3))
        self.assertEqual(alive_at_waits, [[64], [64, 24]])

    def test_failures(self):
        path = self.save([torch.ones(2), torch.ones(3)])
        for failure, raised in [(torch.OutOfMemoryError, maploc.Error), (KeyboardInterrupt, KeyboardInterrupt)]:
            with mock.patch("maploc._torch._new_storage", side_effect=[torch.UntypedStorage(64), failure]):
                self.assertRaises(raised, maploc.load, path)


class Policies(Case):
    def test_a_policy_gives_a_flat_dict(self):
        state = nn.Linear(4, 6).state_dict()
        path = self.save({"epoch": 3, "state_dict": state})
        policy = {"root": "state_dict", "cast": [{"pattern": "weight", "dtype": torch.bfloat16}]}
        policy["place"] = [{"pattern": "bias", "device": torch.device("meta")}]
        (file := self.folder / "policy.json").write_text(json.dumps(policy, default=str))
        for given in [policy, file, str(file)]:
            ours = maploc.load(path, policy=given)
            assert_same(ours, {"weight": state["weight"].bfloat16(), "bias": state["bias"].to("meta")})
        self.assertRaises(maploc.Error, maploc.load, path, policy={"only": ["absent"]})
        self.assertRaises(ValueError, maploc.load, path, policy={"cast": 5})
        self.assertRaises(FileNotFoundError, maploc.load, path, policy=self.folder / "absent.json")

    def test_warnings_are_shown(self):
        with self.assertWarns(maploc.LoadWarning):
            maploc.load(self.save({"a": torch.ones(1)}), policy={"exclude": ["a"]})

    def test_other_formats_are_flat(self):
        for name in [
            "dtypes.safetensors",
            "model.safetensors.index.json",
            "pytorch_model.bin.index.json",
            "scripted.pt",
        ]:
            ours = maploc.load(FIXTURES / "made" / name, lambda storage, tag: storage)
            self.assertEqual((type(ours), list(ours)), (dict, list(maploc.open(FIXTURES / "made" / name))))

    def test_listing_checking_and_remapping(self):
        path = self.save({"w": writing.on("cuda:9", torch.ones(2, 3)).t()})
        with maploc.open(path) as index:
            self.assertEqual((index.format, index.metadata), ("zip", {}))
            self.assertEqual(index["w"], ("w", "float32", (3, 2), (1, 3), 0, 24, 0, "cuda:9", None))
            self.assertEqual(index.load("cpu")["w"].sum(), 6)
        self.assertRaises(ValueError, index.load)
        index = FIXTURES / "made" / "model.safetensors.index.json"
        self.assertEqual(maploc.open(index).metadata, json.loads(index.read_text())["metadata"])
        self.assertTrue(maploc.check(path, "cpu"))
        self.assertFalse(report := maploc.check(path))
        self.assertIn("absent_device", [finding.kind for finding in report.findings])
        self.assertTrue(maploc.remap(path, self.folder / "out.pt", {"cuda:9": torch.device("cpu")}))
        self.assertEqual(torch.load(self.folder / "out.pt", weights_only=True)["w"].sum(), 6)

    def test_converting(self):
        state = nn.Linear(8, 8).state_dict()
        path, policy = self.save({"state_dict": state}), {"root": "state_dict"}
        for name, options in [("a.safetensors", {}), ("b", {"format": "torch"}), ("c", {"shard_size": 100})]:
            self.assertTrue(maploc.convert(path, self.folder / name, policy=policy, **options))
            torch.testing.assert_close(dict(maploc.load(self.folder / name)), dict(state), rtol=0, atol=0)
        self.assertEqual([maploc.open(self.folder / name).format for name in "bc"], ["zip", "shards"])
        maploc.convert(path, self.folder / "d.safetensors", metadata={"by": "me"})
        self.assertEqual(maploc.open(self.folder / "d.safetensors").metadata["by"], "me")
        self.assertRaises(ValueError, maploc.convert, path, self.folder / "e", shard_size="many")
