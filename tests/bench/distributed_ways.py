"""distributed_ways.py FOLDER: PyTorch's load of a distributed checkpoint in one process, timed by peer.py."""

import sys

import peer
import torch
import torch.distributed.checkpoint as dcp


def load(folder: str, device: str = "cpu") -> peer.State:
    entries = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata
    state = {name: torch.empty(each.size, dtype=each.properties.dtype, device=device) for name, each in entries.items()}
    dcp.load(state, checkpoint_id=folder, no_dist=True)
    return state


if __name__ == "__main__":
    peer.WAYS["dcp"] = load
    peer.main("dcp", "cpu", sys.argv[1])
