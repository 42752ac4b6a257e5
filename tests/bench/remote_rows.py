"""The row for S3: one MinIO on loopback, which lasts until the benchmark ends."""

import atexit
import os
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from contenders import FEW_RUNS, RUNS, Contender, Unmeasured
from machine import make_cold
from rows import Entrants, Row, Target, Verdict, faster, not_installed, peak_near, within

sys.path.append(str(Path(__file__).parents[1] / "remote"))
with suppress(ImportError):  # the GPU report carries this folder alone, and has no S3 row
    import servers
    from relay import Relay
    from server import clean_environment

KEYS = ["s3"]
DELAY = 0.03
FILE = "large.safetensors"
PLACE = f"s3://models/{FILE}"

# The streamer did best with 32 requests at once in its makers' own test.
STREAMER = {"RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0", "RUNAI_STREAMER_CONCURRENCY": "32"}


def environment(endpoint: str) -> dict[str, str]:
    """Contenders inherit our variables, so those that must not reach them are removed here."""
    clean = clean_environment(endpoint, **servers.KEYS, **STREAMER)
    for name in set(os.environ) - set(clean):
        del os.environ[name]
    return clean


def keeps_rate(delayed: Contender, prompt: Contender, share: float) -> Target:
    def judge() -> Verdict:
        kept = prompt.median / delayed.median
        return f"{kept:.0%} of the rate with {DELAY * 1000:.0f} ms added to each request", kept >= share

    return Target(f"at least {share:.0%}", judge)


def make_rows(programs: Path, folder: Path, size: float, keys: list[str]) -> list[Row]:
    program = programs / "bench_remote"
    if not program.exists():
        raise Unmeasured("the build has no libcurl")
    maker = Entrants.with_files(programs, folder, size)
    stack = ExitStack()
    atexit.register(stack.close)
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
    minio = stack.enter_context(servers.minio(scratch))
    far = stack.enter_context(Relay(minio.port, DELAY))
    minio.put(FILE, folder / FILE)
    make_cold(folder / FILE)
    stored = [path for path in (scratch / "data/models").rglob("*") if path.is_file()]
    facts, nbytes = maker.facts["large"], (folder / FILE).stat().st_size

    near = Contender("libmaploc", [program, "load", PLACE], stored, facts["digest"], environment(minio.url), RUNS)
    delayed = replace(near, label="libmaploc, delayed", environment=environment(far.url), runs=FEW_RUNS)
    download = [program, "download", nbytes, f"{minio.url}/models/{FILE}"]
    floor = replace(near, label="a download that keeps nothing", command=download, digest=nbytes % 2**32)
    peer = maker.peer("Run:ai's streamer", "streamer-s3", FILE, huge_pages=True, runs=FEW_RUNS)
    peer = replace(peer, command=[*peer.command[:-1], PLACE], files=stored)
    peer.environment = environment(minio.url) | peer.environment
    peer.missing = not_installed("runai_model_streamer", "runai_model_streamer_s3")
    targets = [within(near, [floor], 1.15), faster(near, [peer], 1), keeps_rate(delayed, near, 0.7)]
    targets += [peak_near(near, facts["bytes"], 300)]
    return [Row(f"{maker.gigabytes('large')} from S3", [near, floor, peer, delayed], targets)]
