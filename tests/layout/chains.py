"""Random chains of layout steps. Each step fits what the last one left, but for a mistake now and then."""

import itertools
import math
import re

import reference
import torch
from reference import CASTABLE, FLOAT8, TARGETS

MOST_ELEMENTS = 400_000


def dtype_name(dtype):
    return str(dtype).removeprefix("torch.")


class Chain:
    """All layers are alike, so a step is chosen by the first, and its template takes them all."""

    def __init__(self, rng, results, policy):
        self.rng, self.results, self.policy = rng, results, policy
        self.prefix = "" if "root" in policy else "model."
        self.names = ("n" + "".join(letters) for letters in itertools.product("abcdefgh", repeat=2))
        self.latest = None
        policy["layout"] = []

    def layer(self):
        first = self.prefix + "layers.0."
        return {name.removeprefix(first): each for name, each in self.results.items() if name.startswith(first)}

    def errs(self):
        return self.rng.random() < 0.012

    def add(self, step, result=None):
        """Names are given within a layer."""
        start = self.rng.choice(["{m}.", self.prefix + "layers.{n}.", "{a}ayer{b}.{c}."])
        for key in (next(iter(step)), "to", "scale"):
            if key in step:
                step[key] = start + step[key] if isinstance(step[key], str) else [start + each for each in step[key]]
        self.policy["layout"].append(step)
        self.results = reference.apply_step(step, self.results, self.policy)
        self.latest = result or self.latest

    def pick(self, fits=lambda values: True):
        """Mostly the latest result, so that steps build on each other."""
        names = [name for name, each in self.layer().items() if fits(each.values)]
        if self.latest in names and self.rng.random() < 0.8:
            return self.latest
        return self.rng.choice(names) if names else None

    def dim_of(self, values):
        return self.rng.randrange(-values.ndim, values.ndim)

    def divisor(self, length):
        return self.rng.choice([each for each in range(1, length + 1) if length % each == 0] or [1])

    def partners(self, name, dim):
        """Others that it can be joined with, or else its alias."""
        layer = self.layer()

        def kind(values):
            lengths = list(values.shape)
            if dim is not None and -len(lengths) <= dim < len(lengths):
                lengths[dim] = None
            return values.dtype in TARGETS or values.dtype, lengths

        def fits(values):
            wrong = values.dtype == layer[name].values.dtype and values.numel() and self.errs()
            return wrong or kind(values) == kind(layer[name].values)

        others = [other for other in layer if other != name and fits(layer[other].values)]
        names = [name, *(self.rng.sample(others, min(len(others), self.rng.randint(1, 3))) or [self.alias(name)])]
        return self.rng.sample(names, len(names))

    def rename(self):
        name, to = self.pick(), self.rng.choice(list(self.layer())) if self.errs() else next(self.names)
        if self.rng.random() < 0.1:
            self.add({"rename": "absent", "to": "never", "optional": self.rng.random() < 0.9})
        self.add({"rename": name, "to": to}, to)

    def alias(self, name=None):
        to = self.rng.choice(list(self.layer())) if not name and self.rng.random() < 0.1 else next(self.names)
        self.add({"alias": name or self.pick(), "to": to}, to)
        return to

    def split(self):
        if not (name := self.pick(lambda values: values.ndim)):
            return
        values = self.layer()[name].values
        dim = self.dim_of(values)
        length, count = values.shape[dim], self.rng.randint(1, 4)
        step = {
            "split": name,
            "to": [next(self.names) for _ in range(count)],
            "dim": values.ndim if self.errs() else dim,
        }
        if (length % count and not self.errs()) or self.rng.random() < 0.3:
            cuts = [0, *sorted(self.rng.randint(0, length) for _ in range(count - 1)), length + self.errs()]
            step["sizes"] = [end - start for start, end in itertools.pairwise(cuts)]
        parts = step["to"]
        self.add(step)
        self.latest = max(parts, key=lambda part: self.layer()[part].values.numel())

    def join(self):
        if not (name := self.pick(lambda values: values.ndim and values.numel() < MOST_ELEMENTS)):
            return
        dim, to = self.dim_of(self.layer()[name].values), next(self.names)
        self.add({"join": self.partners(name, dim) + ["absent"] * self.errs(), "to": to, "dim": dim}, to)

    def stack(self):
        to = next(self.names)
        saved = sorted({name[:2] for name in self.layer() if re.fullmatch(r".e\.\d+", name)})
        if saved and self.rng.random() < 0.25:
            self.add({"stack": self.rng.choice(saved) + ".{#}", "to": to}, to)
        elif name := self.pick(lambda values: values.numel() < MOST_ELEMENTS):
            for number, part in enumerate(self.partners(name, None)):
                self.add({"rename": part, "to": f"{to}_{number + 7 * self.errs()}"})
            self.add({"stack": to + "_{#}", "to": to}, to)

    def rearrange(self):
        if not (name := self.pick(lambda values: values.numel() and values.ndim < 7)):
            return
        rng, shape = self.rng, self.layer()[name].values.shape
        axes, left, sizes = (f"x{number}" for number in itertools.count()), [], {}
        for length in shape:
            group = [] if length == 1 and rng.random() < 0.5 else [next(axes)]
            for _ in range(rng.choice([0, 0, 1, 1, 2]) if group else 0):
                axis = next(axes)
                sizes[axis] = self.divisor(length)
                length //= sizes[axis]
                group.insert(rng.randint(0, len(group)), axis)
            if group and rng.random() < 0.1:
                sizes[next(axis for axis in group if axis not in sizes)] = length
            left.append(group)
        if rng.random() < 0.2:
            start = rng.randint(0, len(left))
            left[start : rng.randint(start, len(left))] = [["..."]]
        order = [axis for group in left for axis in group]
        sizes = {axis: length + self.errs() for axis, length in sizes.items() if axis in order and not self.errs()}
        order = rng.sample(order, len(order))[self.errs() :] + order[: self.errs()] + ["new"] * self.errs()
        right = []
        for axis in order:
            if right and rng.random() < 0.45:
                right[-1].append(axis)
            else:
                right += [[]] * (rng.random() < 0.05) + [[axis]]

        def side(groups):
            words = (" ".join(group) if len(group) == 1 else f"({' '.join(group)})" for group in groups)
            return " ".join(rng.choice([word, "1"]) if word == "()" else word for word in words)

        self.add({"rearrange": name, "as": f"{side(left)} -> {side(right)}", "sizes": sizes}, name)

    def shard(self):
        if not (name := self.pick(lambda values: values.ndim)):
            return
        values = self.layer()[name].values
        step = {"shard": name, "dim": self.dim_of(values)}
        if self.rng.random() < 0.6:
            step["unit"] = self.divisor(values.shape[step["dim"]]) + self.errs()
        self.add(step, name)

    def blocks_for(self, weight, scale):
        """Each way in which this scale can serve: [] where it is broadcast, or else a block."""
        pairs = list(zip(reversed(weight.shape), reversed(scale.shape), strict=False))[::-1]
        if scale.ndim > weight.ndim or not weight.numel():
            return []
        ways = [[]] if all(count in (1, length) for length, count in pairs) else []
        choices = [
            [each for each in range(1, length + 2) if math.ceil(length / each) == count] for length, count in pairs
        ]
        return ways + ([[self.rng.choice(each) for each in choices]] if pairs and all(choices) else [])

    def dequantize(self):
        if not (name := self.pick(lambda values: values.dtype in [*FLOAT8, torch.int8])):
            return
        layer = self.layer()
        scales = [
            other
            for other, each in layer.items()
            if each.values.dtype in [*TARGETS, torch.float8_e8m0fnu] and not each.scaled
        ]
        ways = [
            (scale, block) for scale in scales for block in self.blocks_for(layer[name].values, layer[scale].values)
        ]
        scale, block = self.rng.choice(ways or [("absent", [])])
        step = {"dequantize": name, "scale": scale, "dtype": dtype_name(self.rng.choice(TARGETS))}
        if block:
            step["block"] = [
                length + (self.errs() and length < layer[name].values.shape[dim] // 2)
                for dim, length in enumerate(block, -len(block))
            ]
        self.add(step, name)

    def add_steps(self):
        kinds = [
            self.rename,
            self.alias,
            self.split,
            self.join,
            self.stack,
            self.shard,
            self.dequantize,
            self.rearrange,
        ]
        if self.rng.random() < 0.3:
            self.dequantize()
        for add_step in self.rng.choices(kinds, [1, 1, 2, 3, 2, 2, 2, 4], k=self.rng.randint(1, 7)):
            add_step()

    def add_rules(self):
        """Those that follow the layout, mostly on what it made."""
        rng, policy = self.rng, self.policy
        made = [name for name in self.results if name.endswith(f".{self.latest}")]
        names = list(dict.fromkeys(made + rng.sample(list(self.results), min(len(self.results), 3))))
        if rng.random() < 0.5:
            policy["only"] = list(names)
        if len(names) > 1 and rng.random() < 0.3:
            policy["exclude"] = [names.pop()]
        for name in names:
            values = self.results[name].values
            if values.ndim and rng.random() < 0.2:
                dim = self.dim_of(values)
                for _ in range(rng.randint(1, 3)):
                    start = rng.randint(0, values.shape[dim])
                    length = rng.randint(0, values.shape[dim] - start) + self.errs()
                    policy.setdefault("range", []).append(
                        {"pattern": name, "dim": dim, "start": start, "length": length}
                    )
            if values.ndim and "rank" in policy and rng.random() < 0.15:
                policy.setdefault("slice", []).append({"pattern": name, "dim": self.dim_of(values)})
            if values.dtype in CASTABLE and rng.random() < 0.3:
                policy.setdefault("cast", []).append({"pattern": name, "dtype": dtype_name(rng.choice(TARGETS))})
        self.results = reference.apply_rules(self.results, policy)
        return names
