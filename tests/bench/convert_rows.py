"""The benchmark's row for converting: beside a copy of the file, and beside PyTorch with safetensors.

As a program, `convert_rows.py OUT FILE` is that peer: one timed and synced run, as peer.py does it.
"""

import os
import sys
from pathlib import Path

from rows import MIB, Entrants, Row, faster, peak, within

KEYS = ["convert"]


def make_row(maker: Entrants) -> Row:
    out, program = maker.folder / "converted.safetensors", maker.programs / "bench_convert"
    ours = maker.contender("libmaploc", [program, "convert", out], "large.pt")
    copy = maker.contender("a copy of the file", [program, "copy", out], "large.pt")
    peer = maker.contender("torch.load + save_file", [sys.executable, __file__, out], "large.pt", copies=2)
    targets = [within(ours, [copy], 1.3), faster(ours, [peer], 2), peak(ours, 0, 256 * MIB, "at most 256 MiB")]
    return Row(f"{maker.gigabytes('large')} to safetensors, synced", [ours, copy, peer], targets)


def run_peer(out: Path, path: str) -> None:
    import peer
    import torch
    from safetensors.torch import save_file

    def convert(path: str, _: str) -> peer.State:
        state = torch.load(path)
        save_file(state, out, {"format": "pt"})
        with out.open("rb") as file:
            os.fsync(file.fileno())
        return state

    peer.WAYS["convert"] = convert
    try:
        peer.main("convert", "cpu", path)
    finally:
        out.unlink(missing_ok=True)


if __name__ == "__main__":
    run_peer(Path(sys.argv[1]), sys.argv[2])
