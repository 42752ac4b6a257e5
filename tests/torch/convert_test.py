"""The real PyTorch, safetensors and transformers read what `maploc convert` writes."""

import importlib.util
import json
import unittest
import zipfile
import zlib
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save, save_file
from support import CORPUS, MADE, TESTS, RemapCase, bits, maploc
from torch.utils.serialization import config

SUFFIX = ".expected.json"


def answers():
    """Each checkpoint that loads, with what PyTorch reads from it."""
    for root in (TESTS / "fixtures", CORPUS):
        for path in sorted(root.rglob("*" + SUFFIX)):
            expected = json.loads(path.read_text())
            if "tensors" in expected and "refused" not in expected:
                yield Path(str(path).removesuffix(SUFFIX)), expected


def crc(tensor):
    return f"{zlib.crc32(bits(tensor)[2]):08x}"


def fits_safetensors(dtype):
    try:
        return bool(save({"probe": torch.empty(2, dtype=getattr(torch, dtype))}))
    except (KeyError, RuntimeError, NotImplementedError):
        return False


def load(path, **options):
    return torch.load(path, weights_only=True, mmap=True, **options)


def tags(path):
    found = []
    load(path, map_location=lambda storage, tag: found.append(tag) or storage)
    return found


class ConvertCase(RemapCase):
    def convert(self, path, name, *flags):
        result = maploc("convert", path, self.folder / name, "--json", *flags)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.findings = json.loads(result.stdout)["findings"]
        return self.folder / name

    def saved(self, state):
        torch.save(state, self.folder / "in.pt")
        return self.folder / "in.pt"

    def assert_same(self, got, wanted):
        self.assertEqual({k: bits(v) for k, v in got.items()}, {k: bits(v) for k, v in wanted.items()})


class EveryFile(ConvertCase):
    def assert_as_expected(self, state, listed, expected):
        self.assertEqual(sorted(state), sorted(tensor["name"] for tensor in listed))
        for wanted in expected["tensors"]:
            if (got := state.get(wanted["name"])) is None:
                continue
            self.assertEqual((str(got.dtype), list(got.shape)), (f"torch.{wanted['dtype']}", wanted["shape"]))
            if "crc32" in wanted:
                self.assertEqual(crc(got), wanted["crc32"], wanted["name"])

    def hold_state_dict(self, path, listed, expected):
        out = self.convert(path, "out.pt")
        with zipfile.ZipFile(out) as archive:
            self.assertIsNone(archive.testzip())
        # PyTorch then computes where each storage lies, and does not look it up.
        with config.patch({"load.calculate_storage_offsets": True}):
            state = load(out)
        self.assertLessEqual({tensor["name"] for tensor in expected["tensors"]}, set(state))
        self.assert_as_expected(state, listed, expected)
        ties = {}
        for wanted in expected["tensors"]:
            got = state[wanted["name"]]
            if "storage" in wanted and got.numel() and not got.is_meta:
                start = got.untyped_storage().data_ptr()
                self.assertEqual((ties.setdefault(wanted["storage"], start), start % 64), (start, 0))
        return state

    def hold_safetensors(self, path, listed, expected, state):
        unfit = [t["name"] for t in listed if t["saved"] == "meta" or not fits_safetensors(t["dtype"])]
        if unfit:
            refusal = maploc("convert", path, self.folder / "refused.safetensors")
            self.assertEqual(refusal.returncode, 1)
            self.assertIn(f'"{unfit[0]}"', refusal.stderr)
        flags = [word for name in unfit for word in ("--exclude", name)]
        listed = [t for t in listed if not any(f"{t['name']}.".startswith(f"{name}.") for name in unfit)]
        got = load_file(self.convert(path, "out.safetensors", *flags))
        self.assert_as_expected(got, listed, expected)
        self.assert_same(got, {name: state[name] for name in got})

    def test_comes_back_equal_from_both_formats(self):
        files = list(answers())
        self.assertGreater(len(files), 50)
        for path, expected in files:
            with self.subTest(path=str(path)):
                plan = maploc("plan", path, "--map-location", "cpu", "--json")
                self.assertEqual(plan.returncode, 0, plan.stderr)
                listed = json.loads(plan.stdout)["tensors"]
                self.hold_safetensors(path, listed, expected, self.hold_state_dict(path, listed, expected))


class Details(ConvertCase):
    def test_quantized_tensors_keep_their_scales(self):
        for path in (MADE / "quantized.pt", TESTS / "fixtures/rare/quantized-kinds.pt"):
            got, wanted = load(self.convert(path, "out.pt")), torch.load(path, map_location="cpu")
            for name, tensor in wanted.items():
                self.assertEqual(got[name].qscheme(), tensor.qscheme())
                self.assertTrue(torch.equal(got[name].dequantize(), tensor.dequantize()), name)

    def test_tags_are_those_of_the_map(self):
        path = MADE / "foreign-tags.pt"
        saved = tags(path)
        self.assertEqual(set(tags(self.convert(path, "out.pt"))), {"cpu"})
        for device in ("cuda:7", "mps"):
            self.assertEqual(set(tags(self.convert(path, "out.pt", "--map-location", device))), {device})
        out = self.convert(path, "out.pt", "--map-location", f"{saved[0]}=xpu:1")
        self.assertEqual(tags(out), ["xpu:1" if tag == saved[0] else tag for tag in saved])

    def test_a_file_is_what_the_real_writer_makes(self):
        state = {"a": torch.arange(5), "b": torch.rand(3, 3), 'c"\\é': torch.rand(3).half(), "d": torch.ones(3).bool()}
        save_file(state, self.folder / "real.safetensors", {"format": "pt"})
        mixed = self.saved({name: state[name] for name in reversed(state)})
        self.assertEqual(
            self.convert(mixed, "out.safetensors").read_bytes(), (self.folder / "real.safetensors").read_bytes()
        )

    def test_casts_count_their_overflows(self):
        torch.manual_seed(0)
        state = {"wide": torch.randn(700, 900) * 3e4, "double": torch.randn(2000).double() * 6e4, "fine": torch.rand(9)}
        state["wide"][3, :5] = torch.tensor([float("inf"), -float("inf"), float("nan"), 65519, 65520])
        state["turned"] = (torch.randn(300, 500) * 3e4).bfloat16().T
        counts = {name: int((t.half().isinf() & t.isfinite()).sum()) for name, t in state.items()}
        for name in ("out.pt", "out.safetensors"):
            out = self.convert(self.saved(state), name, "--cast", "fp16")
            self.assertEqual({f["name"]: f["count"] for f in self.findings}, {k: n for k, n in counts.items() if n})
            self.assert_same((load if name == "out.pt" else load_file)(out), {k: t.half() for k, t in state.items()})

    def test_a_layout_is_carried_out(self):
        state = {"q": torch.rand(4, 6), "k": torch.rand(6, 2).T, "w": torch.rand(4, 4).to(torch.float8_e4m3fn)}
        state["w_scale"] = torch.rand(2, 2)
        steps = [
            {"join": ["q", "k"], "to": "qk", "dim": 0},
            {"rearrange": "qk", "as": "a b -> b a"},
            {"alias": "qk", "to": "again"},
            {"dequantize": "w", "scale": "w_scale", "block": [2, 2], "dtype": "bfloat16"},
        ]
        (self.folder / "policy.json").write_text(json.dumps({"layout": steps}))
        joined = torch.cat([state["q"], state["k"]]).T
        scale = state["w_scale"].repeat_interleave(2, 0).repeat_interleave(2, 1)
        wanted = {"qk": joined, "again": joined, "w": (state["w"].float() * scale).bfloat16()}
        flags = ["--policy", self.folder / "policy.json"]
        self.assert_same(load_file(self.convert(self.saved(state), "out.safetensors", *flags)), wanted)
        got = load(self.convert(self.saved(state), "out.pt", *flags))
        self.assert_same(got, wanted)
        self.assertEqual(got["qk"].data_ptr(), got["again"].data_ptr())

    @unittest.skipUnless(importlib.util.find_spec("transformers"), "needs transformers")
    def test_transformers_runs_our_shards(self):
        from transformers import LlamaConfig, LlamaForCausalLM

        sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
        for tied in (False, True):
            model = LlamaForCausalLM(LlamaConfig(vocab_size=100, tie_word_embeddings=tied, **sizes)).eval()
            source = self.folder / f"source-{tied}"
            model.config.save_pretrained(source)
            torch.save(model.state_dict(), source / "pytorch_model.bin")
            out = self.convert(source, f"shards-{tied}", "--shard-size", "20KB")
            shards = sorted(out.glob("*.safetensors"))
            self.assertGreater(len(shards), 3)
            with safe_open(shards[-1], "pt") as shard:
                self.assertEqual(shard.metadata(), {"format": "pt"})
            again, facts = LlamaForCausalLM.from_pretrained(out, output_loading_info=True, local_files_only=True)
            self.assertFalse(any(facts.values()), facts)
            tokens = torch.arange(12)[None]
            self.assertTrue(torch.equal(again(tokens).logits, model(tokens).logits))
