"""Uses the package as a wheel has installed it, in an environment that has nothing else. See wheel.sh.

Usage: installed.py FIXTURES CERTIFICATE
"""

import json
import os
import subprocess
import sys
import unittest
from pathlib import Path
from unittest import mock

import maploc
from serving import serving

FIXTURES, CERTIFICATE = map(Path, sys.argv[1:3])
LINEAR = FIXTURES / "linear.pt"
SHAPES = {each["name"]: each["shape"] for each in json.loads(Path(f"{LINEAR}.expected.json").read_text())["tensors"]}


def shapes(state):
    return {name: list(tensor.shape) for name, tensor in state.items()}


class Installed(unittest.TestCase):
    def test_it_loads_without_a_framework(self):
        state = maploc.load(LINEAR, "cpu")
        self.assertEqual((shapes(state), {type(tensor) for tensor in state.values()}), (SHAPES, {maploc.Tensor}))

    def test_it_is_typed_and_brings_its_own_libzip(self):
        package = Path(maploc.__file__).parent
        self.assertTrue(package.is_relative_to(sys.prefix))
        self.assertTrue((package / "py.typed").exists() and (package / "_core.pyi").exists())
        files = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libzip" in line}
        self.assertEqual([Path(file).parent.name for file in files], ["maploc.libs"])

    def test_it_brings_the_program(self):
        program = Path(sys.prefix) / "bin" / "maploc"
        done = subprocess.run([program, "load", LINEAR, "--map-location", "cpu", "--json"], capture_output=True)
        self.assertEqual([tensor["name"] for tensor in json.loads(done.stdout)["tensors"]], list(SHAPES))

    def test_certificates(self):
        """They are the host's, because libcurl is."""
        with serving(LINEAR.read_bytes(), certificate=CERTIFICATE) as url:
            self.assertRaisesRegex(Exception, "certificate", maploc.load, url, "cpu")
            with mock.patch.dict(os.environ, SSL_CERT_FILE=str(CERTIFICATE)):
                self.assertEqual(shapes(maploc.load(url, "cpu")), SHAPES)
        files = [line for line in Path("/proc/self/maps").read_text().splitlines() if "libcurl" in line]
        self.assertTrue(files and not any(sys.prefix in file for file in files))


unittest.main(argv=sys.argv[:1])
