"""The lists in the manual have exactly what the source accepts.

The man page's flags are compared with the program's own help, in tests/cli/usage_test.py.
"""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


def first_cells(page, heading):
    """The first column of the table under a heading."""
    section = read(page).split(f"\n## {heading}\n")[1].split("\n#")[0]
    return re.findall(r"(?m)^\| (`.*?) \|", section)


def listed_keys(source):
    """The policy reader spells the keys that an object may have as "first, second, "."""
    return [keys.split(", ")[:-1] for keys in re.findall(r'"((?:[a-z_]+, )+)"', source)]


class Reference(unittest.TestCase):
    def test_every_policy_key_has_one_row(self):
        macros = re.findall(r"#define \w+_KEYS(?:.*\\\n)*.*", read("src/plan/policy/policy_json.c"))
        accepted = [key for keys in listed_keys("".join(macros)) for key in keys]
        self.assertIn("map_location", accepted)
        rows = "".join(first_cells("docs/placement.md", "Rules"))
        self.assertCountEqual(re.findall(r"`(\w+)`", rows), accepted)

    def test_every_field_of_a_rule_is_shown(self):
        rules = listed_keys(read("src/plan/policy/policy_json.c"))
        accepted = {tuple(keys[:-1]) for keys in rules if keys[-1] == "optional"}
        self.assertTrue(accepted)
        shown = re.findall(r"list of `\{(.*?)\}`", read("docs/placement.md"))
        self.assertEqual({tuple(re.findall(r"\w+", fields)) for fields in shown}, accepted)

    def test_every_layout_step_is_shown_with_all_its_keys(self):
        steps = listed_keys(read("src/plan/policy/layout_json.c"))
        accepted = {keys[0]: set(keys[:-1]) for keys in steps if keys[-1] == "optional"}
        self.assertTrue(accepted)
        shown = {}
        for example in first_cells("docs/layout.md", "Steps"):
            keys = re.findall(r'"(\w+)":', re.sub(r": \{.*?\}", ":", example))
            shown.setdefault(keys[0], set()).update(keys)
        self.assertEqual(shown, accepted)

    def test_every_format_is_named(self):
        sources = "".join(read(path) for path in ("src/format/readers.c", "src/format/distributed/ranks.c"))
        formats = set(re.findall(r'\.name = "([\w.]+)"', sources))
        self.assertIn("zip", formats)
        in_table = re.findall(r"(?m)^\|[^|]+\| \[?`([\w.]+)`(?:\]\(.*?\))? \|.*\|$", read("docs/formats.md"))
        in_header = re.search(r'/\* ("zip".*?):', read("include/maploc/maploc.h"), re.S)[1]
        in_man_page = re.search(r"\.B format\n(.*)\.\n", read("docs/maploc.1"))[1]
        self.assertCountEqual(in_table, formats)
        self.assertCountEqual(re.findall(r'"(.*?)"', in_header), formats)
        self.assertCountEqual(re.split(", | or ", in_man_page), formats)

    def test_maploc_h_lists_every_other_header(self):
        top = read("include/maploc/maploc.h").split("*/")[0]
        others = {header.name for header in ROOT.glob("include/maploc/*.h*")} - {"maploc.h"}
        self.assertEqual(set(re.findall(r"\w+\.h(?:pp)?\b", top)), others)


if __name__ == "__main__":
    unittest.main()
