"""peer.py WAY DEVICE FILE: one timed load from Python. It speaks as measure.h does."""

import json
import sys
import time
import warnings
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module

import torch
from machine import CPUS, MIB, found_in
from torch.jit._serialization import load as jit_load  # PyTorch 2.16 no longer exports torch.jit.load

State = dict[str, torch.Tensor]


def cloned(state: State) -> State:
    return {name: tensor.clone() for name, tensor in state.items()}


def floats(state: State) -> State:
    return {name: tensor.float() for name, tensor in state.items()}


def with_maploc(path: str, device: str) -> State:
    return import_module("maploc").load(path, map_location=device)


def with_safetensors(path: str, device: str, **options: str) -> State:
    return import_module("safetensors.torch").load_file(path, device=device, **options)


def with_fastsafetensors(path: str, device: str) -> State:
    loader = import_module("fastsafetensors").SafeTensorsFileLoader(None, device, nogds=True)
    loader.add_filenames({0: [path]})
    buffer = loader.copy_files_to_device()
    return {name: buffer.get_tensor(name) for name in loader.get_keys()}


def with_streamer(path: str, device: str) -> State:
    """Its tensors are the caller's to keep, so they need no clone."""
    with import_module("runai_model_streamer").SafetensorsStreamer() as streamer:
        streamer.stream_file(path, device=device, owned=True)
        return dict(streamer.get_tensors())


def with_flashpack(path: str, device: str) -> State:
    reader = import_module("flashpack.deserialization")
    return dict(reader.iterate_from_flash_tensor(*reader.read_flashpack_file(path, device)))


WAYS: dict[str, Callable[[str, str], State]] = {
    "load": lambda path, device: torch.load(path, map_location=device),
    "map": lambda path, device: torch.load(path, map_location=device, mmap=True),
    "map-clone": lambda path, device: cloned(WAYS["map"](path, device)),
    "float32": lambda path, device: floats(WAYS["load"](path, device)),
    "map-float32": lambda path, device: floats(WAYS["map"](path, device)),
    "script": lambda path, device: jit_load(path, map_location=device),
    "maploc": with_maploc,
    "safetensors": with_safetensors,
    "safetensors-clone": lambda path, device: cloned(with_safetensors(path, device)),
    "safetensors-pread": lambda path, device: with_safetensors(path, device, backend="pread"),
    "fastsafetensors": with_fastsafetensors,
    "streamer": with_streamer,
    "streamer-s3": with_streamer,
    "flashpack": with_flashpack,
}

# What the ways that start so import, which is done before the clock starts. Each is there only for its own rows.
IMPORTS = {
    "": ["torch.utils.serialization"],
    "maploc": ["maploc"],
    "safetensors": ["safetensors.torch"],
    "fastsafetensors": ["fastsafetensors", "fastsafetensors.frameworks._torch"],
    "streamer": ["runai_model_streamer"],
    "streamer-s3": ["runai_model_streamer_s3"],
    "flashpack": ["flashpack.deserialization"],
}


def crc(tensor: torch.Tensor) -> int:
    return zlib.crc32(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy())


def digest(state: State) -> int:
    """The sum of the tensors' CRCs, which is the same in any order."""
    with ThreadPoolExecutor(CPUS) as pool:
        large = sum(pool.map(crc, (tensor for tensor in state.values() if tensor.nbytes >= MIB)))
    return (large + sum(crc(tensor) for tensor in state.values() if tensor.nbytes < MIB)) % 2**32


def usage() -> tuple[int | None, int | None]:
    """The peak of resident bytes and the bytes read from disks, so far. None where the system does not tell it."""
    peak, disk = found_in("/proc/self/status", r"VmHWM:\s*(\d+)"), found_in("/proc/self/io", r"read_bytes: (\d+)")
    return 1024 * int(peak) if peak else None, int(disk) if disk else None


def main(way: str, device: str, path: str) -> None:
    warnings.simplefilter("ignore")
    for module in (module for start, modules in IMPORTS.items() if way.startswith(start) for module in modules):
        with suppress(ImportError):  # an older version may lack a part; the way fails if it needs it
            import_module(module)
    settle = torch.get_device_module(device).synchronize
    torch.ones(1).to(device)  # makes a GPU's context before the clock starts
    settle()
    print("ready", flush=True)
    sys.stdin.readline()
    before = usage()
    start = time.monotonic()
    loaded = WAYS[way](path, device)
    settle()
    end = time.monotonic()
    peak, disk = (-1 if first is None else last - first for first, last in zip(before, usage(), strict=True))
    print("timed", flush=True)
    sys.stdin.read()
    state = loaded.state_dict() if way == "script" else loaded
    print(json.dumps({"start": start, "end": end, "peak": peak, "disk": disk, "digest": digest(state)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
