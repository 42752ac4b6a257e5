"""A tiny Llama with random weights, written without PyTorch. Run as a script, it has transformers
make tiny_llama.json: the tokens that follow PROMPT, and the logits after each token."""

import json
import math
import random
import struct
import tempfile
from array import array
from pathlib import Path

ANSWERS = Path(__file__).with_suffix(".json")
PROMPT, NEW_TOKENS = [3, 11, 0, 7], 4
CONFIG = {
    "model_type": "llama",
    "vocab_size": 12,
    "hidden_size": 12,
    "intermediate_size": 17,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "head_dim": 64,
    "rms_norm_eps": 0.01,
    "rope_parameters": {"rope_type": "default", "rope_theta": 50.0},
    "tie_word_embeddings": False,
}
LAYER = {
    "input_layernorm": [12],
    "self_attn.q_proj": [384, 12],
    "self_attn.k_proj": [192, 12],
    "self_attn.v_proj": [192, 12],
    "self_attn.o_proj": [12, 384],
    "post_attention_layernorm": [12],
    "mlp.gate_proj": [17, 12],
    "mlp.up_proj": [17, 12],
    "mlp.down_proj": [12, 17],
}
SHAPES = {"model.embed_tokens.weight": [12, 12], "model.norm.weight": [12], "lm_head.weight": [12, 12]}
SHAPES |= {f"model.layers.{number}.{name}.weight": shape for number in (0, 1) for name, shape in LAYER.items()}


def write_model(folder, shapes=SHAPES, **changes):
    rng, header, data = random.Random(0), {}, b""
    for name, shape in shapes.items():
        middle, spread = (1, 1) if len(shape) == 1 else (0, 6 / math.sqrt(shape[1]))
        values = array("f", (middle + spread * (rng.random() - 0.5) for _ in range(math.prod(shape)))).tobytes()
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + len(values)]}
        data += values
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))


def continue_greedily(folder, prompt, count):
    """Transformers' tokens, and its logits after each."""
    import torch
    from transformers import LlamaForCausalLM

    model, tokens = LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32), list(prompt)
    with torch.no_grad():
        while True:
            logits = model(torch.tensor([tokens])).logits[0]
            if len(tokens) == len(prompt) + count:
                return tokens, logits
            tokens.append(int(logits[-1].argmax()))


def read_output(text):
    """The same, from what the example prints."""
    *logits, tokens = (line.split()[1:] for line in text.splitlines())
    return [int(word) for word in tokens], [float(word) for row in logits for word in row]


def main():
    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder))
        tokens, logits = continue_greedily(folder, PROMPT, NEW_TOKENS)
    rounded = [round(logit, 5) for logit in logits.flatten().tolist()]
    ANSWERS.write_text(json.dumps({"tokens": tokens, "logits": rounded}) + "\n")


if __name__ == "__main__":
    main()
