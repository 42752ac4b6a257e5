"""save_layer.py FOLDER: three ranks save two linear layers, split by rows, as a distributed checkpoint."""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

WORLD = 3


def save(rank, folder):
    dist.init_process_group("gloo", store=dist.FileStore(f"{folder}.store", WORLD), rank=rank, world_size=WORLD)
    mesh = init_device_mesh("cpu", (WORLD,))
    torch.manual_seed(0)
    layers = torch.nn.ModuleDict({"fc": torch.nn.Linear(2048, 2048), "other": torch.nn.Linear(1024, 1024)})
    state = {name: distribute_tensor(whole, mesh, [Shard(0)]) for name, whole in layers.state_dict().items()}
    dcp.save(state, checkpoint_id=folder)
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.start_processes(save, args=(sys.argv[1],), nprocs=WORLD, start_method="fork")
