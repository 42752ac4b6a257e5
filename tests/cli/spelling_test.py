"""Flags as people type them, and advice that works."""

import json
import os
import pty
import shutil
import unittest

from program import MADE, ProgramTest, Storage, by_name, tensor

LINEAR = MADE / "linear.pt"


def small():
    return tensor(Storage(b"abcd"), (4,), (1,))


class Spelling(ProgramTest):
    def planned(self, key, *arguments):
        return by_name(self.json("plan", *arguments), key)

    def test_spaces_around_the_equals_sign_change_nothing(self):
        for flag, value, *more in [
            ("--place", "fc.bias=meta"),
            ("--cast", "fc.bias=float16"),
            ("--range", "fc.weight=1:1:2"),
            ("--slice", "fc.weight=0", "--rank=1", "--world=2"),
            ("--max-memory", "cpu=1GiB,cuda:0=0"),
            ("--map-location", "cpu=meta,cuda:0=cpu"),
            ("--limit", "max_depth=50"),
        ]:
            with self.subTest(flag):
                spaced = value.replace("=", " = ").replace(",", ", ")
                plain = self.json("plan", LINEAR, flag, value, *more)["tensors"]
                self.assertEqual(self.json("plan", LINEAR, flag, spaced, *more)["tensors"], plain)

    def test_a_pattern_that_matches_as_typed_keeps_its_spaces(self):
        path = self.save({"a": small(), "a ": small()})
        self.assertEqual(self.planned("device", path, "--place", "a = meta"), {"a": "cpu", "a ": "meta"})
        self.assertEqual(self.planned("device", path, "--optional", "--place", "a  = meta"), {"a": "meta", "a ": "cpu"})
        self.assert_fails(1, '"b"', "plan", path, "--place", "b = meta")

    def test_a_pattern_is_tried_on_the_names_after_renaming(self):
        path = self.save({"x.a": small(), "x.a ": small()})
        policy = self.folder / "policy.json"
        policy.write_text(json.dumps({"version": 1, "rename": [{"from": "x.", "to": ""}]}))
        for renaming in [("--strip-prefix", "x."), ("--policy", policy)]:
            self.assertEqual(self.planned("device", path, "--place", "a = meta", *renaming), {"a": "cpu", "a ": "meta"})

    def test_the_text_of_a_rename_is_never_trimmed(self):
        self.assertEqual(list(self.planned("name", self.save({"a b": small()}), "--rename", "a = c")), [" cb"])
        self.assert_fails(1, "fc ", "plan", LINEAR, "--rename", "fc = x")

    def test_a_dtype_alone_casts_all(self):
        for name, dtype in [("float16", "float16"), ("fp16", "float16"), ("bf16", "bfloat16"), ("fp64", "float64")]:
            self.assertEqual(set(self.planned("dtype", LINEAR, "--cast", name).values()), {dtype})
        dtypes = self.planned("dtype", LINEAR, "--cast", "fc.bias=fp32", "--cast", "bf16")
        self.assertEqual(dtypes, {"fc.weight": "bfloat16", "fc.bias": "float32"})

    def test_a_policy_file_takes_short_dtypes(self):
        policy = self.folder / "policy.json"
        policy.write_text(json.dumps({"version": 1, "cast": [{"pattern": "", "dtype": "bf16"}]}))
        self.assertEqual(set(self.planned("dtype", LINEAR, "--policy", policy).values()), {"bfloat16"})

    def test_raw_values_are_written_as_they_are(self):
        inner = LINEAR.read_bytes()
        path = self.save({"inner": inner, "text": "é\0\x1b\n", "empty": b"", "number": 1})
        for name, expected in [("inner", inner), ("text", "é\0\x1b\n".encode()), ("empty", b"")]:
            with open(self.folder / "out", "wb") as out:
                self.maploc("get", path, name, "--raw", stdout=out)
            self.assertEqual((self.folder / "out").read_bytes(), expected)
        self.assert_fails(1, "leave out --raw", "get", path, "number", "--raw")
        self.assert_fails(2, "not both", "get", path, "text", "--raw", "--json")

    def test_a_terminal_gets_no_raw_bytes(self):
        path = self.save({"bytes": b"\x1b[2J", "text": "\x1b[2J"})
        reader, terminal = pty.openpty()
        self.addCleanup(os.close, reader)
        self.addCleanup(os.close, terminal)
        self.assert_fails(2, "terminal", "get", path, "bytes", "--raw", stdout=terminal)
        self.maploc("get", path, "text", "--raw", stdout=terminal)
        self.assertEqual(os.read(reader, 100).rstrip(), rb"\x1b[2J")

    def test_remap_refuses_a_suffix_of_another_format(self):
        for suffix in [".safetensors", ".GGUF", ".onnx", ".pt2", ".npz"]:
            self.assert_fails(2, suffix.lower(), "remap", LINEAR, self.folder / f"out{suffix}", "--map-location=cpu")
        self.assertEqual(list(self.folder.iterdir()), [])
        misnamed = shutil.copy(LINEAR, self.folder / "in.safetensors")
        for name in ["out.safetensors", "out.bin", "out.pth.tar", "out"]:
            self.maploc("remap", misnamed, self.folder / name, "--map-location=cpu")

    def test_limit_is_advised_only_where_it_helps(self):
        self.assert_fails(1, "(--limit max_dims=VALUE)", "inspect", LINEAR, "--limit", "max_dims=1")
        vast = self.folder / "max_dims.pt"
        self.save({"max_dims": tensor(Storage(b"a"), (600, 600), (0, 0))}).rename(vast)
        ranges = [f"--range=max_dims={dim}:{start}:1" for dim in (0, 1) for start in range(0, 600, 2)]
        _, err = self.maploc("plan", vast, *ranges, status=1)
        self.assertIn("join some", err)
        self.assertNotIn("--limit", err)


if __name__ == "__main__":
    unittest.main()
