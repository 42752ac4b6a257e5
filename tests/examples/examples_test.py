"""What the examples print. Where they are linked with the simulated runtime, they have two GPUs."""

import json
import re
import struct
import unittest
import zipfile

from running import BLOCKS, BLOCKS_NEXT, BUNDLED, EXAMPLES, EXPECTED, FIXTURES, GPUS, ExampleTest, numbers_after

TENSOR = re.compile(r"^  (\S+) +(\w+) +(\S+) +-> (\S+) +(?:crc32 (\w+))?", re.M)


def table(text, heading):
    """The tensors under a heading, as (name, dtype, saved tag, device, crc32)."""
    return TENSOR.findall("".join(re.findall(f"^{heading}:\n((?:  .*\n)*)", text, re.M)))


def expected_table(path, device_of, dtype_of=lambda name: "float32", loaded=True):
    return [
        (name, dtype_of(name), facts["saved"], device_of(name, facts), facts[dtype_of(name)] if loaded else "")
        for name, facts in EXPECTED[path.name].items()
    ]


def everything_on(device):
    return lambda name, facts: device


def folded_onto(gpus):
    return lambda name, facts: f"cuda:{int(facts['saved'][5:]) % gpus}" if gpus else "cpu"


class Placement(ExampleTest):
    def check(self, example, path, device_of, *more, **dtype):
        """With GPUs the tensors go where `device_of` says; without, that is planned and they go to the CPU."""
        text = self.run_example(example, path, *more).stdout
        planned = [] if GPUS else expected_table(path, device_of, loaded=False, **dtype)
        self.assertEqual(table(text, "Plan for 2 assumed GPUs"), planned)
        loaded = expected_table(path, device_of if GPUS else everything_on("cpu"), **dtype)
        self.assertEqual(table(text, "Loaded"), loaded)
        return text

    def test_callback(self):
        self.assertEqual(self.run_example("callback", BUNDLED).stdout, f"10 {EXPECTED['fc.weight first']:g}\n")

    def test_map_none(self):
        self.check("map_none", BUNDLED, lambda name, facts: facts["saved"])

    def test_map_string(self):
        self.check("map_string", BUNDLED, everything_on("cuda:1"))

    def test_map_device(self):
        self.check("map_device", BUNDLED, everything_on("cuda:0"))

    def test_map_dict(self):
        self.check("map_dict", BUNDLED, lambda name, facts: {"cuda:0": "cuda:1", "cuda:1": "cuda:0"}[facts["saved"]])

    def test_map_callback(self):
        matrices = {"encoder.weight": "cuda:0", "fc.weight": "cuda:1"}
        self.check("map_callback", BUNDLED, lambda name, facts: matrices.get(name, "cpu"))

    def test_size_and_layer(self):
        def device_of(name, facts):
            return "cuda:1" if name == "embed.weight" else "cuda:0" if facts["numel"] * 4 >= 1024 else "cpu"

        self.check("size_and_layer", BLOCKS, device_of)

    def test_a_state_dict_has_no_layer_types(self):
        self.assertIn("class", self.run_example("size_and_layer", BUNDLED, status=1).stderr)

    def test_topology(self):
        text = self.run_example("topology", BLOCKS).stdout
        for gpus in (1, 2, 3):
            planned = table(text, f"Plan for {gpus} assumed GPUs?")
            self.assertEqual(planned, expected_table(BLOCKS, folded_onto(gpus), loaded=False))
        self.assertEqual(table(text, "Loaded"), expected_table(BLOCKS, folded_onto(GPUS)))

    def test_config_fallback(self):
        text = self.check("config_fallback", BUNDLED, everything_on("cuda:1"), EXAMPLES / "config_fallback.json")
        self.assertEqual(len(re.findall("fell back: .*cuda:1", text)), 0 if GPUS else 4)

    def test_a_tag_that_falls_back_does_not_steer_the_terminal(self):
        with zipfile.ZipFile(BUNDLED) as old, zipfile.ZipFile(self.folder / "tags.pt", "w") as new:
            for name in old.namelist():
                new.writestr(name, old.read(name).replace(b"cuda:0", b"\x1b[31mx"))
        (self.folder / "site.json").write_text('{"fallback": "cpu"}')
        text = self.run_example("config_fallback", self.folder / "tags.pt", self.folder / "site.json").stdout
        self.assertIn("fell back: ?[31mx is not present", text)
        self.assertNotIn("\x1b", text)

    def test_config_with_a_wrong_key(self):
        (self.folder / "site.json").write_text('{"map_location": "cpu", "fall_back": "cpu"}')
        result = self.run_example("config_fallback", BUNDLED, self.folder / "site.json", status=1)
        self.assertIn("fall_back", result.stderr)

    def test_mixed_precision(self):
        def dtype_of(name):
            return "float16" if "_proj" in name else "bfloat16" if name.startswith("head") else "float32"

        devices = {"embed": "cpu", "layers": "cuda:0", "head": "cuda:1"}
        self.check("mixed_precision", BLOCKS, lambda name, facts: devices[name.split(".")[0]], dtype_of=dtype_of)

    def test_progressive(self):
        components = ["embed", "layers.0", "layers.1", "head"]
        text = self.run_example("progressive", BLOCKS, *components).stdout
        whole = expected_table(BLOCKS, everything_on("cuda:0" if GPUS else "cpu"))
        for component in components:
            step, text = text.split(f"Freed {component}\n")
            self.assertEqual(table(step, "Loaded"), [row for row in whole if row[0].startswith(component)])

    def test_errors_are_shown(self):
        for example in ("callback", "map_none", "topology", "mixed_precision", "predict"):
            self.assertIn("LFS", self.run_example(example, FIXTURES / "bad-1.pt", status=1).stderr)
            self.run_example(example, status=2)


class HotReload(ExampleTest):
    def check(self, paths, serving, status=0):
        result = self.run_example("hot_reload", *paths, status=status)
        sums = [float(word) for word in re.findall(r"  [qkv] (\S+)", result.stdout)]
        self.assert_close(sums, [value for path in serving for value in EXPECTED["qkv"][path.name]], 2e-3)
        return result.stderr

    def test_serves_each_version(self):
        self.check([BLOCKS, BLOCKS_NEXT, BLOCKS], [BLOCKS, BLOCKS_NEXT, BLOCKS])

    def test_keeps_the_old_weights_when_the_new_are_damaged(self):
        data = bytearray(BLOCKS_NEXT.read_bytes())
        data[data.index(b"/data/4") + 500] ^= 1
        (self.folder / "damaged.pt").write_bytes(data)
        message = self.check([BLOCKS, self.folder / "damaged.pt"], [BLOCKS, BLOCKS], status=1)
        self.assertIn("layers.0.v_proj.weight", message)

    def test_keeps_the_old_weights_when_the_new_fit_but_have_another_shape(self):
        header = {
            f"layers.0.{part}_proj.weight": {"dtype": "F32", "shape": [2, 2], "data_offsets": [16 * i, 16 * i + 16]}
            for i, part in enumerate("qkv")
        }
        text = json.dumps(header).encode()
        (self.folder / "small.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + bytes(48))
        message = self.check([BLOCKS, self.folder / "small.safetensors"], [BLOCKS, BLOCKS], status=1)
        self.assertIn("layers.0.q_proj.weight", message)


class Predict(ExampleTest):
    def test_reads_the_sample(self):
        text = self.run_example("predict", BUNDLED).stdout
        self.assertEqual(table(text, "Loaded"), expected_table(BUNDLED, everything_on("cuda:0" if GPUS else "cpu")))
        self.assertIn("".join(f"  {line}\n" for line in EXPECTED["sample"].splitlines()), text)
        self.assert_close(numbers_after("Logits:", text), EXPECTED["logits"]["sample"])
        self.assertIn("Prediction: 3 ", text)

    def test_reads_a_drawing(self):
        text = self.run_example("predict", BUNDLED, EXAMPLES / "model/seven.txt").stdout
        self.assert_close(numbers_after("Logits:", text), EXPECTED["logits"]["seven.txt"])
        self.assertIn("Prediction: 7 ", text)

    def test_refuses_a_drawing_that_is_too_large(self):
        for drawing in ("#" * 15, "\n" * 9 + "#"):
            (self.folder / "large.txt").write_text(drawing)
            self.assertIn("at most", self.run_example("predict", BUNDLED, self.folder / "large.txt", status=1).stderr)

    def test_refuses_another_model(self):
        self.assertIn("encoder.weight", self.run_example("predict", FIXTURES / "linear.pt", status=1).stderr)


class Cpp(ExampleTest):
    def test_places_and_reads(self):
        text = self.run_example("cpp_api", BUNDLED).stdout
        self.assertIn("encoder.weight: cuda:0 -> cpu\n", text)
        self.assertIn("fc.bias: cuda:1 -> cpu\n", text)
        self.assert_close(numbers_after("first:", text), [EXPECTED["fc.weight first"]], 1e-5)
        self.assert_close(numbers_after("sum:", text), [EXPECTED["fc.weight sum"]])
        self.assertRegex(text, "as double: .*float32")

    def test_a_name_does_not_steer_the_terminal(self):
        with zipfile.ZipFile(BUNDLED) as old, zipfile.ZipFile(self.folder / "names.pt", "w") as new:
            for name in old.namelist():
                new.writestr(name, old.read(name).replace(b"encoder", b"\x1b[31mxy"))
        self.assertIn("?[31mxy.weight: cuda:0", self.run_example("cpp_api", self.folder / "names.pt").stdout)

    def test_error_is_caught(self):
        self.assertIn("LFS", self.run_example("cpp_api", FIXTURES / "bad-1.pt", status=1).stderr)


class TorchScriptDevices(ExampleTest):
    def test_finds_and_mends(self):
        cured = self.folder / "cured.pt"
        text = self.run_example("torchscript_devices", FIXTURES / "traced-hardcoded-cuda.pt", cured).stdout
        self.assertRegex(text, "problem: .*MakesTensors.forward.*cuda:0")
        self.assertIn("The copy, with no map_location: nothing to report", text)
        self.assertNotIn(b"cuda:0", zipfile.ZipFile(cured).read("archive/code/__torch__.py"))


class DLPack(ExampleTest):
    def test_tensor_outlives_its_checkpoint(self):
        text = self.run_example("dlpack", BUNDLED, "fc.weight").stdout
        self.assert_close(numbers_after("10 x 64, sum", text), [EXPECTED["fc.weight sum"]])

    def test_unknown_name(self):
        self.assertIn("fc.wieght", self.run_example("dlpack", BUNDLED, "fc.wieght", status=1).stderr)


if __name__ == "__main__":
    unittest.main()
