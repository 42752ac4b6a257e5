"""Writes checkpoints in torch.save's zip format with Python alone, for the rows that need no PyTorch."""

import pickle
import struct
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

ALIGNMENT = 64  # of a record in the file, as PyTorch has it
LOCAL_HEADER = 30


def text(value: str) -> bytes:
    return pickle.BINUNICODE + struct.pack("<I", len(value)) + value.encode()


def number(value: int) -> bytes:
    return pickle.BININT + struct.pack("<i", value)


def state_pickle(sizes: dict[str, int]) -> bytes:
    """A dict of bfloat16 vectors with these sizes in bytes. What repeats is memoized, as torch.save does."""
    shared = [b"ctorch._utils\n_rebuild_tensor_v2\n", text("storage"), b"ctorch\nBFloat16Storage\n", text("cpu")]
    shared += [b"ccollections\nOrderedDict\n"]
    first = [value + pickle.BINPUT + bytes([slot]) for slot, value in enumerate(shared)]
    again = [pickle.BINGET + bytes([slot]) for slot in range(len(shared))]
    parts = [b"\x80\x02}("]
    for key, (name, nbytes) in enumerate(sizes.items()):
        rebuild, storage, dtype, device, hooks = again if key else first
        count = number(nbytes // 2)
        parts += [text(name), rebuild, b"((", storage, dtype, text(str(key)), device, count, b"tQ"]
        parts += [number(0), count, pickle.TUPLE1, number(1), pickle.TUPLE1, pickle.NEWFALSE, hooks, b")RtR"]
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


def write_state(path: Path, sizes: dict[str, int], content: Callable[[int], bytes] = bytes) -> None:
    def records() -> Iterator[tuple[str, bytes]]:
        yield "data.pkl", state_pickle(sizes)
        yield from ((f"data/{key}", content(nbytes)) for key, nbytes in enumerate(sizes.values()))

    write_archive(path, records())


def write_experts(path: Path, tensors: int, weight_bytes: int = 256) -> None:
    """A mixture of experts: 250 in a layer, each with three projections of a weight and its scale."""
    sizes = {}
    for position in range(tensors):
        layer, expert = divmod(position // 6, 250)
        projection = ("gate", "up", "down")[position // 2 % 3]
        leaf, nbytes = ("scale", 64) if position % 2 else ("weight", weight_bytes)
        sizes[f"model.layers.{layer}.mlp.experts.{expert}.{projection}_proj.{leaf}"] = nbytes
    write_state(path, sizes)


def write_floats(path: Path, count: int) -> None:
    write_archive(path, iter([("data.pkl", pickle.dumps({"losses": [i / 8 for i in range(count)]}, 2))]))
