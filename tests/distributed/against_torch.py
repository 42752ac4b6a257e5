"""against_torch.py PROGRAM [SEED]: random meshes and placements, saved in every way, and loaded on other topologies.

PyTorch deals out the shards of tensors that are known in full, on six ranks that talk through gloo on loopback.
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.tensor import DeviceMesh, DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures"))
import describe
import make_distributed

RANKS, TENSORS = 6, 60
MESHES = [(6,), (2, 3), (3, 2), (1, 6), (2, 1, 3)]
DTYPES = [torch.float32, torch.bfloat16, torch.float64, torch.int16, torch.uint8, torch.complex64]


def whole_tensors(seed):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    shapes = [[chance.randint(1, 13) for _ in range(chance.randint(2, 4))] for _ in range(TENSORS)]
    shapes[0] = [700, 301]  # its chunks are longer than their ends, and than zstd's buffers
    return {f"t{i}": (torch.rand(shape) * 100).to(chance.choice(DTYPES)) for i, shape in enumerate(shapes)}


def local_part(whole, mesh, placements):
    for axis, placement in enumerate(placements):
        if not isinstance(placement, Replicate):
            parts, _ = placement._split_tensor(whole, mesh.size(axis), with_padding=False)
            whole = parts[mesh.get_coordinate()[axis]]
    return whole


def deal(whole, meshes, chance, strided):
    mesh, placements = chance.choice(meshes), []
    for _ in range(mesh.ndim):
        dim = chance.randrange(whole.ndim)
        kinds = [Replicate(), Shard(dim), Shard(dim), _StridedShard(dim, split_factor=chance.randint(2, 3))]
        placements.append(chance.choice(kinds[: 3 + strided]))
    if strided:
        local = local_part(whole, mesh, placements)
    else:
        local = distribute_tensor(whole, mesh, placements, src_data_rank=None).to_local()
    order = random.Random(chance.random() + dist.get_rank()).sample(range(whole.ndim), whole.ndim)
    local = local.permute(order).contiguous().permute([order.index(dim) for dim in range(whole.ndim)])
    return DTensor.from_local(local, mesh, placements, shape=whole.shape, stride=whole.stride())


def save_in_every_way(folder, seed, zstd):
    chance = random.Random(seed)
    meshes = [DeviceMesh("cpu", torch.tensor(chance.sample(range(RANKS), RANKS)).view(shape)) for shape in MESHES]
    meshes.append(DeviceMesh("cpu", torch.arange(RANKS).view(2, 3), mesh_dim_names=("a", "b"))._flatten())
    full = whole_tensors(seed)
    state = {name: deal(whole, meshes, chance, strided=False) for name, whole in full.items()}
    make_distributed.save(state, folder / "plain", thread_count=2, sync_files=False)
    make_distributed.save(state, folder / "blob", serialization_format=SerializationFormat.SAFETENSORS)
    if zstd:
        make_distributed.save(state, folder / "zstd", _extensions=[ZStandard()])
    dcp.save(state, checkpoint_id=folder / "per-rank", use_collectives=False)
    dcp.save(state, storage_writer=dcp.HuggingFaceStorageWriter(str(folder / "hub"), save_distributed=True))
    make_distributed.save_rank(state, folder / "ranks")
    state = {name: deal(whole, meshes, chance, strided=True) for name, whole in full.items()}
    make_distributed.save_rank(state, folder / "strided")


def digests(program, *arguments):
    command = [program, "load", *map(str, arguments), "--digest", "--json"]
    tensors = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["tensors"]
    return {t["name"]: (t["shape"], t["crc32"] if all(t["shape"]) else None) for t in tensors}


def compare(program, folder, wanted, *flags):
    got = digests(program, folder, *flags)
    wanted = {name: (list(t.shape), describe.crc32(t) if t.numel() else None) for name, t in wanted.items()}
    if wrong := [name for name in wanted.keys() | got.keys() if got.get(name) != wanted.get(name)]:
        sys.exit(f"{folder.name} {flags}: these differ from PyTorch's: {sorted(wrong)}")


def load_on_other_topologies(program, folder, full, chance):
    compare(program, folder, full)
    world, dims = chance.choice([3, 4, 5]), {name: chance.randrange(t.ndim) for name, t in full.items()}
    slices = [f"--slice={name}={dim}" for name, dim in dims.items()]
    for rank in range(world):
        parts = {name: Shard(dim)._split_tensor(full[name], world, with_padding=False)[0] for name, dim in dims.items()}
        parts = {name: part[rank].half() if part[0].is_floating_point() else part[rank] for name, part in parts.items()}
        compare(program, folder, parts, *slices, "--rank", rank, "--world", world, "--cast", "float16")
    subprocess.run([program, "verify", folder], check=True, stdout=subprocess.DEVNULL)
    converted = folder.with_suffix(".pt")
    subprocess.run([program, "convert", folder, converted], check=True, stdout=subprocess.DEVNULL)
    torch.testing.assert_close(torch.load(converted), full, rtol=0, atol=0)


def main(program, seed="1"):
    torch.set_num_threads(1)
    sample = Path(make_distributed.__file__).with_name("distributed") / "dcp-zstd"
    zstd = ZStandard.is_available() and not subprocess.run([program, "load", sample], capture_output=True).returncode
    with tempfile.TemporaryDirectory() as scratch:
        make_distributed.run(RANKS, scratch, lambda name: save_in_every_way(Path(name), int(seed), zstd))
        for folder in sorted(Path(scratch).iterdir()):
            load_on_other_topologies(program, folder, whole_tensors(int(seed)), random.Random(seed + folder.name))
            print(f"{folder.name}: as PyTorch has it")


if __name__ == "__main__":
    main(*sys.argv[1:])
