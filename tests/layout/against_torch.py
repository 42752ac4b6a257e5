"""Seeded random chains of layout steps and rules, compared bit for bit with PyTorch and einops.

usage: against_torch.py CHAINS RUNNER [FIRST_SEED]

A seed makes one checkpoint and its chains. Each chain is loaded to the CPU, to a simulated GPU where the
runner has them, and to meta, with some results bound to memory of the caller's. Some loads are moved afterwards."""

import json
import os
import random
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path

import reference
import torch
from chains import Chain, dtype_name
from checkpoints import FORMS, FORMS_WITH_CRCS, ROOT, make_checkpoint

CHAINS_PER_FILE = 10
FILLING = 0xA5
VERIFY_OFF, VERIFY_ALWAYS, READ_DIRECT = 1, 2, 2
REFUSALS = {"argument", "not_found", "mismatch", "unsupported"}


class Runner:
    def __init__(self, program):
        self.program = program
        self.start()

    def start(self):
        environment = {**os.environ, "MAPLOC_SIMULATED_GPUS": "512,512"}
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([self.program], stdin=pipe, stdout=pipe, text=True, env=environment)
        self.gpus = [f"cuda:{index}" for index in range(int(self.process.stdout.readline()))]

    def load(self, request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if answer := self.process.stdout.readline():
            return json.loads(answer)
        status = self.end()
        self.start()
        raise AssertionError(f"the runner ended with {status}")

    def end(self):
        self.process.communicate()
        return self.process.returncode


def bytes_of(values):
    flat = torch.empty(values.numel(), dtype=values.dtype)
    flat.view(values.shape).copy_(values)
    return flat.view(torch.uint8)


def make_binding(rng, name, values, device):
    """A binding, and the CRC-32 that all of its memory must have afterwards."""
    row = (values.shape[-1] if values.ndim else 1) * values.itemsize
    gap = rng.choice([0, 0, 1, 5]) * values.itemsize
    rows = bytes_of(values).view(-1, row)
    memory = torch.full([len(rows) + 1, row + gap], FILLING, dtype=torch.uint8)
    memory[:-1, :row] = rows
    binding = {"name": name, "device": device, "dtype": dtype_name(values.dtype), "capacity": memory.numel()}
    binding |= {"row_pitch": row + gap} if gap else {}
    binding |= rng.choice([{}, {"shape": [rng.choice([length, length, -1]) for length in values.shape]}])
    return binding, zlib.crc32(memory.numpy())


def check_tensor(got, wanted, device):
    assert got["dtype"] == dtype_name(wanted.values.dtype), "dtype"
    assert got["shape"] == list(wanted.values.shape), "shape"
    assert got["device"] == device, "device"
    assert device == "meta" or got["crc32"] == zlib.crc32(bytes_of(wanted.values).numpy()), "values"
    assert set(got["sources"]) <= wanted.sources and (got["sources"] or not wanted.values.numel()), "sources"


def check_verified(got, request, form):
    if request["verify"] == VERIFY_OFF or form in ("legacy", "safetensors"):
        assert not got["verified"], "verified"
    elif request["verify"] == VERIFY_ALWAYS and form in FORMS_WITH_CRCS and request["device"] != "meta":
        assert got["verified"] or 0 in got["shape"], "verified"


def check_load(rng, runner, request, form, expected, chosen):
    expected, bound = dict(expected), {}
    for name in chosen:
        if request["device"] != "meta" and expected[name].values.numel() and rng.random() < 0.25:
            if rng.random() < 0.3 and f'"pattern": "{name}", "dtype"' not in request["policy"]:
                expected[name] = reference.cast(expected[name], rng.choice(reference.TARGETS))
            bound[name] = make_binding(rng, name, expected[name].values, rng.choice([request["device"], "cpu"]))
    request["bindings"] = [binding for binding, _ in bound.values()]
    answer = runner.load(request)
    assert answer["status"] == "ok", answer["message"]
    assert answer["tensors"].keys() == expected.keys(), f"names {answer['tensors'].keys() ^ expected.keys()}"
    for name, got in answer["tensors"].items():
        try:
            device = bound[name][0]["device"] if name in bound else request["device"]
            check_tensor(got, expected[name], request.get("move", device))
            check_verified(got, request, form)
            assert got["row_major"] or not expected[name].row_major or name in bound, "strides"
        except AssertionError as failure:
            raise AssertionError(f"{failure} of {name}: {got}") from None
    assert answer["bound"] == [crc for _, crc in bound.values()], "bound memory"
    return len(bound)


def check_refusal(answer, objection, place):
    assert answer["status"] in REFUSALS, f"{answer['status']} {answer['message']}, but PyTorch says: {objection}"
    assert place in answer["message"], f"{answer['message']}, but the mistake is in {place}: {objection}"


def make_chain(rng, saved):
    """A policy, and either its results with the names that have rules, or PyTorch's objection and its place."""
    world = rng.randint(1, 6)
    policy = rng.choice([{}, {"root": ROOT}])
    policy |= {"rank": rng.randrange(world), "world": world} if rng.random() < 0.98 else {}
    chain = Chain(rng, reference.below_root(saved, policy), policy)
    try:
        chain.add_steps()
    except reference.MISTAKES as objection:
        return policy, None, (objection, f"layout[{len(policy['layout']) - 1}]")
    try:
        chosen = chain.add_rules()
    except reference.MISTAKES as objection:
        return policy, None, (objection, "range")
    return policy, chain.results, chosen


def check_chain(rng, runner, path, form, saved, counts):
    policy, expected, detail = make_chain(rng, saved)
    counts.update(["refused"] if expected is None else {next(iter(step)) for step in policy["layout"]})
    for device in ["cpu", *rng.sample(runner.gpus, min(1, len(runner.gpus))), "meta"]:
        request = {"path": str(path), "policy": json.dumps(policy), "device": device, "verify": rng.randrange(3)}
        request |= rng.choice([{}, {"threads": 1}, {"threads": 3}, {"staging_bytes": 4096}, {"mmap": 1}])
        request |= rng.choice([{}, {"read_mode": READ_DIRECT}, {"read_bytes": 4096}, {"separate_storages": 1}])
        request["background"] = int(rng.random() < 0.4)
        if device != "meta" and rng.random() < 0.3:
            request["move"] = rng.choice(["cpu", *runner.gpus])
        try:
            if expected is None:
                check_refusal(runner.load(request), *detail)
            else:
                counts["bindings"] += check_load(rng, runner, request, form, expected, detail)
        except AssertionError as failure:
            return f"{failure}\n    {request}"
    return None


def main(chains, program, first_seed=0):
    torch.set_num_threads(1)
    runner, counts, failures = Runner(program), Counter(), 0
    for seed in range(int(first_seed), int(first_seed) + int(chains) // CHAINS_PER_FILE):
        torch.manual_seed(seed)
        form = FORMS[seed % len(FORMS)]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "checkpoint"
            saved = make_checkpoint(random.Random(seed), form, path)
            for number in range(CHAINS_PER_FILE):
                if failure := check_chain(random.Random(f"{seed}.{number}"), runner, path, form, saved, counts):
                    failures += 1
                    print(f"seed {seed}, chain {number}, {form}: {failure}", flush=True)
    print(f"{failures} of {chains} chains differ from PyTorch, with {len(runner.gpus)} simulated GPUs; {dict(counts)}")
    return runner.end() or failures > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
