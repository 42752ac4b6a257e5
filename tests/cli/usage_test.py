"""The command line itself: help, spellings and exit statuses."""

import os
import pty
import re
import unittest

from program import MADE, ROOT, ProgramTest, by_name

COMMANDS = ["inspect", "get", "verify", "stats", "diff", "plan", "load", "check", "remap", "convert", "devices"]
LINEAR = MADE / "linear.pt"


class Usage(ProgramTest):
    def test_version_is_the_headers(self):
        numbers = re.findall(r"#define MAPLOC_VERSION_\w+ (\d+)", (ROOT / "include/maploc/maploc.h").read_text())
        self.assertEqual(self.text("--version"), f"maploc {'.'.join(numbers)}\n")

    def test_help_and_the_man_page_list_the_same_flags(self):
        flags = set()
        for command in COMMANDS:
            self.assertIn(f"  {command} ", self.text("--help"))
            text = self.text(command, "--help")
            self.assertIn(f"usage: maploc {command}", text)
            self.assertEqual(text, self.text("help", command))
            flags |= set(re.findall(r"^  (--[a-z-]+)", text, re.M))
        manual = (ROOT / "docs/maploc.1").read_text().replace("\\-", "-")
        self.assertEqual(flags | {"--help", "--version"}, set(re.findall(r"^\.TP\n\.B\w* (--[a-z-]+)", manual, re.M)))

    def test_wrong_shape_of_the_line(self):
        self.assert_fails(2, "usage")
        self.assert_fails(2, "'lode' is no command", "lode", LINEAR)
        self.assert_fails(2, "too few", "load")
        self.assert_fails(2, "too few", "get", LINEAR)
        self.assert_fails(2, "'more'", "load", LINEAR, "more")
        self.assert_fails(2, "--input", "check", LINEAR)
        self.assert_fails(2, "--map-location", "remap", LINEAR, self.folder / "out.pt")
        self.assert_fails(2, "standard output", "remap", LINEAR, "-", "--map-location=cpu")
        self.assert_fails(2, "--assume-gpus", "plan", LINEAR, "--assume-gpus", "8GiB,")

    def test_malformed_flags_are_found_before_the_file_is_opened(self):
        for flags in [
            "--dig",
            "--assume-gpus none",
            "--json=yes",
            "--only",
            "--only --json",
            "--map-location gpu",
            "--map-location cuda:0=",
            "--map-location=",
            "--place fc",
            "--place fc=cuda:01",
            "--cast fc",
            "--cast fc=float17",
            "--cast fc=int8",
            "--rename fc",
            "--range fc=0:1",
            "--range fc=0:1:-1",
            "--range fc=0:1:2:3",
            "--slice fc=0",
            "--slice fc=x",
            "--slice fc=4294967296",
            "--rank 0",
            "--world 0",
            "--rank 2 --world 2",
            "--max-memory cpu",
            "--max-memory cpu=lots",
            "--max-memory gpu=1GiB",
            "--fallback disk",
            "--verify maybe",
            "--read fast",
            "--threads 0",
            "--threads 2x",
            "--threads 99999999999999999999",
            "--staging -1",
            "--limit depth=1",
            "--limit max_depth",
        ]:
            with self.subTest(flags):
                self.assert_fails(2, re.match("[a-z-]+", flags)[0], "load", self.folder / "absent", *flags.split())

    def test_faults(self):
        policy = self.folder / "policy.json"
        policy.write_text('{"": "gpu"}')
        self.assert_fails(1, "absent.pt", "load", self.folder / "absent.pt")
        self.assert_fails(1, "fc.weight", "load", MADE / "bad-6.pt")
        self.assert_fails(1, "cuda:0", "plan", MADE / "devices.pt", "--assume-gpus", "none")
        self.assert_fails(1, "nothing", "load", LINEAR, "--only", "nothing")
        self.assert_fails(1, "policy.json", "plan", LINEAR, "--policy", policy)
        self.assert_fails(1, "absent.json", "plan", LINEAR, "--policy", self.folder / "absent.json")
        self.assert_fails(1, "max_tensors (--limit", "inspect", LINEAR, "--limit", "max_tensors=1")

    @unittest.skipUnless(os.path.exists("/dev/full"), "needs /dev/full")
    def test_a_failed_write_is_a_fault(self):
        with open("/dev/full", "w") as full:
            self.assert_fails(1, "standard output", "--version", stdout=full)
            self.assert_fails(1, "standard output", "inspect", MADE / "training.pt", "--json", stdout=full)

    def test_flags_in_any_order_and_either_spelling(self):
        answer = self.json("plan", "--place=fc.bias=meta", LINEAR, "--cast", "*=half")
        self.assertEqual(by_name(answer, "device"), {"fc.weight": "cpu", "fc.bias": "meta"})
        self.assertEqual(set(by_name(answer, "dtype").values()), {"float16"})

    def test_names_that_look_like_flags(self):
        path = self.save({-1: "minus", "--help": "dashes"})
        self.assertEqual(self.text("get", path, "-1"), '"minus"\n')
        self.assertEqual(self.text("get", "--", path, "--help"), '"dashes"\n')

    def test_standard_input(self):
        with open(LINEAR, "rb") as file:
            self.assertEqual(len(self.json("load", "-", stdin=file)["tensors"]), 2)
        self.assertEqual(len(self.json("load", "-", input=LINEAR.read_bytes())["tensors"]), 2)
        self.assert_fails(1, "empty", "inspect", "-", input=b"")
        reader, terminal = pty.openpty()
        self.assert_fails(2, "terminal", "inspect", "-", stdin=terminal)
        os.close(terminal)
        os.close(reader)


if __name__ == "__main__":
    unittest.main()
