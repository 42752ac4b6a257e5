"""Writes checkpoints with Python alone, for the rows that must run without PyTorch."""

import json
import math
import os
import pickle
import random
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

ALIGNMENT = 64  # of a record in the file, as PyTorch has it
LOCAL_HEADER = 30
SAMPLE = 16  # the sweep reads back one tensor in so many

Shapes = dict[str, tuple[int, ...]]  # of bfloat16 tensors, by name


def text(value: str) -> bytes:
    return pickle.BINUNICODE + struct.pack("<I", len(value)) + value.encode()


def number(value: int) -> bytes:
    return pickle.BININT + struct.pack("<i", value)


def numbers(values: Iterable[int]) -> bytes:
    return b"".join([pickle.MARK, *map(number, values), pickle.TUPLE])


def nbytes(shape: tuple[int, ...]) -> int:
    return 2 * math.prod(shape)


def state_pickle(shapes: Shapes) -> bytes:
    """What repeats is memoized, as torch.save does."""
    shared = [b"ctorch._utils\n_rebuild_tensor_v2\n", text("storage"), b"ctorch\nBFloat16Storage\n", text("cpu")]
    shared += [b"ccollections\nOrderedDict\n"]
    first = [value + pickle.BINPUT + bytes([slot]) for slot, value in enumerate(shared)]
    again = [pickle.BINGET + bytes([slot]) for slot in range(len(shared))]
    parts = [b"\x80\x02}("]
    for key, (name, shape) in enumerate(shapes.items()):
        rebuild, storage, dtype, device, hooks = again if key else first
        count, stride = number(math.prod(shape)), (math.prod(shape[dim + 1 :]) for dim in range(len(shape)))
        parts += [text(name), rebuild, b"((", storage, dtype, text(str(key)), device, count, b"tQ"]
        parts += [number(0), numbers(shape), numbers(stride), pickle.NEWFALSE, hooks, b")RtR"]
    return b"".join([*parts, b"u."])


def write_archive(path: Path, records: Iterator[tuple[str, bytes]]) -> None:
    """The file appears whole or not at all, so that an interrupted run leaves none to be used again."""
    unfinished = path.with_suffix(".unfinished")
    with unfinished.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in records:
            entry = zipfile.ZipInfo(f"archive/{name}")
            padding = -(file.tell() + LOCAL_HEADER + len(entry.filename) + 4) % ALIGNMENT
            entry.extra = b"FB" + struct.pack("<H", padding) + b"Z" * padding
            archive.writestr(entry, data)
            entry.extra = b""  # the directory has no padding
        archive.writestr("archive/version", "3\n")
    unfinished.rename(path)


def write_state(path: Path, shapes: Shapes, content: Callable[[str], bytes]) -> None:
    def records() -> Iterator[tuple[str, bytes]]:
        yield "data.pkl", state_pickle(shapes)
        yield from ((f"data/{key}", content(name)) for key, name in enumerate(shapes))

    write_archive(path, records())


def write_safetensors(path: Path, shapes: Shapes, content: Callable[[str], bytes]) -> None:
    entries, end = {}, 0
    for name, shape in shapes.items():
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end := end + nbytes(shape)]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.writelines(map(content, shapes))


def language_model(size: float) -> Shapes:
    """The 201 tensors of a Llama-style model with 1.1 billion parameters, each with this share of its rows."""
    layer = {"q": (2048, 2048), "k": (256, 2048), "v": (256, 2048), "o": (2048, 2048), "gate": (5632, 2048)}
    layer |= {"up": (5632, 2048), "down": (2048, 5632), "norm1": (2048,), "norm2": (2048,)}
    shapes = {"embed.weight": (32000, 2048)}
    shapes |= {f"layers.{i}.{name}.weight": shape for i in range(22) for name, shape in layer.items()}
    shapes |= {"norm.weight": (2048,), "head.weight": (32000, 2048)}
    return {name: (math.ceil(rows * size), *rest) for name, (rows, *rest) in shapes.items()}


def file_crc(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            crc = zlib.crc32(chunk, crc)
    return crc


def write_language_model(stem: Path, size: float) -> dict:
    """Writes STEM.pt and STEM.safetensors with random bits, and gives their facts as load_files.py does."""
    shapes = language_model(size)
    noise = random.Random(0).randbytes(max(map(nbytes, shapes.values())) + 2 * len(shapes))
    starts = {name: 2 * position for position, name in enumerate(shapes)}  # so that no two tensors are equal

    def content(name: str) -> memoryview:
        return memoryview(noise)[starts[name] : starts[name] + nbytes(shapes[name])]

    paths = [stem.with_suffix(".pt"), stem.with_suffix(".safetensors")]
    write_state(paths[0], shapes, content)
    write_safetensors(paths[1], shapes, content)
    for path in paths:  # a page that is not yet on the disk cannot be dropped from the cache
        with path.open("rb") as file:
            os.fsync(file.fileno())
    crcs = [zlib.crc32(content(name)) for name in shapes]
    facts = {"digest": sum(crcs) % 2**32, "sample": sum(crcs[::SAMPLE]) % 2**32}
    facts["bytes"] = sum(map(nbytes, shapes.values()))
    return {stem.name: facts, "files": {paths[0].name: file_crc(paths[0])}}


def write_experts(path: Path, tensors: int, weight_bytes: int = 256) -> None:
    """A mixture of experts: 250 in a layer, each with three projections of a weight and its scale."""
    shapes = {}
    for position in range(tensors):
        layer, expert = divmod(position // 6, 250)
        projection = ("gate", "up", "down")[position // 2 % 3]
        leaf, count = ("scale", 32) if position % 2 else ("weight", weight_bytes // 2)
        shapes[f"model.layers.{layer}.mlp.experts.{expert}.{projection}_proj.{leaf}"] = (count,)
    write_state(path, shapes, lambda name: bytes(nbytes(shapes[name])))


def write_floats(path: Path, count: int) -> None:
    write_archive(path, iter([("data.pkl", pickle.dumps({"losses": [i / 8 for i in range(count)]}, 2))]))
