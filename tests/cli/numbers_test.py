"""stats, diff, and get of a tensor. What PyTorch says of the fixtures is in numbers.json."""

import json
import math
import random
import struct
import unittest
import zlib
from array import array

from program import MADE, ROOT, ProgramTest, Storage, by_name, tensor

FIXTURES = ROOT / "tests/cli/fixtures"
A, B = FIXTURES / "numbers-a.pt", FIXTURES / "numbers-b.pt"
FACTS = json.loads((FIXTURES / "numbers.json").read_text())
EVERY_DTYPE = ROOT / "tests/fixtures/rare/every-dtype.pt"


class NumbersTest(ProgramTest):
    def assert_near(self, found, wanted, name):
        if isinstance(wanted, float):
            self.assertTrue(math.isclose(found, wanted, rel_tol=1e-12, abs_tol=1e-14), f"{name}: {found} {wanted}")
        else:
            self.assertEqual(found, wanted, name)

    def safetensors(self, file, **tensors):
        """Each is a dtype, a shape and bytes."""
        header, end = {}, 0
        for name, (dtype, shape, data) in tensors.items():
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end := end + len(data)]}
        text = json.dumps(header).encode()
        (self.folder / file).write_bytes(struct.pack("<Q", len(text)) + text + b"".join(t[2] for t in tensors.values()))
        return self.folder / file


class Stats(NumbersTest):
    def test_figures_are_pytorchs(self):
        found = {each["name"]: each for each in self.json("stats", A)["tensors"]}
        self.assertEqual(list(found), list(FACTS["tensors"]))
        for name, wanted in FACTS["tensors"].items():
            for key in ("min", "max", "mean", "nan", "inf"):
                self.assert_near(found[name][key], wanted[key], f"{name} {key}")

    def test_nan_stands_out(self):
        lines = self.text("stats", A, "--only", "all_nan", "--only", "float32").splitlines()
        self.assertEqual(["<-- NaN" in line for line in lines[1:3]], [False, True])
        self.assertEqual(lines[-2:], ["NaN in all_nan", "2 tensors, 1 with NaN, 0 with infinities"])

    def test_a_sum_past_float64_still_has_a_mean(self):
        path = self.safetensors("large", w=("F64", [16], struct.pack("<d", 1.5e308) * 16))
        self.assert_near(by_name(self.json("stats", path), "mean")["w"], 1.5e308, "mean")

    def test_rules_apply_and_devices_do_not(self):
        policy = self.folder / "policy.json"
        policy.write_text('{"": "cuda:7"}')
        for flags in ([], ["--policy", policy], ["--map-location", "cuda:5", "--place", "=cuda:3"]):
            self.assertTrue(self.json("stats", MADE / "state-dict-cuda.pt", *flags)["tensors"])
        path = self.save({"w": tensor(Storage(bytes(range(6))), (2, 3), (3, 1))})
        found = self.json("stats", path, "--range", "w=1:1:1", "--rename", "v=w", "--optional")["tensors"][0]
        self.assertEqual([found[key] for key in ("min", "max", "mean")], [1, 4, 2.5])
        self.assertIn("warning", self.maploc("stats", path, "--exclude", "w")[1])

    def test_what_has_no_numbers(self):
        self.assertIn(None, by_name(self.json("stats", MADE / "meta.pt"), "min").values())
        self.assertIsNone(by_name(self.json("stats", EVERY_DTYPE), "mean")["bits8"])

    def test_ties_are_read_once_and_repeats_are_limited(self):
        storage = Storage(bytes(range(256)) * 4096)
        path = self.save({str(i): tensor(storage, (1 << 20,), (1,)) for i in range(100)})
        self.assertEqual(set(by_name(self.json("stats", path), "mean").values()), {127.5})
        self.assertTrue(self.json("diff", path, path)["equal"])
        path = self.save({"w": tensor(Storage(b"x"), (1 << 50,), (0,))})
        for words in (
            ["stats", path],
            ["diff", path, path],
            ["get", path, "w"],
            ["convert", path, self.folder / "w.safetensors"],
        ):
            self.assert_fails(1, "--limit max_expanded_bytes", *words)
        self.assertEqual(self.json("get", path, "w[-2:]"), [120, 120])


class Diff(NumbersTest):
    def test_differences_are_pytorchs(self):
        for turn, (atol, rtol) in enumerate(FACTS["tolerances"]):
            found = self.json("diff", A, B, "--atol", atol, "--rtol", rtol, status=1)
            self.assertEqual(list(by_name(found, "status")), list(FACTS["tensors"]))
            for each in found["tensors"]:
                wanted = FACTS["tensors"][each["name"]]
                self.assertEqual(each["differing"], wanted["differing"][turn], each)
                self.assert_near(each["max_difference"], wanted["max_difference"], each["name"])
                self.assertEqual(each["status"] == "values", each["differing"] > 0)

    def test_equal_across_formats(self):
        for a, b in ((A, A), (MADE / "views.pt", self.folder / "views.safetensors"), (MADE / "meta.pt",) * 2):
            if not b.exists():
                self.text("convert", a, b)
            self.assertRegex(self.text("diff", a, b), r"^Equal: \d+ tensors\n$")

    def test_names_shapes_and_dtypes(self):
        one, wide = ("U8", [2], b"\1\2"), ("I16", [2], b"\1\0\2\0")
        a = self.safetensors("a", gone=one, shape=one, dtype=one, same=one)
        b = self.safetensors("b", same=one, dtype=wide, shape=("U8", [1, 2], b"\1\2"), new=one)
        wanted = {"gone": "only_in_a", "shape": "shape", "dtype": "dtype", "same": "equal", "new": "only_in_b"}
        self.assertEqual(by_name(self.json("diff", a, b, status=1), "status"), wanted)
        self.assertIn("With --atol", self.text("diff", a, b, "--only", "dtype", status=1))
        self.assertTrue(self.json("diff", a, b, "--only", "dtype", "--atol", "1e-9")["equal"])

    def test_windows_of_two_dtypes_stay_in_step(self):
        count = 9_000_000  # of int16: more than one thread's window
        narrow = bytes(random.Random(1).randbytes(1001) * (count // 1001 + 1))[:count]
        wide = bytearray(2 * count)
        wide[::2] = narrow
        wide[-1] = wide[1] = 1
        tail = ("U8", [3], b"abc")
        a = self.safetensors("a", w=("U8", [count], narrow), tail=tail)
        b = self.safetensors("b", tail=tail, w=("I16", [count], wide))
        for threads in (1, 3):
            found = self.json("diff", a, b, "--atol", 0.5, "--threads", threads, status=1)
            self.assertEqual(by_name(found, "differing"), {"w": 2, "tail": 0})
            self.assertEqual(by_name(found, "max_difference")["w"], 256)
        mean = by_name(self.json("stats", b, "--threads", 1), "mean")["w"]
        self.assert_near(mean, (sum(narrow) + 512) / count, "mean")

    def test_distances_within_rounding_of_the_limit(self):
        """The rule is torch.isclose's, in float64."""
        draw, count = random.Random(2), 4096
        b = array("f", (draw.gauss(0, 1) for _ in range(count)))
        a = array("f", (y + draw.choice([0, 0.5, 1, 1, 3]) * (1e-3 + 0.25 * abs(y)) for y in b))
        files = [self.safetensors(name, w=("F32", [count], each.tobytes())) for name, each in (("a", a), ("b", b))]
        found = self.json("diff", *files, "--atol", 1e-3, "--rtol", 0.25, status=1)
        pairs = [(abs(x - y), 1e-3 + 0.25 * abs(y)) for x, y in zip(a, b, strict=True)]
        self.assertEqual(by_name(found, "differing")["w"], sum(distance > limit for distance, limit in pairs))
        self.assertEqual(by_name(found, "max_difference")["w"], max(pairs)[0])

    def test_one_number_among_close_ones_is_seen_in_any_place(self):
        """The first number is the farthest finite one, and all but one of the others are close."""
        count, places = 192, range(64, 192)
        packers = {"F16": lambda x: struct.pack("<e", x), "BF16": lambda x: struct.pack("<f", x)[2:]}

        def save(dtype, first, odd, usual):
            pack = packers[dtype]
            rows = {
                at: pack(first) + pack(usual) * (at - 1) + pack(odd) + pack(usual) * (count - at - 1) for at in places
            }
            return self.safetensors(dtype, **{f"w{at}": (dtype, [count], row) for at, row in rows.items()})

        b = save("F16", 1, 1, 1)
        for odd, differing, largest in [
            (1.25, 1, 4),
            (1.5, 2, 4),
            (-7, 2, 8),
            (math.inf, 2, "Infinity"),
            (math.nan, 2, "NaN"),
        ]:
            a = save("BF16", 5, odd, 1.125)
            for tolerance in ("--atol", "--rtol"):
                found = self.json("diff", a, b, tolerance, 0.25, status=1)
                self.assertEqual([*by_name(found, "differing").values()], [differing] * len(places))
                self.assertEqual({*by_name(found, "max_difference").values()}, {largest})

    def test_threads_that_share_the_tensors_out_miss_none(self):
        state = {f"w{n}": tensor(Storage(bytes([n]) * (1 << 20) + b"end %d" % n), (1 << 20,), (1,)) for n in range(7)}
        a = self.save(state)
        b = self.safetensors("b", **{f"w{n}": ("U8", [1 << 20], bytes([2 * n]) * (1 << 20)) for n in range(7)})
        wanted = {f"w{n}": n for n in range(7)}
        for threads in (2, 3, 16):
            self.assertEqual(by_name(self.json("stats", a, "--threads", threads), "mean"), wanted)
            self.assertEqual(by_name(self.json("diff", a, b, "--threads", threads, status=1), "max_difference"), wanted)
        a.write_bytes(a.read_bytes().replace(b"end 6", b"end !"))
        self.assert_fails(1, '"w6" is damaged', "stats", a, "--threads", 3, "--verify", "always")

        flat = Storage(bytes(4 << 20) + b"the tail")
        a = self.save([tensor(flat, (len(flat.data) // 2,), (1,), start) for start in (0, len(flat.data) // 2)])
        a.write_bytes(a.read_bytes().replace(b"the tail", b"the tale"))
        self.assert_fails(1, "is damaged", "stats", a, "--threads", 2)

    def test_a_rule_need_match_in_only_one_file(self):
        a = self.save({"state": {"module.w": tensor(Storage(b"ab"), (2,), (1,))}})
        b = self.safetensors("b", w=("U8", [2], b"ab"))
        self.assertIn("No name is in both", self.text("diff", a, b, status=1))
        for files in ((a, b), (b, a)):
            self.assertTrue(self.json("diff", *files, "--root", "state", "--strip-prefix", "module.")["equal"])
        self.assert_fails(1, "typo", "diff", a, b, "--only", "typo")

    def test_a_conversion_is_confirmed_with_its_own_root(self):
        a = self.save(
            {"model": {"model.w": tensor(Storage(b"ab"), (2,), (1,)), "head": tensor(Storage(b"c"), (1,), (1,))}}
        )
        same = self.safetensors("same", **{"model.w": ("U8", [2], b"ab"), "head": ("U8", [1], b"c")})
        other = self.safetensors("other", **{"model.w": ("U8", [2], b"ab"), "head": ("U8", [1], b"d")})
        for files in ((a, same), (same, a), (a, a)):
            self.assertEqual(
                by_name(self.json("diff", *files, "--root", "model"), "status"), {"model.w": "equal", "head": "equal"}
            )
        self.assertEqual(by_name(self.json("diff", a, other, "--root", "model", status=1), "status")["head"], "values")
        stranger = self.safetensors("stranger", **{"model.x": ("U8", [1], b"c")})
        self.assertEqual(
            by_name(self.json("diff", a, stranger, "--root", "model", status=1), "status")["x"], "only_in_b"
        )

    def test_a_policy_from_a_pipe_serves_both_files(self):
        a = self.save({"module.w": tensor(Storage(b"ab"), (2,), (1,))})
        b = self.safetensors("b", w=("U8", [2], b"ac"))
        words = ("diff", a, b, "--strip-prefix", "module.", "--policy", "/dev/stdin")
        first = b'{"range": [{"pattern": "w", "dim": 0, "start": 0, "length": 1}]}'
        self.assertTrue(self.json(*words, input=first)["equal"])
        self.assertFalse(self.json(*words, input=b"{}", status=1)["equal"])
        self.assert_fails(1, "line 1", *words, input=b"{")
        self.assert_fails(1, "not valid JSON", *words, input=b"")

    def test_damage_on_either_side_is_an_error(self):
        path = self.save({"w": tensor(Storage(b"weights!"), (2, 4), (1, 2))})
        damaged = self.folder / "damaged.pt"
        damaged.write_bytes(path.read_bytes().replace(b"weights!", b"weightz!"))
        for words in (["diff", path, damaged], ["diff", damaged, path], ["stats", damaged], ["get", damaged, "w"]):
            self.assert_fails(1, 'damaged.pt: tensor "w" is damaged', *words)

    def test_wrong_usage(self):
        for value in ("-1", "nan", "much", ""):
            self.assert_fails(2, "0 or more", "diff", A, B, f"--atol={value}")
        self.assert_fails(2, "only one", "diff", "-", "-", input=b"")
        self.assert_fails(1, "absent", "diff", A, self.folder / "absent")


class Get(NumbersTest):
    def test_values_are_pytorchs(self):
        for name, wanted in FACTS["tensors"].items():
            self.assertEqual(zlib.crc32(json.dumps(self.json("get", A, name)).encode()), wanted["values_crc32"], name)

    def test_float4_has_the_values_of_its_specification(self):
        path = self.safetensors("four", w=("F4", [16], bytes.fromhex("1032547698badcfe")))
        sizes = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
        self.assertEqual([x for two in self.json("get", path, "w") for x in two], sizes + [-x for x in sizes])

    def test_subscripts_are_pythons(self):
        for name in ("transposed", "channels"):
            whole = self.json("get", A, name)
            cases = {"1": whole[1], "-1, -2": whole[-1][-2], " 1 : 99 ": whole[1:99], "2:1": [], ":": whole}
            cases[":2,1:-1"] = [row[1:-1] for row in whole[:2]]
            for subscript, wanted in cases.items():
                self.assertEqual(self.json("get", A, f"{name}[{subscript}]"), wanted)
            self.assertEqual(self.json("get", A, name, "--range", f"{name}=0:1:2"), whole[1:3])
        self.assert_fails(1, "length 8", "get", A, "transposed[8]")
        self.assert_fails(1, "has 2 dimensions", "get", A, "transposed[0,0,0]")
        for subscript in ("[]", "[::2]", "[x]", "[0,]", "[0 1]"):
            self.assert_fails(2, "START:STOP", "get", A, f"transposed{subscript}")

    def test_a_subscript_is_of_what_the_rules_give(self):
        for name in ("transposed", "channels"):
            rows = self.json("get", A, name)[1:3]
            cases = {"0": rows[0], "-1,1": rows[1][1], ":,1:-1": [row[1:-1] for row in rows], ":,:0": [[], []]}
            for pattern in (name, f"{name[:-1]}*"):
                for subscript, wanted in cases.items():
                    self.assertEqual(self.json("get", A, f"{name}[{subscript}]", "--range", f"{pattern}=0:1:2"), wanted)
        path = self.save({"w": tensor(Storage(bytes(range(8))), (4, 2), (2, 1))})
        self.assertEqual(self.text("get", path, "w[:,1]", "--slice", "w=0", "--rank=1", "--world=2", "--raw"), "\5\7")

    def test_names_that_look_like_patterns(self):
        storage = Storage(b"\1\2\3")
        names = ("", "*", "class:w")
        path = self.save({name: tensor(storage, (3,), (1,)) for name in names} | {"scalar": tensor(storage, (), ())})
        self.assertEqual([self.json("get", path, f"{name}[1:]") for name in names], [[2, 3]] * 3)

    def test_names_that_look_like_more(self):
        storage = Storage(b"\1\2\3")
        path = self.save({"w": tensor(storage, (3,), (1,)), "w.scale": tensor(storage, (), ()), "w[0]": 7})
        self.assertEqual([self.json("get", path, name) for name in ("w[1:]", "w[0]", "w.scale")], [[2, 3], 7, 1])
        self.assertEqual(self.json("get", path, "v", "--rename", "w=v"), [1, 2, 3])
        self.assert_fails(1, "the rules rename", "get", path, "w", "--rename", "w=v")
        self.assertEqual(self.text("get", path, "w", "--raw"), "\1\2\3")

    def test_what_cannot_be_printed(self):
        self.assert_fails(1, "--raw", "get", EVERY_DTYPE, "bits8")
        on_meta = next(name for name, low in by_name(self.json("stats", MADE / "meta.pt"), "min").items() if not low)
        self.assert_fails(1, "saved on meta", "get", MADE / "meta.pt", on_meta)
        path = self.save({"w": tensor(Storage(b"x"), (1 << 40, 0), (1, 1))})
        self.assert_fails(1, "limit on output", "get", path, "w")


if __name__ == "__main__":
    unittest.main()
