"""The row for a started load: the Llama example's first token, from a slow server on loopback."""

import atexit
import json
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from contenders import FEW_RUNS, PATIENCE, Contender, Unmeasured
from plain_files import Shapes, nbytes, write_safetensors
from rows import Row, Target, Verdict

sys.path.append(str(Path(__file__).parents[1] / "remote"))
with suppress(ImportError):  # the GPU report carries this folder alone, and has no such row
    from server import Request, Server, clean_environment, files_in

KEYS = ["background"]
POLICY = Path(__file__).parents[2] / "examples/llama/policy.json"
LIMIT = 1.15
RATE = 100e6  # bytes in a second, for all connections together
LAYERS, WIDTH, VOCABULARY = 32, 512, 4096
NEW_TOKENS = 4
TRIAL_TOKENS = 64  # show how long a prompt must be


def write_llama(folder: Path, size: float) -> int:
    """Gives the bytes of its weights."""
    inner = max(round(1376 * size), 1)
    layer = {f"self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qkvo"}
    layer |= {"mlp.gate_proj": (inner, WIDTH), "mlp.up_proj": (inner, WIDTH), "mlp.down_proj": (WIDTH, inner)}
    layer |= {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)}
    modules = {f"model.layers.{number}.{name}": shape for number in range(LAYERS) for name, shape in layer.items()}
    modules |= {"model.embed_tokens": (VOCABULARY, WIDTH), "model.norm": (WIDTH,), "lm_head": (VOCABULARY, WIDTH)}
    shapes: Shapes = {f"{name}.weight": modules[name] for name in sorted(modules)}  # as safetensors sorts them

    def content(name: str) -> bytes:
        """A norm is all ones. Other numbers are random, with the high byte of 1/128 to 1/32 or its negative."""
        if len(shapes[name]) == 1:
            return b"\x80\x3f" * WIDTH
        values = bytearray(random.Random(name).randbytes(nbytes(shapes[name])))
        values[1::2] = values[1::2].translate(b"\x3c\xbc" * 128)
        return bytes(values)

    write_safetensors(folder / "model.safetensors", shapes, content)
    config = {"vocab_size": VOCABULARY, "hidden_size": WIDTH, "num_hidden_layers": LAYERS}
    (folder / "config.json").write_text(json.dumps(config | {"num_attention_heads": WIDTH // 64}))
    return sum(map(nbytes, shapes.values()))


class SlowLink:
    """Its connections take turns, as they would on a real link, so each gets an equal share of RATE."""

    TURN_BYTES = 128 << 10
    SLACK = 0.005  # seconds that a turn may be late, without loss of rate

    def __init__(self) -> None:
        self.lock, self.free_at = threading.Lock(), 0.0

    def answer(self, request: "Request") -> bool:
        """The server's intercept."""
        data = request.server.files.get(request.name)
        if data is None or not request.span:
            return False
        request.send_file(cut=0)
        body = memoryview(data)[slice(*request.span)]
        for start in range(0, len(body), self.TURN_BYTES):
            part = body[start : start + self.TURN_BYTES]
            with self.lock:
                sent_at = self.free_at = max(self.free_at, time.monotonic() - self.SLACK) + len(part) / RATE
            time.sleep(max(sent_at - time.monotonic(), 0))
            request.wfile.write(part)
        return True


class Run(NamedTuple):
    """What the example says of itself."""

    loading: float  # seconds until it began to compute
    first_token: float
    tokens: str

    @property
    def computing(self) -> float:
        return self.first_token - self.loading


def run_example(command: list, environment: dict[str, str]) -> Run:
    try:
        result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        raise Unmeasured("did not end") from None
    times = re.search(r"after ([\d.]+) s, first token after ([\d.]+) s", result.stderr)
    if result.returncode or not times:
        raise Unmeasured(f"failed with status {result.returncode}: {result.stderr.strip()}")
    return Run(float(times[1]), float(times[2]), result.stdout)


@dataclass
class Example(Contender):
    tokens: str = ""  # of a plain load from the disk, in place of a digest
    timed: str = ""  # which seconds of a Run count

    def run(self) -> None:
        run = run_example(self.command, self.environment)
        if run.tokens != self.tokens:
            raise Unmeasured("gave other tokens than after a plain load")
        self.seconds.append(getattr(run, self.timed))


def make_rows(programs: Path, folder: Path, size: float, keys: list[str]) -> list[Row]:
    if not (programs / "llama").exists() or not (programs / "bench_remote").exists():
        raise Unmeasured("the build has no OpenBLAS or no libcurl")
    stack = ExitStack()
    atexit.register(stack.close)
    model = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
    weights = write_llama(model, size)
    server = stack.enter_context(Server(files_in(model)))
    server.intercept = SlowLink().answer
    url = f"{server.url}/model.safetensors"
    environment = clean_environment(OPENBLAS_NUM_THREADS=1)  # which leaves a CPU to the server

    def command(place: Path | str, length: int, *flags: str) -> list[str]:
        prompt = random.Random(0).choices(range(VOCABULARY), k=length)
        return list(map(str, [programs / "llama", place, POLICY, NEW_TOKENS, *prompt, *flags]))

    def from_disk(length: int) -> Run:
        return run_example(command(model, length, "--load-first"), environment)

    def contender(label: str, command: list[str], tokens: str, timed: str) -> Example:
        return Example(label, command, [], 0, environment, runs=FEW_RUNS, tokens=tokens, timed=timed)

    length, seconds = TRIAL_TOKENS, run_example(command(url, 1, "--load-first"), environment).loading
    for _ in range(2):  # since a token costs more in a longer prompt
        length = max(round(length * seconds / from_disk(length).computing), 1)
    tokens = from_disk(length).tokens
    ours = contender("libmaploc, started", command(url, length), tokens, "first_token")
    loading = contender("loading alone", command(url, 1, "--load-first"), from_disk(1).tokens, "loading")
    computing = contender("computing alone", command(model, length, "--load-first"), tokens, "computing")

    def judge() -> Verdict:
        longer = max(loading.median, computing.median)
        ratio, one_by_one = ours.median / longer, (loading.median + computing.median) / longer
        return f"{ratio:.2f}x the longer of loading and computing, whose sum is {one_by_one:.2f}x", ratio <= LIMIT

    title = f"the first token after a prompt of {length}, with {weights / 1e6:.0f} MB from a slow server"
    return [Row(title, [ours, loading, computing], [Target(f"at most {LIMIT}x", judge)])]
