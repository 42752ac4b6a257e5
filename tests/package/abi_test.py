"""Shows that the ABI check refuses breaks and allows growth, on edited copies of the real header."""

import contextlib
import io
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

from abi import breaks, check, describe

HEADER = (Path(__file__).resolve().parents[2] / "include/maploc/maploc.h").read_text()
HEADER = re.sub(r"#include <maploc/.*>", "", HEADER)  # the copy stands alone

BREAKS = {
    "field inserted": [
        ("    void *data;\n    maploc_dtype dtype;", "    void *data, *extra;\n    maploc_dtype dtype;")
    ],
    "field removed": [("    size_t staging_bytes;", "")],
    "last field removed": [("    bool skip; ", "")],
    "field widened": [("uint32_t threads;", "uint64_t threads;")],
    "fields swapped": [
        ("size_t element_size;\n    size_t element_count;", "size_t element_count;\n    size_t element_size;")
    ],
    "fixed struct grown": [("} maploc_error;", "int extra; } maploc_error;")],
    "enum renumbered": [("MAPLOC_FLOAT64 = 2", "MAPLOC_FLOAT64 = 99")],
    "callback changed": [("(*maploc_progress_fn)(uint64_t done", "(*maploc_progress_fn)(uint32_t done")],
    "parameter added": [("maploc_cuda(int index)", "maploc_cuda(int index, int extra)")],
    "function removed": [("MAPLOC_API maploc_device maploc_meta(void);", "")],
    "break beside growth": [("uint32_t threads;", "float threads;"), ("} maploc_storage;", "int a; } maploc_storage;")],
    "break in a grown struct": [("size_t id; ", "int id; "), ("} maploc_storage;", "int a; } maploc_storage;")],
}

GROWTH = {
    "nothing": [],
    "fields appended": [
        ("} maploc_storage;", "int a; } maploc_storage;"),
        ("} maploc_binding;", "int a, b; } maploc_binding;"),
        ("} maploc_placement;", "bool in_padding; } maploc_placement;"),
    ],
    "enum value added": [("MAPLOC_FLOAT64 = 2,", "MAPLOC_FLOAT64 = 2, MAPLOC_EXTRA = 99,")],
    "function added": [("maploc_meta(void);", "maploc_meta(void); MAPLOC_API int maploc_extra(void);")],
}


def describe_header(edits):
    """The ABI of a library that has an empty body for each function of the edited header."""
    header = HEADER
    for old, new in edits:
        assert old in header, f"the header no longer has {old!r}"
        header = header.replace(old, new)
    bodies = "".join(f"{function} {{}}\n" for function in re.findall(r"(?<!define )MAPLOC_API [^;]+", header))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "maploc.h").write_text(header)
        Path(folder, "empty.c").write_text(f'#include "maploc.h"\n{bodies}')
        subprocess.run("gcc -w -g -shared -fPIC empty.c -o empty.so".split(), cwd=folder, check=True)
        return describe(Path(folder, "empty.so"), folder)


class Abi(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.original = describe_header([])

    def test_breaks_are_refused(self):
        for name, edits in BREAKS.items():
            with self.subTest(name):
                self.assertIn("changes summary", breaks(self.original, describe_header(edits)))

    def test_growth_is_allowed(self):
        for name, edits in GROWTH.items():
            with self.subTest(name):
                self.assertEqual(breaks(self.original, describe_header(edits)), "")

    def test_renewing_guards_an_addition_and_forgives_no_break(self):
        grown, broken = describe_header(GROWTH["function added"]), describe_header(BREAKS["function removed"])
        library = Path("libmaploc.so.1.1.0")
        with tempfile.TemporaryDirectory() as name, contextlib.redirect_stdout(io.StringIO()):
            folder = Path(name)
            (folder / "libmaploc-1.0.abi").write_text(self.original)
            check(library, grown, folder, renew=True)
            with self.assertRaisesRegex(SystemExit, "ABI of libmaploc-1.1"):
                check(library, self.original, folder, renew=False)
            with self.assertRaisesRegex(SystemExit, "ABI of libmaploc-1.0"):
                check(library, broken, folder, renew=True)


if __name__ == "__main__":
    unittest.main()
