"""The bundle's script with steps that go wrong, which a run on the simulator never shows."""

import shutil
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent

# Speaks as cmocka does. The case "spoilt" fails only after another one.
CASES = """#!/usr/bin/env bash
names=(first spoilt aborts hangs last)
for name in "${names[@]:GPU_CASES_DONE}"; do
    echo "[ RUN      ] $name"
    case $name in
    aborts) echo "1 != 2" && exit 134 ;;
    spoilt) ((GPU_CASES_DONE == 1)) || exit 134 ;;
    hangs) kill -ALRM $$ ;;
    esac
    echo "[       OK ] $name"
done
"""


def ends(process_id):
    """A killed process is there until it gets a CPU."""
    for _ in range(3000):
        try:
            if ") Z " in Path("/proc", process_id, "stat").read_text():
                return True
        except (FileNotFoundError, ProcessLookupError):
            return True
        time.sleep(0.01)
    return False


class Runner(unittest.TestCase):
    def run_bundle(self, steps, *arguments):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        shutil.copy(HERE / "run.sh", self.folder / "gpu.sh")
        (self.folder / "steps.sh").write_text(f"source '{HERE}/cases.sh'\nprepare() {{ :; }}\n{steps}")
        (self.folder / "build.txt").write_text("Built here.")
        (self.folder / "cases").write_text(CASES)
        command = ["bash", "gpu.sh", *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=120, check=False)
        self.assertEqual([path.read_text() for path in self.folder.glob("report*.md")], [done.stdout])
        return done.returncode, done.stdout

    def test_it_goes_on_after_a_hang_and_a_failure(self):
        status, report = self.run_bundle("""
            trap 'SECONDS=$((SECONDS + 30))' USR1 # the step's time runs out once it has a child
            step hangs 30 Hangs; step_hangs() { trap '' TERM; sleep 600 & echo $! >child; kill -USR1 $$; wait; }
            step fails 30 Fails; step_fails() { echo the cause; false; note went on; }
            step skips 30 Skips; step_skips() { skip 'No | tool.'; }
            step works 30 Works; step_works() { echo a table >>"$section"; }""")
        self.assertEqual(status, 1)
        self.assertIn("| Hangs | **failed** | It ran out of time", report)
        self.assertIn("| Fails | **failed** | Exit status 1. |", report)
        self.assertIn("    the cause\n", report)
        self.assertIn("| Skips | skipped | No   tool.", report)
        self.assertIn("| Works | passed |", report)
        self.assertIn("## Works\n\na table\n", report)
        self.assertTrue(ends((self.folder / "child").read_text().strip()))

    def test_an_interrupted_run_leaves_its_report(self):
        status, report = self.run_bundle("""
            step works 30 Works; step_works() { :; }
            step stops 30 Stops; step_stops() { kill -TERM $$; sleep 600; }""")
        self.assertEqual(status, 1)
        self.assertIn("| Works | passed |  |\n| Stops | not reached |", report)

    def test_cases_go_on_after_one_that_fails(self):
        status, report = self.run_bundle("step cases 30 Cases; step_cases() { run_cases bash cases; }")
        self.assertEqual(status, 1)
        self.assertIn("| Cases | **failed** | 3 of 5 passed", report)
        self.assertEqual(report.count("last in spoilt"), 1)
        self.assertEqual(report.count("(exit status 134), last in aborts:\n\n    1 != 2\n"), 2)
        self.assertEqual(report.count("(hung), last in hangs"), 1)

    def test_no_case_at_all_is_a_failure(self):
        self.assertEqual(self.run_bundle("step cases 30 Cases; step_cases() { run_cases true; }")[0], 1)

    def test_a_simulated_report_says_so_everywhere(self):
        status, report = self.run_bundle('step a 30 Works; step_a() { echo text >>"$section"; }', "simulated")
        self.assertEqual(status, 0)
        self.assertTrue(report.startswith("# SIMULATED"))
        self.assertIn("| Works | passed (simulated) |", report)
        self.assertIn("## Works (simulated)", report)
        self.assertFalse((self.folder / "report.md").exists())

    def test_no_gpu_is_a_skip(self):
        self.assertEqual(self.run_bundle("step machine 30 Machine; step_machine() { skip None.; }")[0], 77)

    def test_the_real_steps_fit_in_nine_minutes(self):
        script = f"bundle='{HERE}'; step() {{ echo $2; }}; source '{HERE}/steps.sh'"
        shares = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout.split()
        self.assertIn(sum(map(int, shares)), range(1, 521))


if __name__ == "__main__":
    unittest.main()
