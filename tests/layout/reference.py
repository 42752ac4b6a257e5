"""What a policy means, in PyTorch and einops. It follows docs/layout.md, and knows nothing of pieces."""

import re
from dataclasses import dataclass, replace

import einops
import torch

TARGETS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
CASTABLE = [*TARGETS, *FLOAT8, torch.float8_e8m0fnu]
CAPTURE = re.compile(r"\{(\w+|#)\}")


class Mistake(Exception):
    """The policy must be refused."""


MISTAKES = (Mistake, RuntimeError, IndexError, einops.EinopsError)


@dataclass(frozen=True)
class Result:
    values: torch.Tensor
    sources: frozenset  # the saved tensors that it may be read from
    row_major: bool = False  # whether it has to be
    scaled: bool = False


def made_of(values, *parts, scaled=False):
    sources = frozenset().union(*(part.sources for part in parts))
    return Result(values, sources, True, scaled or any(part.scaled for part in parts))


def require(condition, why):
    if not condition:
        raise Mistake(why)


def matches(template, names):
    """Each name that fits, with its captures."""
    parts = CAPTURE.split(template)
    keys = parts[1::2]
    parts[::2] = map(re.escape, parts[::2])
    parts[1::2] = [r"(\d+)" if key == "#" else "(.+?)" for key in keys]
    found = (re.fullmatch("".join(parts), name) for name in names)
    return {each[0]: dict(zip(keys, each.groups(), strict=True)) for each in found if each}


def fill(template, captures):
    return CAPTURE.sub(lambda key: captures[key[1]], template)


def put(results, name, result):
    require(name not in results, f"{name} twice")
    results[name] = result


def chunk(values, rank, world, dim):
    chunks = values.chunk(world, dim)
    return chunks[rank] if rank < len(chunks) else values.narrow(dim, 0, 0)


def split(values, step):
    dim, count = step.get("dim", 0), len(step["to"])
    require("sizes" in step or values.shape[dim] % count == 0, "unequal parts")
    return values.split(step.get("sizes", [values.shape[dim] // count] * count), dim)


def shard(values, step, policy):
    require("rank" in policy, "no rank")
    rank, world, unit, dim = policy["rank"], policy["world"], step.get("unit", 1), step.get("dim", 0)
    require(values.shape[dim] % unit == 0, "a partial unit")
    units, dim = values.shape[dim] // unit, dim % values.ndim
    if "unit" in step and units and world % units == 0:
        return values.narrow(dim, rank * units // world * unit, unit)
    return chunk(values.unflatten(dim, (units, unit)), rank, world, dim).flatten(dim, dim + 1)


def dequantize(weight, scale, step):
    require(weight.dtype in [*FLOAT8, torch.int8], "not quantized")
    scale = scale.float()
    for dim, length in enumerate(step.get("block", []), -len(step.get("block", []))):
        require(scale.shape[dim] == -(-weight.shape[dim] // length), "not a scale for each block")
        scale = scale.repeat_interleave(length, dim).narrow(dim, 0, weight.shape[dim])
    return (weight.float() * scale.float().expand_as(weight)).to(getattr(torch, step.get("dtype", "float32")))


def groups_to_join(step, results):
    groups = {}
    for template in step["join"]:
        for captures in matches(template, results).values():
            groups[fill(step["to"], captures)] = [fill(each, captures) for each in step["join"]]
    return groups


def groups_to_stack(step, results):
    groups = {}
    for captures in matches(step["stack"], results).values():
        group = groups.setdefault(fill(step["to"], captures), [])
        group.append(fill(step["stack"], {**captures, "#": str(len(group))}))
    return groups


def gather(step, before):
    groups = groups_to_join(step, before) if "join" in step else groups_to_stack(step, before)
    require(groups or step.get("optional"), "no match")
    used = {name for group in groups.values() for name in group}
    require(used <= before.keys(), "a source is missing")
    after = {name: result for name, result in before.items() if name not in used}
    for name, group in groups.items():
        parts = [before[source] for source in group]
        values = [part.values for part in parts]
        dtypes = {each.dtype for each in values}
        require(len(dtypes) == 1 or dtypes <= set(TARGETS), "a promotion that layouts do not have")
        require(len({each.ndim for each in values}) == 1, "dimensions that differ, which cat forgives if empty")
        put(
            after,
            name,
            made_of(torch.cat(values, step.get("dim", 0)) if "join" in step else torch.stack(values), *parts),
        )
    return after


def apply_step(step, before, policy):
    """A step's first key is its kind."""
    kind = next(iter(step))
    if kind in ("join", "stack"):
        return gather(step, before)
    found = matches(step[kind], before)
    require(found or step.get("optional"), "no match")
    after = {name: result for name, result in before.items() if name not in found or kind in ("alias", "dequantize")}
    for name, captures in found.items():
        source = before[name]
        if kind == "rename":
            put(after, fill(step["to"], captures), source)
        elif kind == "alias":
            after.setdefault(fill(step["to"], captures), source)
        elif kind == "split":
            for template, part in zip(step["to"], split(source.values, step), strict=True):
                put(after, fill(template, captures), made_of(part, source))
        elif kind == "rearrange":
            after[name] = made_of(einops.rearrange(source.values, step["as"], **step.get("sizes", {})), source)
        elif kind == "shard":
            after[name] = made_of(shard(source.values, step, policy), source)
        elif scale := before.get(fill(step["scale"], captures)):
            after[name] = made_of(dequantize(source.values, scale.values, step), source, scale, scaled=True)
            after.pop(fill(step["scale"], captures), None)
    return after


def below_root(saved, policy):
    prefix = policy["root"] + "." if "root" in policy else ""
    return {
        name.removeprefix(prefix): Result(values.resolve_conj().resolve_neg(), frozenset([name]))
        for name, values in saved.items()
        if name.startswith(prefix)
    }


def cast(result, dtype):
    return replace(result, values=result.values.to(dtype)) if result.values.dtype in CASTABLE else result


def apply_rules(results, policy):
    """Those that follow the layout. Each pattern is the whole name of a result."""
    kept = policy.get("only", results)
    results = {name: results[name] for name in kept if name not in policy.get("exclude", [])}
    for name in {rule["pattern"] for rule in policy.get("range", [])}:
        rules = [rule for rule in policy["range"] if rule["pattern"] == name]
        parts = [results[name].values.narrow(rule["dim"], rule["start"], rule["length"]) for rule in rules]
        results[name] = made_of(torch.cat(parts, rules[0]["dim"]), results[name])
    for rule in policy.get("slice", []):
        whole = results[rule["pattern"]]
        results[rule["pattern"]] = made_of(chunk(whole.values, policy["rank"], policy["world"], rule["dim"]), whole)
    for rule in policy.get("cast", []):
        results[rule["pattern"]] = cast(results[rule["pattern"]], getattr(torch, rule["dtype"]))
    return results
