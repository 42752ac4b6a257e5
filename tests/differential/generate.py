"""Random checkpoints and map_locations. All of a case follows from its seed."""

import argparse
import collections
import json
import math
import pickle
import random
import zipfile

import safetensors.torch
import torch
import writing
from torch import nn

FORMATS = ["zip"] * 5 + ["legacy"] * 3 + ["no-crc", "zipped-again", "pickle", "safetensors", "shards"]
DEVICES = ["cpu", "cuda", "cuda:0", "cuda:1", "cuda:2", "cuda:3"]
TAG_SETS = [["cpu"], ["cuda:0"], ["cpu", "cuda:0"], ["cuda:0", "cuda:1"], DEVICES, ["cpu", "cuda:1", "xpu:0", "npu:1"]]
WORDS = ["weight", "layer.0", "größe", "重み", 'a"b\\', "two words", "tab\t", "_hidden"]
SCALARS = [None, True, False, 0, -1, 255, 65536, -(2**31), 2**40, 2**70, 0.1, -1e300, "", "text", "naïve", b"\xff", 1j]


class Case:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.choice = self.random.choice
        torch.manual_seed(seed)
        writing.TAGS.clear()
        self.format = self.choice(FORMATS)
        self.protocol = self.choice([1, 2, 2, 2, 3, 4, 5])
        self.gpus = self.choice([0, 1, 2, 2, 4, 4])
        self.tags = self.choice(TAG_SETS)
        # PyTorch reads neither newer dtypes nor onto meta from the legacy format, which plain pickles hold too.
        modern = self.format not in ("legacy", "pickle")
        self.dtypes = writing.CLASSIC_DTYPES + writing.NEWER_DTYPES * modern
        self.to_meta = modern and self.chance(0.1)
        self.map_location = self.mapping()
        self.tensors, self.containers, self.names = [], [], 0

    def __str__(self):
        return f"{self.format}, protocol {self.protocol}, map_location {self.map_location}, {self.gpus} GPUs"

    def chance(self, share):
        return self.random.random() < share

    def mapping(self):
        targets = DEVICES[: self.gpus + 3] + ["cpu"] + ["meta"] * 4 * self.to_meta
        if self.chance(0.5):
            return {tag: self.choice(targets) for tag in [*self.tags, self.choice(DEVICES)] if self.chance(0.8)}
        return self.choice([None, *targets])

    def name(self):
        self.names += 1
        return f"{self.choice(WORDS)}{self.names}"

    def shape(self):
        if self.chance(0.01):
            return [self.random.randrange(100_000, 400_000)]  # several chunks
        return [self.choice([0, *[1, 2, 3, 4, 5, 7] * 3]) for _ in range(self.choice([0, 1, 1, 2, 2, 3, 4]))]

    def fresh(self, dtypes=None):
        shape, dtype = self.shape(), self.choice(dtypes or self.dtypes)
        if math.prod(shape):
            tensor = writing.filled(dtype, math.prod(shape)).view(shape)
        else:
            tensor = torch.empty(shape, dtype=getattr(torch, dtype))
        return writing.on(self.choice(self.tags), tensor)

    def view(self, base):
        """Any strides that fit in the storage: transposed, stepped, repeating or overlapping."""
        capacity = base.untyped_storage().nbytes() // base.element_size()
        for _ in range(20):
            shape = self.shape()
            stride = [self.choice([0, 1, 1, 2, 3, 5, 12]) for _ in shape]
            span = 1 + sum(max(length - 1, 0) * step for length, step in zip(shape, stride, strict=True))
            if span <= capacity:
                return base.as_strided(shape, stride, self.random.randint(0, capacity - span))
        return base

    def special(self):
        dense, tag = torch.randn(4, 6) * (torch.rand(4, 6) > 0.5), self.choice(self.tags)
        kind = self.choice(["coo", "csr", "quantized", "meta"])
        if kind == "meta":
            return torch.empty(self.shape(), device="meta")
        if kind == "quantized":
            dtype = self.choice([torch.qint8, torch.quint8, torch.qint32])
            return writing.on(tag, torch.quantize_per_tensor(dense, 0.1, 2, dtype)).t()
        if kind == "coo":
            sparse = dense.to_sparse()
            parts = (sparse._indices(), sparse._values())
        else:
            sparse = dense.to_sparse_csr()
            parts = (sparse.crow_indices(), sparse.col_indices(), sparse.values())
        for part in parts:
            writing.on(tag, part)
        return sparse

    def tensor(self):
        if self.chance(0.05) and not self.to_meta:
            return self.special()
        if self.tensors and self.chance(0.1):
            return self.choice(self.tensors)
        tensor = self.choice(self.tensors) if self.tensors and self.chance(0.3) else self.fresh()
        if self.chance(0.5):
            tensor = self.view(tensor)
        self.tensors.append(tensor)
        if tensor.is_complex() and self.chance(0.3):
            return tensor.conj()
        if str(tensor.dtype)[6:] in writing.CLASSIC_DTYPES and tensor.dtype.is_signed and self.chance(0.05):
            return tensor._neg_view()
        return nn.Parameter(tensor, requires_grad=False) if self.chance(0.1) else tensor

    def module(self, depth):
        module = nn.Module()
        module.weight = nn.Parameter(self.fresh(), requires_grad=False)
        module.register_buffer("mean", self.tensor())
        module.extra = self.value(depth)
        if depth and self.chance(0.5):
            module.inner = self.module(depth - 1)
        return module

    def value(self, depth):
        if depth == 0 or self.chance(0.3):
            return self.tensor() if self.chance(0.75) else self.choice(SCALARS)
        if self.containers and self.chance(0.05):
            return self.choice(self.containers)
        kind = self.choice([dict, dict, collections.OrderedDict, list, tuple, argparse.Namespace, nn.Module])
        if kind is nn.Module:
            return self.module(depth - 1)
        items = [self.value(depth - 1) for _ in range(self.random.randrange(6))]
        if kind in (list, tuple):
            made = kind(items)
        elif kind is argparse.Namespace:
            made = kind(**{self.name(): item for item in items})
        else:
            made = kind((self.name() if self.chance(0.8) else i * 1000 - 1, item) for i, item in enumerate(items))
        self.containers.append(made)
        return made

    def safetensors(self):
        dtypes = [name for name in self.dtypes if name != "complex128"]
        state = {self.name(): self.fresh(dtypes) for _ in range(self.random.randint(1, 6))}
        return {name: t.view(1) if t.ndim == 0 and "float4" in str(t.dtype) else t for name, t in state.items()}

    def write_shards(self, folder):
        shard_of = {}
        for number in range(self.random.randint(1, 4)):
            self.tensors = []  # ties do not cross files
            if self.chance(0.5):
                name, state = f"{number}.safetensors", self.safetensors()
                (folder / name).write_bytes(safetensors.torch.save(state))
            else:
                name, state = f"{number}.bin", {self.name(): self.tensor() for _ in range(self.random.randint(1, 6))}
                torch.save(state, folder / name, pickle_protocol=self.protocol)
            shard_of |= dict.fromkeys(state, name)
        return json.dumps({"weight_map": shard_of}, sort_keys=True).encode()

    def pickled(self):
        root = self.value(self.random.randint(1, 4))
        if self.format == "pickle":  # one without a tensor is refused
            return pickle.dumps([root, self.fresh()], max(self.protocol, 2))
        if self.format == "legacy":
            return writing.legacy(root, pickle_protocol=self.protocol)
        torch.serialization.set_crc32_options(self.format != "no-crc")
        data = writing.saved(root, pickle_protocol=self.protocol)
        torch.serialization.set_crc32_options(True)
        if self.format != "zipped-again":
            return data
        records = list(writing.members(data).items())
        self.random.shuffle(records)
        return writing.zip_of(dict(records), self.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]))

    def write(self, folder):
        """Gives the path to open."""
        if self.format == "shards":
            path, data = folder / "case.index.json", self.write_shards(folder)
        elif self.format == "safetensors":
            path, data = folder / "case.safetensors", safetensors.torch.save(self.safetensors())
        else:
            path, data = folder / ("case.pkl" if self.format == "pickle" else "case.pt"), self.pickled()
        path.write_bytes(data)
        return path
