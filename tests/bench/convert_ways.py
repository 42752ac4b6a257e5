"""convert_ways.py OUT FILE: PyTorch's twin of convert.c, timed by peer.py."""

import os
import sys
from pathlib import Path

import peer
import torch
from safetensors.torch import save_file


def convert(path: str, out: Path) -> peer.State:
    state = torch.load(path)
    save_file(state, out, {"format": "pt"})
    with out.open("rb") as file:
        os.fsync(file.fileno())
    return state


if __name__ == "__main__":
    out = Path(sys.argv[1])
    peer.WAYS["convert"] = lambda path, _: convert(path, out)
    try:
        peer.main("convert", "cpu", sys.argv[2])
    finally:
        out.unlink(missing_ok=True)
