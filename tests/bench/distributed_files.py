"""distributed_files.py FOLDER SIZE: writes the files of the distributed rows, and distributed.json."""

import json
import pickle
import sys
from pathlib import Path

import peer
import torch
import torch.distributed.checkpoint as dcp
from distributed_ways import load
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, Metadata, MetadataIndex, TensorStorageMetadata
from torch.distributed.tensor import DTensor, Shard

sys.path.append(str(Path(__file__).parents[1] / "fixtures"))
import make_distributed

RANKS, BLOCKS, WIDTH = 4, 10, 2048
BLOCK = {"qkv": (3, 1, 0), "out": (1, 1, 1), "up": (4, 1, 0), "down": (1, 4, 1)}  # rows, columns (in widths), split


def save_blocks(folder: str, blocks: int) -> None:
    torch.manual_seed(torch.distributed.get_rank())
    mesh, state = make_distributed.mesh(), {}
    for name, (rows, columns, dim) in BLOCK.items():
        shape = [rows * WIDTH, columns * WIDTH]
        shape[dim] //= RANKS
        values = torch.randn(shape).bfloat16()
        for block in range(blocks):
            state[f"layers.{block}.{name}.weight"] = DTensor.from_local(values + block, mesh, [Shard(dim)])
    dcp.save(state, checkpoint_id=folder)


def write_metadata(folder: Path, ranks: int, tensors: int) -> None:
    """Without the ranks' files, so that opening cannot read them."""
    properties = dcp.metadata.TensorProperties(torch.bfloat16)
    metadata = Metadata({}, {}, {})
    files = [f"__{rank}_0.distcp" for rank in range(ranks)]
    for number in range(tensors):
        name = f"layers.{number}.weight"
        chunks = [ChunkStorageMetadata(torch.Size([16 * rank, 0]), torch.Size([16, 64])) for rank in range(ranks)]
        metadata.state_dict_metadata[name] = TensorStorageMetadata(properties, torch.Size([16 * ranks, 64]), chunks)
        metadata.planner_data[name] = (name,)
        for rank, chunk in enumerate(chunks):
            place = _StorageInfo(files[rank], number * 3625, 3625)
            metadata.storage_data[MetadataIndex(name, chunk.offsets, rank)] = place
    folder.mkdir(exist_ok=True)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))


def main(folder: Path, size: float) -> None:
    blocks, tensors = max(round(BLOCKS * size), 1), max(round(1000 * size), 10)
    make_distributed.run(RANKS, str(folder / "ranks"), lambda name: save_blocks(name, blocks))
    state = load(str(folder / "ranks"))
    torch.save(state, folder / "joined.pt")
    write_metadata(folder / "wide", 256, tensors)
    write_metadata(folder / "narrow", 256, tensors // 10)
    facts = {"digest": peer.digest(state), "bytes": sum(t.nbytes for t in state.values())}
    counts = {"wide": {"digest": tensors}, "narrow": {"digest": tensors // 10}}
    (folder / "distributed.json").write_text(json.dumps({"ranks": facts, "joined": facts, **counts}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
