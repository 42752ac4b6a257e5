"""The program's own functions must not stand in for those of a library that it links."""

import re
import shutil
import subprocess
import unittest

from program import PROGRAM, ROOT


@unittest.skipUnless(shutil.which("nm"), "needs nm")
class Symbols(unittest.TestCase):
    def test_no_function_of_the_program_is_exported(self):
        headers = "".join(path.read_text() for path in (ROOT / "src/cli").rglob("*.h"))
        own = set(re.findall(r"^\w.*?(\w+)\(", headers, re.MULTILINE))
        self.assertIn("run_load", own)
        listed = subprocess.run(["nm", "-D", "--defined-only", PROGRAM], capture_output=True, text=True, check=True)
        self.assertEqual(own & set(listed.stdout.split()), set())
        # Hidden or not, such a name would take the static library's calls of the real function.
        self.assertEqual([name for name in own if name.startswith(("json_", "zip_", "cuda", "crc32", "maploc_"))], [])


if __name__ == "__main__":
    unittest.main()
