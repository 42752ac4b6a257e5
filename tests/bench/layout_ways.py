"""PyTorch's way to each layout of layout.c. The file is mapped, so each result is the only copy that is made.

layout_ways.py make FOLDER SIZE   writes the files, and layout.json with what each way gives
layout_ways.py WAY FILE           one timed load, as peer.py does it
"""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

import peer
import torch
from peer import State, cloned, digest

LAYERS = 23  # 2.0 GB of bfloat16
BLOCK = 128
SHAPES = {"q": (2048, 2048), "k": (256, 2048), "v": (256, 2048), "o": (2048, 2048)}
SHAPES |= {"gate": (5632, 2048), "up": (5632, 2048), "down": (2048, 5632)}


def layers_of(state: State) -> range:
    return range(len(state) // len(SHAPES))


def joined(state: State, groups: list[list[str]], dim: int) -> State:
    made = {
        f"{layer}.{group[0]}": torch.cat([state.pop(f"layers.{layer}.{part}.weight") for part in group], dim)
        for layer in layers_of(state)
        for group in groups
    }
    return made | cloned(state)


def stacked(state: State) -> State:
    return {part: torch.stack([state[f"layers.{i}.{part}.weight"] for i in layers_of(state)]) for part in SHAPES}


def each(change: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[State], State]:
    return lambda state: {name: change(tensor) for name, tensor in state.items()}


def dequantized(state: State) -> State:
    def product(weight: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        blocks = weight.float().view(scale.shape[0], BLOCK, scale.shape[1], BLOCK)
        return blocks.mul_(scale[:, None, :, None]).bfloat16().view(weight.shape)

    return {name: product(t, state[f"{name}_scale_inv"]) for name, t in state.items() if name.endswith("weight")}


WAYS: dict[str, Callable[[State], State]] = {
    "plain": cloned,
    "joined": lambda state: joined(state, [["q", "k", "v"], ["gate", "up"]], 0),
    "joined-columns": lambda state: joined(state, [["q", "o"], ["gate", "up"]], 1),
    "stacked": stacked,
    "transposed": each(lambda t: t.T.contiguous()),
    "reordered": each(lambda t: t.view(-1, 32, 2, t.shape[1]).transpose(1, 2).reshape(t.shape)),
    "column-shard": each(lambda t: t.chunk(2, 1)[1].contiguous()),
    "cast": each(lambda t: t.bfloat16() if t.element_size() == 1 else t.clone()),
    "dequantized": dequantized,
}


def load(way: str, path: Path | str) -> State:
    return WAYS[way](torch.load(path, mmap=True))


def make(folder: Path, size: float) -> None:
    torch.manual_seed(0)
    layers = range(max(round(LAYERS * size), 1))
    shapes = {f"layers.{i}.{part}.weight": shape for i in layers for part, shape in SHAPES.items()}
    state = {name: torch.rand(shape).bfloat16() for name, shape in shapes.items()}
    torch.save(state, folder / "layout.pt")
    state = {name: (tensor * 400 - 200).to(torch.float8_e4m3fn) for name, tensor in state.items()}
    state |= {f"{name}_scale_inv": torch.rand(o // BLOCK, i // BLOCK) for name, (o, i) in shapes.items()}
    torch.save(state, folder / "layout-float8.pt")
    facts = {}
    for way in WAYS:
        file = "layout-float8.pt" if way in ("cast", "dequantized") else "layout.pt"
        state = load(way, folder / file)
        facts[way] = {"file": file, "digest": digest(state), "bytes": sum(t.nbytes for t in state.values())}
    os.sync()
    (folder / "layout.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    if sys.argv[1] == "make":
        make(Path(sys.argv[2]), float(sys.argv[3]))
    else:
        peer.WAYS["layout"] = lambda path, _: load(sys.argv[1], path)
        peer.main("layout", "cpu", sys.argv[2])
