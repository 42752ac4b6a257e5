#!/usr/bin/env python3
"""program.py PROGRAM FOLDER: load each fixture to a simulated GPU and compare with PyTorch."""

import json
import os
import subprocess
import sys
import unittest
from pathlib import Path

SUFFIX = ".expected.json"


def run(*arguments, gpus="1024,1024"):
    return subprocess.run(
        [PROGRAM, *map(str, arguments)],
        env={**os.environ, "MAPLOC_SIMULATED_GPUS": gpus},
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )


class Program(unittest.TestCase):
    def check_tensors(self, done, expected):
        self.assertEqual(done.returncode, 0, done.stderr)
        loaded = {tensor["name"]: tensor for tensor in json.loads(done.stdout)["tensors"]}
        ties = {}
        for wanted in expected:
            got = loaded[wanted["name"]]
            for key in wanted.keys() - {"storage"}:
                self.assertEqual(got[key], wanted[key], f"{wanted['name']}: {key}")
            if "storage" in wanted:
                self.assertEqual(got["device"], "cuda:1", wanted["name"])
                self.assertEqual(got["storage"], ties.setdefault(wanted["storage"], got["storage"]))

    def test_every_fixture_arrives_on_the_gpu(self):
        expectations = sorted(FOLDER.glob("*/*" + SUFFIX))
        self.assertTrue(expectations)
        for expectation in expectations:
            file = str(expectation)[: -len(SUFFIX)]
            expected = json.loads(expectation.read_text())
            with self.subTest(file=file):
                done = run("load", file, "--map-location", "cuda:1", "--digest", "--json")
                if "refused" in expected:
                    self.assertEqual(done.returncode, 1, done.stderr)
                else:
                    self.check_tensors(done, expected["tensors"])

    def test_devices_lists_the_gpus(self):
        done = run("devices")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(done.stdout.count("Simulated GPU"), 2)

    def test_a_gpu_that_is_not_there_is_named(self):
        done = run("load", FOLDER / "made/devices.pt", gpus="1024")
        self.assertEqual(done.returncode, 1)
        self.assertIn("cuda:1", done.stderr)

    def test_without_libcurl_a_url_says_what_to_install(self):
        done = run("inspect", "http://127.0.0.1:1/model.pt?secret")
        self.assertEqual(done.returncode, 1)
        self.assertIn("libcurl4-openssl-dev", done.stderr)
        self.assertNotIn("secret", done.stderr)


if __name__ == "__main__":
    PROGRAM, FOLDER = sys.argv[1], Path(sys.argv[2])
    unittest.main(argv=sys.argv[:1])
