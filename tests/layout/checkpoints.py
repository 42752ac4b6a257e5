"""Random checkpoints for layouts: layers of equal shapes, as random views, in a random format."""

import json
import math
import warnings
import zipfile

import numpy
import torch
import torch.distributed.checkpoint as dcp
from reference import FLOAT8, TARGETS
from safetensors.torch import save_file

OTHERS = [torch.int64, torch.int32, torch.uint8, torch.int16, torch.bool, torch.complex64]
FORMS_WITH_CRCS = ["zip", "deflated", "big-endian", "distributed"]
FORMS = [*FORMS_WITH_CRCS, "legacy", "safetensors", "shards"]
ROOT = "model"


def random_values(rng, count, dtype):
    if dtype == torch.float8_e8m0fnu:
        return torch.randint(120, 134, [count], dtype=torch.uint8).view(dtype)
    values = torch.randn(count, dtype=torch.complex128 if dtype.is_complex else torch.float64) * 20
    return values > 0 if dtype == torch.bool else values.to(dtype)


def random_view(rng, shape, dtype, storages):
    """Of this shape: permuted, with gaps, repeating or overlapping, perhaps on another's storage."""
    stride, span, plain = [0] * len(shape), 1, rng.random() < 0.4
    for dim in reversed(range(len(shape))) if plain else rng.sample(range(len(shape)), len(shape)):
        stride[dim] = span if plain else rng.choice([span] * 5 + [2 * span, span + 1, 0, 1])
        span += stride[dim] * max(shape[dim] - 1, 0)
    offset = 0 if plain else rng.randint(0, 5)
    storage = storages.get(dtype)
    if storage is None or len(storage) < offset + span or rng.random() < 0.8:
        storage = storages[dtype] = random_values(rng, offset + span, dtype)
    view = storage.as_strided(shape, stride, offset)
    if rng.random() < 0.1:
        return view.conj() if dtype.is_complex else view._neg_view() if dtype in TARGETS else view
    return view


def scale_shape(rng, shape):
    """By tensor, by channel or by block."""
    blocks = [math.ceil(length / rng.choice([1, 2, 3, 4, 16, 128])) for length in shape]
    channels = [rng.choice([1, length]) for length in shape]
    return rng.choice([[], [1][: len(shape)], channels, channels[1:], blocks, blocks, blocks])


def layer_shapes(rng):
    """The shape and dtype of each tensor of a layer. Many are alike, so that they can be joined."""
    large = rng.random() < 0.1
    lengths = [48, 130, 192, 257, 384] if large else [1, 2, 3, 4, 6, 6, 8, 12, 16, 35]
    shapes = {}
    for family in "ab":
        shape = rng.choices(lengths, k=2 if large else rng.choice([0, 1, 2, 2, 2, 2, 3, 3]))
        if shape and rng.random() < 0.05:
            shape[rng.randrange(len(shape))] = 0
        dtype = rng.choice(rng.choice([TARGETS, OTHERS]) if family == "a" else [*FLOAT8, torch.int8])
        scale = scale_shape(rng, shape), rng.choice([torch.float32] * 3 + TARGETS + [torch.float8_e8m0fnu])
        names = [f"{family}{letter}" for letter in "xyz"]
        names += [f"{family}e.{number}" for number in range(rng.choice([2] if large else [1, 3, 12]))]
        shapes |= dict.fromkeys(names, (shape, dtype))
        if dtype in TARGETS:
            shapes[names[0]] = shape, rng.choice(TARGETS)
        if family == "b":
            shapes |= dict.fromkeys((name.replace("b", "s") for name in names), scale)
    return shapes


def save_safetensors(tensors, path):
    save_file(
        {
            name: view.resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
            for name, view in tensors.items()
        },
        path,
    )


def save_shards(rng, tensors, path):
    """Scales lie in a file of their own."""
    files = {name: "scales" if ".s" in name else rng.choice(["first", "second"]) for name in tensors}
    for file in sorted(set(files.values())):
        save = rng.choice([torch.save, save_safetensors])
        save({name: view for name, view in tensors.items() if files[name] == file}, path.with_name(file))
    path.write_text(json.dumps({"weight_map": files}))


def save_distributed(tensors, path):
    with warnings.catch_warnings(action="ignore"):  # that there is no process group
        dcp.save({name: view.resolve_conj().resolve_neg() for name, view in tensors.items()}, checkpoint_id=path)


def zip_again(path, compression, change=lambda name, data: data):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression, compresslevel=1) as archive:
        for name, data in entries.items():
            archive.writestr(name, change(name, data))


def to_big_endian(tensors):
    """torch.save numbers the storages as it meets them."""
    sizes = list({view.untyped_storage()._cdata: view.dtype.to_real().itemsize for view in tensors.values()}.values())

    def change(name, data):
        folder, _, key = name.rpartition("/")
        if folder.endswith("/data"):
            return numpy.frombuffer(data, f"u{sizes[int(key)]}").byteswap().tobytes()
        return b"big" if key == "byteorder" else data

    return change


def make_checkpoint(rng, form, path):
    """Writes it, and gives its tensors by their saved names."""
    shapes, storages = layer_shapes(rng), {}
    tensors = {
        f"{ROOT}.layers.{layer}.{name}": random_view(rng, shape, dtype, storages)
        for layer in range(rng.randint(1, 2))
        for name, (shape, dtype) in rng.sample(list(shapes.items()), len(shapes))
    }
    tensors[f"{ROOT}_ema"] = torch.ones(2)
    if form == "safetensors":
        save_safetensors(tensors, path)
    elif form == "shards":
        save_shards(rng, tensors, path)
    elif form == "distributed":
        save_distributed(tensors, path)
    else:
        torch.save(tensors, path, _use_new_zipfile_serialization=form != "legacy")
    if form == "deflated":
        zip_again(path, zipfile.ZIP_DEFLATED)
    elif form == "big-endian":
        zip_again(path, zipfile.ZIP_STORED, to_big_endian(tensors))
    return tensors
