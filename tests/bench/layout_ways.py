"""layout_ways.py WAY FILE: PyTorch's twin of each layout of layout.c, timed by peer.py.

The file is mapped, so each result is the only copy that is made.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import peer
import torch
from peer import State, cloned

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


if __name__ == "__main__":
    peer.WAYS["layout"] = lambda path, _: load(sys.argv[1], path)
    peer.main("layout", "cpu", sys.argv[2])
