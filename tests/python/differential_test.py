"""Whole objects against torch.load: random checkpoints, the fixtures and the corpus."""

import json
import os
import unittest

import maploc
import torch
from support import CORPUS, FIXTURES, Case, Unpickler, assert_same, describe, inert_pickle

PICKLED = ("zip", "legacy", "tar", "pickle")
# We make tensors of classes that PyTorch lacks. The test of flat tensors holds their values.
REBUILT = ("earliest-tensors.pth", "variables.pth", "fastai.pt")


def by_pytorch(path, format, map_location="cpu"):
    if format == "pickle":
        with path.open("rb") as file:
            return Unpickler(file, encoding="latin1").load()
    return torch.load(path, map_location, inert_pickle, weights_only=False, encoding="latin1")


def checkpoints():
    """Each file or folder that the library opens, with its format and PyTorch's answers."""
    for root in [FIXTURES, CORPUS]:
        for answers in sorted(root.glob("*/*.expected.json")):
            expected = json.loads(answers.read_text())
            path = answers.with_name(answers.name.removesuffix(".expected.json"))
            if "tensors" not in expected:
                continue
            try:
                format = maploc.open(path).format
            except maploc.Error:
                continue
            yield path, format, expected


class Differential(Case):
    def test_the_comparison_sees_differences(self):
        tensor = torch.arange(4.0)
        for ours, theirs in [
            ([tensor, tensor[:]], [tensor, tensor]),
            ([tensor, tensor.clone()], [tensor, tensor.detach()]),
            (tensor + 1, tensor),
            (torch.nn.Parameter(tensor, False), tensor),
            ({"a": 1}, {"a": True}),
            (dict(torch.nn.ReLU().state_dict()), torch.nn.ReLU().state_dict()),
        ]:
            self.assertRaises(AssertionError, assert_same, ours, theirs)

    @unittest.skipUnless(hasattr(torch, "float4_e2m1fn_x2"), "needs today's PyTorch")
    def test_random_checkpoints(self):
        import generate

        tensors = 0
        for seed in range(int(os.environ.get("MAPLOC_CASES", 300))):
            case = generate.Case(seed)
            if case.format in ("safetensors", "shards"):
                continue
            with self.subTest(seed=seed, case=str(case)):
                path = case.write(self.folder)
                target = {tag: case.choice(["cpu", "meta"]) if case.to_meta else "cpu" for tag in [*case.tags, "cpu"]}
                theirs = by_pytorch(path, case.format, target)
                tensors += assert_same(maploc.load(path, target), theirs)
        self.assertGreater(tensors, 500)

    def test_files_that_weights_only_opens(self):
        opened = 0
        for path, format, _ in checkpoints():
            try:
                theirs = torch.load(path, "cpu", weights_only=True) if format in PICKLED else None
            except Exception:
                continue
            if theirs is not None:
                opened += 1
                with self.subTest(path.name):
                    assert_same(maploc.load(path, "cpu"), theirs)
        self.assertGreater(opened, 10)

    def test_files_with_unknown_classes(self):
        opened = 0
        for path, format, _ in checkpoints():
            if format not in PICKLED or path.name in REBUILT:
                continue
            with self.subTest(path.name):
                ours = maploc.load(path, "cpu", encoding="latin1")
                try:
                    theirs = by_pytorch(path, format)
                except Exception:  # PyTorch has dropped the format, or needs the class itself
                    continue
                opened += 1
                assert_same(ours, theirs)
        self.assertGreater(opened, 25)

    def test_flat_tensors_of_every_format(self):
        for path, format, expected in checkpoints():
            with self.subTest(path.name):
                ours = maploc.load(path, "cpu", policy={} if format in PICKLED else None)
                for tensor in expected["tensors"]:
                    found = describe.describe_tensor(tensor["name"], ours[tensor["name"]], {}, {})
                    for fact in ["dtype", "shape", "crc32"]:
                        self.assertEqual(found.get(fact), tensor.get(fact), (tensor["name"], fact))
