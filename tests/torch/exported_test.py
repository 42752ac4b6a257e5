""".pt2 archives: what we load is what PyTorch loads, and PyTorch runs what remap writes."""

import io
import json
import logging
import sys
import zipfile

import torch
from support import CORPUS, TESTS, RemapCase, bits, maploc
from torch import nn

sys.path.insert(0, str(TESTS / "fixtures"))
import describe
from make_exported import Pipeline, Tied, export, relabelled, rewritten, saved, tensors_of

X = torch.linspace(-1, 1, 8).reshape(2, 4)


def devices_in(path):
    """Of all the JSON and all the storage tags, without PyTorch's or our own search for them."""
    found = set()

    def note(members):
        if set(members) == {"type", "index"}:
            found.add(str(torch.device(members["type"], members["index"])))

    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            data = archive.read(name)
            if data.startswith(b"PK"):
                torch.load(io.BytesIO(data), lambda storage, tag: found.add(tag) or storage, weights_only=False)
            elif name.endswith(".json"):
                json.loads(data, object_hook=note)
    return found


class Casts(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 3)

    def forward(self, x):
        with torch.autocast(x.device.type, torch.bfloat16):
            return self.fc(x)


class Dtypes(nn.Module):
    def __init__(self, dtypes):
        super().__init__()
        for number, dtype in enumerate(dtypes):
            raw = torch.randint(0, 2 if dtype == torch.bool else 60, (2, 48), dtype=torch.uint8)
            self.register_buffer(f"b{number}", raw.view(dtype)[:, 1:])

    def forward(self, x):
        return x + 1


class Exported(RemapCase):
    def setUp(self):
        super().setUp()
        logging.disable(logging.WARNING)  # PyTorch remarks on old layouts and on fake tensors
        self.addCleanup(logging.disable, logging.NOTSET)

    def write(self, data):
        self.outputs += 1
        path = self.folder / f"in-{self.outputs}.pt2"
        path.write_bytes(data)
        return path

    def remap(self, path, map_location):
        out = self.write(b"")
        result = maploc("remap", path, out, "--map-location", map_location)
        self.assertEqual(result.returncode, 0, result.stderr)
        return out

    def assert_loads_as(self, path, tensors):
        result = maploc("load", path, "--map-location", "cpu", "--digest", "--json")
        self.assertEqual(result.returncode, 0, result.stderr)
        ours = {tensor["name"]: (tensor["dtype"], tensor["crc32"]) for tensor in json.loads(result.stdout)["tensors"]}
        self.assertEqual(ours, {name: (str(t.dtype)[6:], describe.crc32(t)) for name, t in tensors.items()})

    def test_fixtures_run_on_the_cpu(self):
        ran = 0
        for folder in TESTS / "fixtures" / "exported", CORPUS / "modern":
            for answers in folder.glob("*.pt2.expected.json"):
                path, trial = answers.with_name(answers.name.removesuffix(".expected.json")), None
                out = self.remap(path, "cpu")
                self.assertLessEqual(devices_in(out), {"cpu"}, path)
                if "version" not in zipfile.ZipFile(path).namelist():  # today's PyTorch refuses the others
                    trial = json.loads(answers.read_text()).get("run")
                if trial:
                    found = torch.export.load(out).module()(torch.tensor(trial["input"]))
                    torch.testing.assert_close(found, torch.tensor(trial["output"]))
                    ran += 1
        self.assertGreaterEqual(ran, 4)

    def test_a_model_goes_to_a_gpu_and_back(self):
        for model in Tied(), Pipeline(), Casts():
            path = self.write(saved(export(model, X)))
            there = self.remap(path, "cuda:1")
            self.assertEqual(devices_in(there), {"cuda:1"})
            self.assertNotIn(b'"as_string": "cpu"', there.read_bytes())
            verdict = maploc("check", there, "--input", "cuda:1", "--assume-gpus", "1GiB,1GiB", "--strict")
            self.assertEqual(verdict.returncode, 0, verdict.stdout)
            back = torch.export.load(self.remap(there, "cuda:1=cpu"))
            self.assertEqual(bits(back.module()(X)), bits(model(X)))

    def test_every_dtype_of_the_schema(self):
        from torch._export.serde.serialize import _TORCH_TO_SERIALIZE_DTYPE

        path = self.write(saved(export(Dtypes(_TORCH_TO_SERIALIZE_DTYPE), X)))
        self.assert_loads_as(path, tensors_of(torch.export.load(path)))

    def test_fake_weights_and_inputs(self):
        with torch._subclasses.FakeTensorMode():
            program = export(nn.Linear(4, 3, bias=False, device="cuda:0"), torch.empty(2, 4, device="cuda:0"))
        path = self.write(saved(program))
        self.assert_loads_as(path, {"weight": torch.zeros(3, 4)})
        out = self.remap(path, "cpu")
        self.assertNotIn(b'"cuda', out.read_bytes())
        self.assertEqual(torch.export.load(out).module()(X).tolist(), [[0] * 3] * 2)

    def test_pickled_weights(self):
        from torch.testing._internal.two_tensor import TwoTensor

        model = Casts()
        model.register_buffer("pair", TwoTensor(torch.randn(3), torch.randn(3)))
        program = export(model, X)
        data = relabelled(saved(program), "cuda:0")
        parts = {"pair.a": model.pair.a, "pair.b": model.pair.b}
        self.assert_loads_as(self.write(data), parts | dict(model.fc.named_parameters("fc")))
        back = torch.export.load(self.remap(self.write(data), "cpu"))
        self.assertEqual(bits(back.state_dict["pair"].b), bits(model.pair.b))

    def test_big_endian(self):
        def swapped(name, record):
            if "weight_" in name:
                return torch.frombuffer(bytearray(record), dtype=torch.uint8).reshape(-1, 4).flip(1).numpy().tobytes()
            return record

        model = nn.Linear(4, 3)
        source, file = zipfile.ZipFile(io.BytesIO(rewritten(saved(export(model, X)), swapped))), io.BytesIO()
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name in source.namelist():
                archive.writestr(name, b"big" if name.endswith("byteorder") else source.read(name))
        self.assert_loads_as(self.write(file.getvalue()), model.state_dict())

    def test_devices_that_a_pass_has_left_as_strings(self):
        from torch.export.passes import move_to_device_pass

        model = Tied()
        data = saved(move_to_device_pass(export(model, X), "cpu"))
        self.assertIn(b'"as_string": "cpu"', data)
        there = self.remap(self.write(data), "cuda:1")
        self.assertIn(b'"as_string": "cuda:1"', there.read_bytes())
        self.assertEqual(bits(torch.export.load(self.remap(there, "cpu")).module()(X)), bits(model(X)))
