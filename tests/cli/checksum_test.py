"""What was not verified is said."""

import unittest

from program import MADE, ProgramTest, expected_tensors

LINEAR = MADE / "linear.pt"
ALWAYS = "--verify=always"


class Checksums(ProgramTest):
    def warnings(self, *arguments):
        return self.maploc(*arguments)[1]

    def test_load_counts_the_tensors_without_one(self):
        for name in ["no-crc.pt", "dtypes.safetensors", "dtypes-legacy.pt"]:
            count = sum(0 not in entry["shape"] for entry in expected_tensors(name))
            out, err = self.maploc("load", MADE / name)
            self.assertRegex(out, f"\n{count} tensors? had no checksum")
            self.assertEqual(err, "")
            self.assertEqual(self.json("load", MADE / name)["without_checksum"], count)

    def test_a_checksum_that_goes_unused_is_not_called_absent(self):
        for flag in ["--mmap", "--verify=off", "--range=fc.weight=0:0:1", "--map-location=meta"]:
            self.assertNotIn("checksum", self.text("load", LINEAR, flag))
        self.assertEqual(self.json("load", MADE / "views.pt")["without_checksum"], 0)

    def test_always_is_silent_where_it_verified_all(self):
        self.assertEqual(self.warnings("load", LINEAR, ALWAYS, "--mmap"), "")
        self.assertEqual(self.warnings("remap", LINEAR, self.folder / "out.pt", "--map-location=cpu", ALWAYS), "")
        for arguments in [("stats", LINEAR), ("diff", LINEAR, LINEAR), ("get", LINEAR, "fc.weight")]:
            self.assertEqual(self.warnings(*arguments, ALWAYS), "")

    def test_always_names_the_side_of_a_diff_that_has_none(self):
        without = self.folder / "without.safetensors"
        self.maploc("convert", LINEAR, without)
        for files in [(LINEAR, without), (without, LINEAR)]:
            [line] = self.warnings("diff", *files, ALWAYS).splitlines()
            self.assertIn("without.safetensors has no checksum for 2 tensors", line)

    def test_always_warns_where_it_verified_no_weight(self):
        for arguments in [
            ("inspect", LINEAR),
            ("get", MADE / "training.pt", "epoch"),
            ("plan", LINEAR, "--json"),
            ("check", LINEAR, "--input=cpu"),
            ("load", LINEAR, "--map-location=meta"),
            ("load", MADE / "dtypes.safetensors", "--json"),
            ("remap", MADE / "dtypes-legacy.pt", self.folder / "out.pt", "--map-location=cpu"),
            ("stats", MADE / "no-crc.pt"),
            ("get", MADE / "no-crc.pt", expected_tensors("no-crc.pt")[0]["name"]),
        ]:
            with self.subTest(arguments):
                self.assertIn("warning: --verify always verified no weight", self.warnings(*arguments, ALWAYS))
                self.assertNotIn("--verify", self.warnings(*arguments))


if __name__ == "__main__":
    unittest.main()
