"""The JSON form of every kind of value."""

import argparse
import math
import random
import struct
import unittest

from program import MADE, Call, ProgramTest, Storage, stand_in, tensor


def array(code, shape, data, fortran=False):
    """Pickles as a NumPy array does."""
    dtype = Call("numpy.dtype", code, False, True, state=(3, "<", None, None, None, -1, -1, 0))
    state = (1, shape, dtype, fortran, data)
    return Call("numpy.core.multiarray._reconstruct", stand_in("numpy.ndarray"), (0,), b"b", state=state)


class Get(ProgramTest):
    def get(self, value):
        return self.json("get", self.save({"value": value}), "value")

    def test_plain_values_come_back(self):
        value = {"none": None, "flags": [True, False], "text": "é\0\n", "empty": [[], {}], "": -(2**63)}
        self.assertEqual(repr(self.get(value)), repr(value))
        self.assertEqual(self.get([2**64 + 1, -(10**40)]), [2**64 + 1, -(10**40)])
        self.assertEqual(self.json("get", MADE / "training.pt", "optimizer.param_groups.0.betas"), [0.9, 0.999])

    def test_floats_are_short_and_stay_floats(self):
        floats = [2.0, -0.0, 0.1, 1 / 3, 0.1 + 0.2, 1e-8, 1e22, 5e-324, 1.7976931348623157e308, 123456789.0]
        self.assertEqual(self.text("get", self.save(floats), ""), f"{floats}\n")
        bits = random.Random(1).randbytes(8 * 2000)
        floats = [number for number in struct.unpack("2000d", bits) if math.isfinite(number)]
        self.assertEqual(repr(self.get(floats)), repr(floats))

    def test_what_json_lacks(self):
        storage = Storage(b"1")
        for value, form in [
            ([math.nan, math.inf, -math.inf], ["NaN", "Infinity", "-Infinity"]),
            ([(1,), {2}, frozenset()], [[1], [2], []]),
            (b"\0\xffa", {"$bytes": "00ff61"}),
            (1 - 2.5j, {"$complex": [1.0, -2.5]}),
            ([Call("torch.device", "cuda", 1), stand_in("torch.float16")], ["cuda:1", "float16"]),
            (argparse.Namespace, "argparse.Namespace"),
            (argparse.Namespace(), {"$class": "argparse.Namespace"}),
            (argparse.Namespace(a=1, b=2), {"$class": "argparse.Namespace", "a": 1, "b": 2}),
            ([tensor(storage, (), ())], [{"$tensor": "value.0"}]),
            ({1: "a", 2**70: "b"}, {"1": "a", str(2**70): "b"}),
            ({1: "a", "1": "b", (2, None): []}, {"$items": [[1, "a"], ["1", "b"], [[2, None], []]]}),
        ]:
            self.assertEqual(self.get(value), form)

    def test_arrays_are_nested_lists(self):
        self.assertEqual(self.json("get", MADE / "training.pt", "history"), [0.0, 1.0, 2.0, 3.0])
        six = bytes(range(6))
        for value, form in [
            (array("u1", (2, 1, 3), six), [[[0, 1, 2]], [[3, 4, 5]]]),
            (array("u1", (2, 3), six, fortran=True), [[0, 2, 4], [1, 3, 5]]),
            (array("u1", (), b"\7"), 7),
            (array("u1", (2, 0, 3), b""), [[], []]),
            (array("c8", (1,), struct.pack("<2f", 1, 2)), [{"$complex": [1.0, 2.0]}]),
            (array("c16", (1,), struct.pack("<2d", 1, 2)), [{"$complex": [1.0, 2.0]}]),
            (array("f2", (2,), b"\0\xfc\1\x7c"), ["-Infinity", "NaN"]),
        ]:
            self.assertEqual(self.get(value), form)
        data = b"\1\0\0\x80\xf0\xbb\0\xc4"
        codes = "b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()
        wanted = [[number for (number,) in struct.iter_unpack("<" + letter, data)] for letter in "?bhiqBHIQefd"]
        self.assertEqual(self.get([array(code, (8 // int(code[1]),), data) for code in codes]), wanted)

    def test_cycles_and_shared_values(self):
        shared, outer = [1], []
        outer += [shared, shared, outer, {"up": outer}]
        self.assertEqual(self.get(outer), [[1], [1], {"$cycle": 1}, {"up": {"$cycle": 2}}])

    def test_deep_nesting(self):
        depth = 100_000
        path = self.save_pickle(b"\x80\2" + b"]" * depth + b"a" * (depth - 1) + b".")
        self.assertEqual(self.text("get", path, "", "--limit=max_depth=200000"), "[" * depth + "]" * depth + "\n")

    def test_vast_output_is_refused_whole(self):
        doubled = [1.5]
        for _ in range(60):
            doubled = [doubled, doubled]
        text = "x" * 100_000
        floats = [[5e-324] * 1000] * 1000
        for value in [
            doubled,
            floats,
            [text] * 10_000,
            [{text: i} for i in range(10_000)],
            array("u1", (2**40, 0), b""),
        ]:
            self.assert_fails(1, "limit", "get", self.save({"value": value}), "value")
        self.assertEqual(self.json("get", self.save(doubled), ".".join("0" * 59)), [[1.5], [1.5]])

    def test_large_output_is_not(self):
        self.assertEqual(self.text("get", self.save([None] * 1_100_000), "").count("null"), 1_100_000)

    def test_what_is_no_value(self):
        self.assert_fails(1, "'epochs'", "get", MADE / "training.pt", "epochs")


if __name__ == "__main__":
    unittest.main()
