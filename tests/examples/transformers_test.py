"""The Llama example and the policy files in examples/layouts, against transformers. The language model is
the folder MAPLOC_SMOLLM2, or else downloaded."""

import json
import os
import unittest
import zlib

import torch
import transformers
from running import EXAMPLES, ExampleTest
from safetensors.torch import load_file, save_file
from tiny_llama import continue_greedily, read_output
from transformers.pytorch_utils import Conv1D

SMALL = {"vocab_size": 20, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1}


def pretrained_folder():
    if "MAPLOC_SMOLLM2" in os.environ:
        return os.environ["MAPLOC_SMOLLM2"]
    from huggingface_hub import snapshot_download

    return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["config.json", "model.safetensors"])


class SmolLM2(ExampleTest):
    @classmethod
    def setUpClass(cls):
        folder, prompt, count = pretrained_folder(), [504, 3575, 282, 4649, 314], 8  # "The capital of France is"
        cls.tokens, cls.logits = continue_greedily(folder, prompt, count)
        cls.arguments = [folder, EXAMPLES / "llama/policy.json", *map(str, [count, *prompt]), "--logits"]

    def check(self, result):
        tokens, logits = read_output(result.stdout)
        logits = torch.tensor(logits).view(self.logits.shape)
        print(f"largest difference from transformers: {(logits - self.logits).abs().max():.1e}")
        torch.testing.assert_close(logits, self.logits, atol=1e-3, rtol=0)
        self.assertEqual(tokens, self.tokens)

    def test_one_process(self):
        self.check(self.run_example("llama", *self.arguments))

    def test_three_ranks(self):
        self.check(self.run_ranks(3, "mpi_llama", *self.arguments))


def described(values):
    crc = zlib.crc32(values.detach().contiguous().view(torch.uint8).numpy())
    return [str(values.dtype).removeprefix("torch."), list(values.shape), f"{crc:08x}"]


def randomized(model):
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data.normal_()
    return model


def quantize(weight):
    """To float8 with a scale for each block of 128 by 128, and the weight that those stand for."""
    rows, columns = weight.shape
    scale = torch.nn.functional.max_pool2d(weight.abs()[None], 128, ceil_mode=True)[0] / 448
    spread = torch.kron(scale, torch.ones(128, 128))[:rows, :columns]
    quantized = (weight / spread).to(torch.float8_e4m3fn)
    return quantized, scale, (quantized.float() * spread).bfloat16()


class Layouts(ExampleTest):
    def check(self, policy, expected, path=None):
        flags = ["--policy", EXAMPLES / "layouts" / policy, "--digest", "--json"]
        result = self.run_command(os.environ["MAPLOC"], "load", path or self.folder, *flags)
        loaded = {
            each["name"]: [each["dtype"], each["shape"], each["crc32"]] for each in json.loads(result.stdout)["tensors"]
        }
        self.assertEqual(loaded, {name: described(values) for name, values in expected.items()})
        self.assertEqual(result.stderr, "")

    def test_gpt2(self):
        config = transformers.GPT2Config(vocab_size=20, n_positions=8, n_embd=12, n_layer=2, n_head=2)
        model = randomized(transformers.GPT2LMHeadModel(config))
        expected = model.transformer.state_dict() | {"lm_head.weight": model.lm_head.weight}
        for name, module in model.transformer.named_modules():
            if isinstance(module, Conv1D):
                expected[f"{name}.weight"] = module.weight.T
        for name in [name for name in expected if "c_attn" in name]:
            expected |= zip((name.replace("c_attn", part) for part in "qkv"), expected.pop(name).chunk(3), strict=True)
        model.save_pretrained(self.folder)
        self.check("gpt2.json", expected)

        # The original release has no prefix, and holds its masks.
        masks = {"h.0.attn.bias": torch.ones(1, 1, 8, 8).tril(), "h.0.attn.masked_bias": torch.tensor(-1e4)}
        torch.save(model.transformer.state_dict() | masks, self.folder / "original.bin")
        self.check("gpt2.json", expected, self.folder / "original.bin")

    def test_experts_are_fused_as_transformers_holds_them(self):
        sizes = SMALL | {"hidden_size": 8, "num_experts_per_tok": 2}
        for config in [
            transformers.MixtralConfig(**sizes, intermediate_size=6, num_local_experts=3),
            transformers.Qwen3MoeConfig(**sizes, moe_intermediate_size=6, num_experts=12),
        ]:
            model = randomized(transformers.AutoModelForCausalLM.from_config(config))
            model.save_pretrained(self.folder / config.model_type, max_shard_size="4KB")
            self.check("experts.json", model.state_dict(), self.folder / config.model_type)

    def test_float8(self):
        config = transformers.LlamaConfig(**SMALL, hidden_size=320, intermediate_size=200)
        randomized(transformers.LlamaForCausalLM(config)).bfloat16().save_pretrained(self.folder)
        expected = load_file(self.folder / "model.safetensors")
        saved = dict(expected)
        for name in [name for name in saved if "_proj" in name]:
            saved[name], saved[f"{name}_scale_inv"], expected[name] = quantize(saved[name].float())
        save_file(saved, self.folder / "float8.safetensors")
        for fused, parts in {"qkv": ["q", "k", "v"], "gate_up": ["gate", "up"]}.items():
            for name in [name for name in expected if f".{parts[0]}_proj" in name]:
                sources = [expected.pop(name.replace(f".{parts[0]}_proj", f".{part}_proj")) for part in parts]
                expected[name.replace(f".{parts[0]}_proj", f".{fused}_proj")] = torch.cat(sources)
        self.check("float8.json", expected, self.folder / "float8.safetensors")


if __name__ == "__main__":
    unittest.main()
