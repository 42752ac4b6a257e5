"""Shows that the layer check finds each kind of wrong include, and CUDA outside device."""

import tempfile
import unittest
from pathlib import Path

from layers import MAY_INCLUDE, faults


def faults_with(name, text):
    with tempfile.TemporaryDirectory() as folder:
        files = {f"{layer}/{layer}.h": "" for layer in MAY_INCLUDE} | {name: text}
        for path, content in files.items():
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).write_text(content)
        return faults(Path(folder))


class Layers(unittest.TestCase):
    def test_the_table_has_no_cycle(self):
        above = set()
        for layer, allowed in MAY_INCLUDE.items():
            self.assertLessEqual(allowed, above, layer)
            above.add(layer)

    def test_allowed_includes_pass(self):
        self.assertEqual(faults_with("format/a.c", '#include "pickle/pickle.h"\n#include "format.h"'), [])
        self.assertEqual(faults_with("device/a.c", "#include <cuda_runtime_api.h>"), [])
        self.assertEqual(faults_with("cli/a.c", "#include <maploc/maploc.h>"), [])

    def test_wrong_includes_are_named(self):
        for name, line, fault in [
            ("base/a.c", '#include "source/source.h"', "base may not include source/source.h"),
            ("transfer/a.h", " #  include <format/format.h>", "transfer may not include format/format.h"),
            ("cli/a.c", '#include "../base/base.h"', "cli may not include ../base/base.h"),
            ("plan/a.c", '#include "base/../device/device.h"', "plan may not include base/../device/device.h"),
            ("transfer/a.c", "#include <cuda_runtime.h>", "only device may include cuda_runtime.h"),
        ]:
            with self.subTest(line):
                self.assertEqual(faults_with(name, "\n" + line), [f"{name}:2: {fault}"])

    def test_only_one_folder_touches_files(self):
        for line, word in [("if (a) close(a);", "close"), ("#include <dirent.h>", "dirent"), ("f(fopen(a));", "fopen")]:
            with self.subTest(line):
                text = "/* a\n */" + line
                self.assertEqual(faults_with("format/a.c", text), [f"format/a.c:2: only base/os may use {word}"])
                self.assertEqual(faults_with("base/os/a.c", text), [])
        self.assertEqual(faults_with("format/a.c", 'a->read(b); ml_open("open(x)"); /* close(a) */'), [])

    def test_only_device_names_cuda(self):
        for name, word in [
            ("transfer/a.c", "cudaMalloc"),
            ("plan/a.c", "MAPLOC_DEVICE_CUDA"),
            ("api/a.c", "maploc_cuda"),
            ("api/machine.c", "ml_cuda_backend"),
            ("cli/a.c", "cudaFree"),
        ]:
            with self.subTest(word):
                (fault,) = faults_with(name, f'/* a\n */ f(\'"\', "/*", {word});')
                self.assertIn(f"{name}:2: only device may name {word};", fault)

    def test_text_and_public_names_may_say_cuda(self):
        self.assertEqual(faults_with("plan/a.c", '/* CUDA\n cuda */ f("a \\" cuda:0"); // cuda'), [])
        self.assertEqual(faults_with("cli/a.c", "maploc_cuda(0);"), [])
        self.assertEqual(faults_with("device/a.c", "cudaFree(0);"), [])

    def test_a_new_folder_must_join_the_table(self):
        self.assertEqual(faults_with("extra/a.c", ""), ["extra/a.c: extra is no known layer"])


if __name__ == "__main__":
    unittest.main()
