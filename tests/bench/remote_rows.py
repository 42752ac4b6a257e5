"""The benchmark's rows for S3: one MinIO on loopback, which lasts until the benchmark ends."""

import atexit
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

from contenders import Contender
from plain_files import write_language_model
from rows import MIB, Row, Target, faster, peak, within

sys.path.append(str(Path(__file__).parents[1] / "remote"))
with suppress(ImportError):  # the GPU report carries this folder alone, and has no S3 row
    import servers
    from relay import Relay
    from server import clean_environment

KEYS = ["s3"]
DELAY = 0.03
PLACE = "s3://models/model.safetensors"

# The streamer did best with 32 requests at once in its makers' own test.
STREAMER = {"RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0", "RUNAI_STREAMER_CONCURRENCY": "32"}


def environment(endpoint: str, **more: str) -> dict[str, str]:
    """Contenders inherit our variables, so those that must not reach them are removed here."""
    clean = clean_environment(endpoint, **servers.KEYS, **more)
    for name in set(os.environ) - set(clean):
        del os.environ[name]
    return clean


def keeps_rate(delayed: Contender, prompt: Contender, share: float) -> Target:
    def judge() -> tuple[str, bool]:
        kept = prompt.median / delayed.median
        return f"{kept:.0%} of the rate with {DELAY * 1000:.0f} ms added to each request", kept >= share

    return Target(f"at least {share:.0%}", judge)


def make_rows(programs: Path, folder: Path, size: float, keys: list[str]) -> Iterator[Row]:
    ours = programs / "bench_remote"
    if "s3" not in keys:
        return
    if not ours.exists():
        print("no S3 row: the build has no libcurl", file=sys.stderr)
        return
    stack = ExitStack()
    atexit.register(stack.close)
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
    minio = stack.enter_context(servers.minio(scratch))
    far = stack.enter_context(Relay(minio.port, DELAY))
    facts = write_language_model(scratch / "model", size)["model"]
    (scratch / "model.pt").unlink()
    file = scratch / "model.safetensors"
    nbytes = file.stat().st_size
    minio.put(file.name, file)
    file.unlink()
    stored = [path for path in (scratch / "data/models").rglob("*") if path.is_file()]

    def contender(label: str, command: list, endpoint: str = minio.url, digest: int = facts["digest"]) -> Contender:
        return Contender(label, command, stored, digest, environment(endpoint, **STREAMER))

    near, delayed = (
        contender("libmaploc", [ours, "load", PLACE]),
        contender("libmaploc, delayed", [ours, "load", PLACE], far.url),
    )
    download = [ours, "download", nbytes, f"{minio.url}/models/{file.name}"]
    floor = contender("a download that keeps nothing", download, digest=nbytes % 2**32)
    peer = contender("Run:ai's streamer", [sys.executable, Path(__file__).with_name("peer.py"), "runai", "cpu", PLACE])
    if not (find_spec("runai_model_streamer") and find_spec("runai_model_streamer_s3")):
        peer.missing = "runai-model-streamer-s3 is not installed"
    targets = [faster(near, [peer], 1), within(near, [floor], 1.15), keeps_rate(delayed, near, 0.7)]
    targets += [peak(near, facts["bytes"], facts["bytes"] * 0.02 + 300 * MIB, "the weights + 2% + 300 MiB")]
    yield Row(f"{facts['bytes'] / 1e9:.2g} GB from S3", [near, floor, peer, delayed], targets)
