"""Runs the examples that are in the folder EXAMPLES_BIN, and holds PyTorch's answers."""

import json
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parent.parent / "examples"
FIXTURES = HERE.parent / "fixtures/made"
BUNDLED, BLOCKS, BLOCKS_NEXT = (EXAMPLES / "model" / name for name in ("bundled.pt", "blocks.pt", "blocks-next.pt"))
EXPECTED = json.loads((HERE / "expected.json").read_text())
GPUS = len(re.findall(r"\d+", os.environ.get("MAPLOC_SIMULATED_GPUS", "")))
LOCAL_ONLY = {
    "LD_PRELOAD": os.environ.get("EXAMPLES_LOOPBACK", ""),  # see loopback.c
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OPENBLAS_NUM_THREADS": "1",
    "ASAN_OPTIONS": "detect_leaks=0",  # Open MPI leaks
}


def numbers_after(label, text):
    return [float(word) for word in re.search(f"^{label}(.*)$", text, re.M)[1].split()]


class ExampleTest(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def run_command(self, *command, status=0, **variables):
        # Real GPUs are hidden, so that every machine gives the same answers.
        environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", **variables}
        result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=900)
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result

    def program(self, name):
        return Path(os.environ["EXAMPLES_BIN"]) / name

    def run_example(self, name, *arguments, status=0):
        return self.run_command(self.program(name), *arguments, status=status)

    def run_ranks(self, count, name, *arguments, status=0):
        """Under Open MPI's mpirun, which EXAMPLES_MPIRUN names, on this machine alone."""
        if "EXAMPLES_MPIRUN" not in os.environ:
            self.skipTest("no MPI")
        launcher = [os.environ["EXAMPLES_MPIRUN"], "--oversubscribe", "-n", str(count)]
        command = [*launcher, self.program(name), *arguments]
        return self.run_command(*command, status=status, TMPDIR=str(self.folder), **LOCAL_ONLY)

    def assert_close(self, actual, expected, tolerance=1e-3):
        for got, wanted in zip(actual, expected, strict=True):
            self.assertAlmostEqual(got, wanted, delta=tolerance)
