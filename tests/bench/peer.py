"""peer.py WAY DEVICE FILE: one timed load from Python. It speaks as measure.h does."""

import importlib
import json
import re
import sys
import time
import warnings
import zlib
from contextlib import suppress
from pathlib import Path

import torch
from torch.jit._serialization import load as jit_load  # PyTorch 2.16 no longer exports torch.jit.load

with suppress(ImportError):  # the rows that need it look for it first
    from safetensors.torch import load_file

with suppress(ImportError):  # only its own rows have it on the path
    import maploc

State = dict[str, torch.Tensor]


def cloned(state: State) -> State:
    return {name: tensor.clone() for name, tensor in state.items()}


def streamed(url: str, device: str) -> State:
    """The streamer uses its buffers again, so each tensor is cloned."""
    with sys.modules["runai_model_streamer"].SafetensorsStreamer() as streamer:
        streamer.stream_file(url, device=device)
        return {name: tensor.clone() for name, tensor in streamer.get_tensors()}


WAYS = {
    "runai": streamed,
    "load": lambda path, device: torch.load(path, map_location=device),
    "maploc": lambda path, device: maploc.load(path, map_location=device),
    "map": lambda path, device: torch.load(path, map_location=device, mmap=True),
    "map-clone": lambda path, device: cloned(torch.load(path, map_location=device, mmap=True)),
    "float32": lambda path, device: {name: t.float() for name, t in torch.load(path, map_location=device).items()},
    "script": lambda path, device: jit_load(path, map_location=device),
    "safetensors": lambda path, device: load_file(path, device=device),
    "safetensors-clone": lambda path, device: cloned(load_file(path, device=device)),
}


def digest(state: State) -> int:
    """The sum of the tensors' CRCs, which is the same in any order."""
    return sum(zlib.crc32(t.detach().cpu().reshape(-1).view(torch.uint8).numpy()) for t in state.values()) % 2**32


def peak_bytes() -> int:
    """0 where the system does not tell it."""
    found = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(found[1]) if found else 0


def main(way: str, device: str, path: str) -> None:
    warnings.simplefilter("ignore")
    if way == "runai":  # before the clock starts
        importlib.import_module("runai_model_streamer")
    settle = torch.get_device_module(device).synchronize
    torch.ones(1).to(device)  # makes a GPU's context before the clock starts
    settle()
    print("ready", flush=True)
    sys.stdin.readline()
    before = peak_bytes()
    start = time.monotonic()
    loaded = WAYS[way](path, device)
    settle()
    end = time.monotonic()
    peak = peak_bytes() - before if before else -1
    print("timed", flush=True)
    sys.stdin.read()
    state = loaded.state_dict() if way == "script" else loaded
    print(json.dumps({"start": start, "end": end, "peak": peak, "digest": digest(state)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
