"""load_files.py FOLDER SIZE: writes the files of the plain loads with PyTorch, and load.json with what they hold."""

import json
import os
import sys
import warnings
from pathlib import Path

import torch
from flashpack import pack_to_file
from peer import State, digest
from plain_files import file_crc, language_model
from safetensors.torch import save_file
from torch import nn
from torch.jit._script import script as jit_script
from torch.jit._serialization import save as jit_save

SHARDS = 4


def random_model(size: float) -> State:
    return {name: torch.rand(shape).bfloat16() for name, shape in language_model(size).items()}


def small_tensors(count: int) -> State:
    return {f"blocks.{i // 10}.part{i % 10}.weight": torch.rand(16, 16) for i in range(count)}


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)]


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        narrow = [*convolution(inputs, width, 1), nn.ReLU(), *convolution(width, width, 3, stride), nn.ReLU()]
        self.body = nn.Sequential(*narrow, *convolution(width, 4 * width, 1))
        self.shortcut = nn.Sequential(*convolution(inputs, 4 * width, 1, stride) if inputs != 4 * width else [])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


def resnet50() -> nn.Module:
    layers, inputs = [*convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            layers.append(Bottleneck(inputs, width, 2 if block == 0 and width > 64 else 1))
            inputs = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000)).eval()


def save_shards(state: State, folder: Path) -> None:
    shard_of = {name: f"shard-{i * SHARDS // len(state)}.bin" for i, name in enumerate(state)}
    for shard in set(shard_of.values()):
        torch.save({name: tensor for name, tensor in state.items() if shard_of[name] == shard}, folder / shard)
    (folder / "large.index.json").write_text(json.dumps({"weight_map": shard_of}))


def main(folder: Path, size: float) -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    network = resnet50()
    states = {"large": random_model(size), "tenth": random_model(size / 10), "resnet": network.state_dict()}
    states |= {"many": small_tensors(round(50000 * size)), "fewer": small_tensors(round(5000 * size))}
    facts = {}
    for name, state in states.items():
        torch.save(state, folder / f"{name}.pt")
        facts[name] = {"digest": digest(state), "bytes": sum(tensor.nbytes for tensor in state.values())}
    large = states["large"]
    for name in ("large", "many"):
        save_file(states[name], folder / f"{name}.safetensors")
        pack_to_file(states[name], str(folder / f"{name}.flashpack"), None)
    torch.save(large, folder / "large.legacy", _use_new_zipfile_serialization=False)
    save_shards(large, folder)
    jit_save(jit_script(network), folder / "resnet.script")
    facts["float32"] = {"digest": sum(digest({name: tensor.float()}) for name, tensor in large.items()) % 2**32}
    for_floors = [folder / "large.pt", folder / "large.legacy", folder / "many.pt", *folder.glob("shard-*")]
    facts["files"] = {path.name: file_crc(path) for path in for_floors}
    os.sync()
    (folder / "load.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
