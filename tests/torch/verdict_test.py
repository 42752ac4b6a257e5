"""What `check` says of models that PyTorch has saved, and what `remap` makes of them."""

import importlib.util
import io
import json
import pickle
import re
import sys
import zipfile

import numpy as np
import torch
import verdicts
from support import MADE, RemapCase, maploc
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.jit._freeze import optimize_for_inference
from torch.jit._script import script
from torch.jit._serialization import load, save
from torch.jit._trace import trace
from torch.utils import mkldnn

ON_GPU = "--map-location", "cuda:0", "--assume-gpus", "1GiB", "--input", "cuda:0"
ON_CPU = "--map-location", "cpu", "--input", "cpu"
HARDCODED = (MADE / "traced-hardcoded-cuda.pt").read_bytes()


def saved(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return file.getvalue()


def sends_to_a_gpu(x):
    return x.to("cuda:0") + x.new_ones(2, device=torch.device("cuda", 1)) + x.cuda()


class VerdictTest(RemapCase):
    def put(self, model):
        path = self.folder / "in.pt"
        if isinstance(model, bytes):
            path.write_bytes(model)
        else:
            save(model, str(path))
        return path

    def findings(self, path, *where):
        return json.loads(maploc("check", path, *where, "--json").stdout)["findings"]

    def kinds(self, path, *where):
        return {(each["kind"], each["severity"]) for each in self.findings(path, *where)}

    def models(self, bodies):
        """TorchScript reads a class's source from its file."""
        path = self.folder / "generated.py"
        path.write_text("\n".join(["from verdicts import *", *(verdicts.source_of(*each) for each in bodies.items())]))
        spec = importlib.util.spec_from_file_location(f"generated_{len(bodies)}", path)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return {name: getattr(module, name) for name in bodies}

    def runs_off_the_host(self, kind):
        with FakeTensorMode():
            with torch.device("cuda"):
                model, x = kind().requires_grad_(False), torch.ones(2, 3)
            try:
                model(x)
            except RuntimeError as fault:
                if re.search("different devices|same device|Device Propagation", str(fault)):
                    return False
                return None  # it needs values, or a build for GPUs
        return True

    def test_tensors_made_with_no_device(self):
        for name, kind in self.models(verdicts.FAIL).items():
            with self.subTest(name):
                path = self.put(script(kind()))
                self.assertEqual({each["kind"] for each in self.findings(path, *ON_GPU)}, {"default_device"})
                self.assertEqual(self.findings(path, *ON_CPU), [])
                self.assertTrue(self.findings(self.put(trace(kind(), torch.ones(2, 3), check_trace=False)), *ON_GPU))
                if name != "scalar_stacked":  # fake tensors let every scalar pass, although stack calls cat
                    self.assertIs(self.runs_off_the_host(kind), False)

    def test_tensors_that_do_no_harm(self):
        for name, kind in self.models(verdicts.RUN).items():
            with self.subTest(name):
                self.assertEqual(self.findings(self.put(script(kind())), *ON_GPU), [])
                self.assertIsNot(self.runs_off_the_host(kind), False)

    def test_traced_tensors_that_do_no_harm(self):
        bodies = {name: verdicts.RUN[name] for name in ("reduced", "as_indices", "copied")}
        bodies["traced"] = "x * torch.tensor(2.0) + torch.zeros(()) + torch.ones(3).type_as(x)"
        for name, kind in self.models(bodies).items():
            with self.subTest(name):
                traced = trace(kind(), torch.ones(2, 3), check_trace=False)
                self.assertEqual(self.findings(self.put(traced), *ON_GPU), [])

    def test_the_layers_of_pytorch_get_no_finding(self):
        layers = nn.Transformer(4, 2, 1, 1, 4), nn.LSTM(2, 2), nn.GRUCell(2, 2), nn.EmbeddingBag(2, 2), nn.CTCLoss()
        image = nn.Sequential(nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2), nn.Upsample(2), nn.LocalResponseNorm(1))
        for layer in (*layers, image):
            with self.subTest(type(layer).__name__):
                self.assertEqual(self.findings(self.put(script(layer)), *ON_GPU), [])

    def test_strings_that_are_devices_are_rewritten(self):
        path = self.put(script(verdicts.Strings()))
        named = {each.get("name") for each in self.findings(path, *ON_CPU)}
        self.assertEqual(named, {None, "where", "layers.0.where", "listed.0", "paired.0", "by_name.cuda:0"})
        self.assertEqual(self.findings(path, *ON_GPU), [])
        out = self.remap(path, "cpu")
        self.assertNotIn("warning", self.said)
        y, label = load(out)(torch.ones(2, 3))
        self.assertEqual((y.sum().item(), label), (12, "cuda:0"))
        self.assertEqual(self.findings(out, *ON_CPU), [])

    def test_a_string_with_another_use_is_named_and_left(self):
        path = self.put(script(verdicts.SharedString()))
        self.assertEqual(self.kinds(path, *ON_CPU), {("attribute_device", "problem")})
        self.assertEqual(load(self.remap(path, "cpu")).where, "cuda:0")
        self.assertIn('"where"', self.said)

    def test_operators_of_one_back_end(self):
        quantized = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(3, 2)), {nn.Linear})
        for model in script(quantized), trace(mkldnn.to_mkldnn(nn.Linear(2, 2).eval()), torch.ones(1, 2)):
            path = self.put(model)
            self.assertEqual(self.findings(path, *ON_CPU), [])
            self.assertIn(("device_call", "problem"), self.kinds(path, *ON_GPU))
            self.remap(path, "cuda:0")
            self.assertIn("does not have", self.said)

    def test_constants_that_saving_has_lost(self):
        path = self.put(optimize_for_inference(script(nn.Conv2d(3, 3, 1).eval())))
        with self.assertRaisesRegex(RuntimeError, "undefined"):
            load(str(path))
        self.assertEqual(self.kinds(path, *ON_CPU), {("lost_constant", "problem")})

    def test_lengths_stay_on_the_host(self):
        inputs = torch.randn(4, 2, 3), torch.tensor([2, 4])
        self.assertEqual(self.findings(self.put(script(verdicts.Packs())), *ON_GPU), [])
        out = self.remap(self.put(trace(verdicts.Packs(), inputs)), "cpu=cuda:0")
        self.assertIn("packed sequence", self.said)
        with zipfile.ZipFile(out) as archive:
            code = "".join(archive.read(name).decode() for name in archive.namelist() if name.endswith(".py"))
        self.assertEqual(re.findall(r'torch.to\(lengths\w*,.*"(.*)"', code), ["cpu"])
        self.assertEqual(re.findall(r'(?:zeros\(|to\(sorted_indices).*"(.*)"', code), ["cuda:0", "cuda:0"])
        self.assertEqual(self.findings(out, *ON_GPU), [])

    def test_tensors_that_must_be_on_the_host(self):
        states = saved({"w": torch.ones(1), "state": torch.get_rng_state()})
        for model, name in (script(verdicts.Splits()), "points"), (states, "state"):
            path = self.put(model)
            self.assertEqual(self.kinds(path, *ON_GPU), {("host_only", "warning")})
            self.assertEqual(self.findings(path, *ON_GPU, "--place", f"{name}=cpu"), [])
            self.remap(path, "cpu=cuda:0")
            self.assertIn(f'"{name}" is now on cuda:0', self.said)
        self.assertEqual(self.kinds(self.put(script(verdicts.SplitsByInput())), *ON_GPU), {("host_only", "warning")})

    def test_a_checkpoint_held_as_bytes_is_rewritten(self):
        for protocol in 2, 3, 4, 5:
            for zipped in True, False:
                with self.subTest(protocol=protocol, zipped=zipped):
                    held = {"a": HARDCODED, "b": bytearray(HARDCODED), "c": [saved({"inner": HARDCODED})], "d": b"PK"}
                    path = self.put(saved(held, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped))
                    self.assertIn(("nested_device", "problem"), self.kinds(path, *ON_CPU))
                    out = self.remap(path, "cpu")
                    self.assertEqual(self.findings(out, *ON_CPU), [])
                    held = torch.load(out, weights_only=False)
                    self.assertEqual((type(held["b"]), held["d"]), (bytearray, b"PK"))
                    for archive in held["a"], held["b"], torch.load(io.BytesIO(held["c"][0]))["inner"]:
                        load(io.BytesIO(archive))(torch.ones(5, 4))

    def test_a_checkpoint_that_cannot_be_rewritten_is_named(self):
        array = np.frombuffer(HARDCODED, np.uint8).copy()
        deep = HARDCODED
        for _ in range(4):
            deep = saved([deep])
        plain = pickle.dumps({"w": torch.ones(1), "where": torch.device("cuda:0")})
        for held in array, torch.from_numpy(array), [array, HARDCODED], deep, plain, HARDCODED[:-100]:
            with self.subTest(type(held).__name__):
                path = self.put(saved({"held": held}))
                out = self.remap(path, "cpu")
                self.assertRegex(self.said, 'warning: "held')
                torch.load(out, weights_only=False)
        self.remap(self.put(saved({"held": array})), "cuda:0")
        self.assertNotIn("warning", self.said)

    def test_generated_source_is_named(self):
        path = self.put(saved(torch.fx.symbolic_trace(sends_to_a_gpu)))
        found = [(each["device"], each["severity"]) for each in self.findings(path, *ON_CPU)]
        self.assertEqual(found, [("cuda:0", "problem"), ("cuda:1", "problem"), ("cuda", "problem")])
        self.remap(path, "cpu")
        self.assertEqual(self.said.count('"_code"'), 3)
