"""layout_files.py FOLDER SIZE: writes the files of the layout rows, and layout.json with what each way gives."""

import json
import os
import sys
from pathlib import Path

import torch
from layout_ways import BLOCK, SHAPES, WAYS, load
from peer import digest

LAYERS = 23  # 2.0 GB of bfloat16


def main(folder: Path, size: float) -> None:
    torch.manual_seed(0)
    layers = range(max(round(LAYERS * size), 1))
    shapes = {f"layers.{i}.{part}.weight": shape for i in layers for part, shape in SHAPES.items()}
    state = {name: torch.rand(shape).bfloat16() for name, shape in shapes.items()}
    torch.save(state, folder / "layout.pt")
    state = {name: (tensor * 400 - 200).to(torch.float8_e4m3fn) for name, tensor in state.items()}
    state |= {f"{name}_scale_inv": torch.rand(o // BLOCK, i // BLOCK) for name, (o, i) in shapes.items()}
    torch.save(state, folder / "layout-float8.pt")
    facts = {}
    for way in WAYS:
        file = "layout-float8.pt" if way in ("cast", "dequantized") else "layout.pt"
        state = load(way, folder / file)
        facts[way] = {"file": file, "digest": digest(state), "bytes": sum(t.nbytes for t in state.values())}
    os.sync()
    (folder / "layout.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
