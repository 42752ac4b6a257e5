"""Each flag of plan and load reaches the library, and check and remap report what they find."""

import json
import unittest
import zlib

from program import MADE, ProgramTest, Storage, by_name, expected_tensors, tensor

DEVICES, TRACED = MADE / "devices.pt", MADE / "traced-hardcoded-cuda.pt"
TWO_GPUS = "--assume-gpus=8GiB,8GiB"


def crc32(values):
    return f"{zlib.crc32(bytes(values)):08x}"


class Placement(ProgramTest):
    def digests(self, *flags):
        """Of a 4 x 4 matrix that counts from 0, and its transpose."""
        storage = Storage(bytes(range(16)))
        path = self.save({"m.a=b": tensor(storage, (4, 4), (4, 1)), "m.t": tensor(storage, (4, 4), (1, 4))})
        return by_name(self.json("load", path, "--digest", *flags), "crc32")

    def test_load_agrees_with_pytorch(self):
        for flags in [[], ["--threads=1", "--read=direct", "--staging=1MiB"], ["--mmap", "--verify=always"]]:
            loaded = self.json("load", MADE / "views.pt", "--digest", *flags)["tensors"]
            ties = {}
            for got, wanted in zip(loaded, expected_tensors("views.pt"), strict=True):
                if "storage" in wanted:
                    self.assertEqual(got["storage"], ties.setdefault(wanted.pop("storage"), got["storage"]))
                    self.assertEqual((got["verified"], got["mapped"]), (True, "--mmap" in flags))
                self.assertEqual({key: got[key] for key in wanted}, wanted)
            self.assertEqual(len(set(ties.values())), len(ties))

    def test_verify_off(self):
        self.assertEqual(
            set(by_name(self.json("load", MADE / "bad-6.pt", "--verify=off"), "verified").values()), {False}
        )

    def test_parts_and_names(self):
        self.assertEqual(self.digests("--only", "m.a=b", "--rename", "m.t=u"), {"m.a=b": crc32(range(16))})
        parts = self.digests("--strip-prefix=m.", "--slice=a=b=0", "--rank=1", "--world=2", "--range=t=-1:1:1")
        self.assertEqual(parts, {"a=b": crc32(range(8, 16)), "t": crc32(range(4, 8))})
        self.assertEqual(list(self.digests("--rename=m.a=b=c", "--only=absent", "--only=c", "--optional")), ["c"])

    def test_contiguous_and_saved_name(self):
        answer = self.json("plan", MADE / "views.pt", "--rename=transposed=t", "--contiguous=t")
        self.assertEqual(by_name(answer, "stride")["t"], [6, 1])
        self.assertEqual({name: was for name, was in by_name(answer, "saved_name").items() if was}, {"t": "transposed"})

    def test_plan_totals_count_shared_bytes_once(self):
        answer = self.json("plan", DEVICES, TWO_GPUS, "--map-location=cuda:0=cuda:1,cuda:1=cuda:0")
        totals = [(each["device"], each["tensors"], each["bytes"]) for each in answer["devices"]]
        self.assertEqual(totals, [("cpu", 1, 12), ("cuda:0", 2, 64), ("cuda:1", 2, 36)])
        self.assertTrue(all(each["planned_bytes"] >= each["bytes"] for each in answer["devices"]))

    def test_plan_shows_the_rule(self):
        arguments = ["plan", DEVICES, TWO_GPUS, "--place=b_row=cpu"]
        rule = by_name(self.json(*arguments), "rule")["b_row"]
        self.assertIn("b_row", rule)
        self.assertIn(rule, self.text(*arguments))

    def test_flags_win_over_the_policy_file_wherever_it_stands(self):
        policy = self.folder / "device_map.json"
        policy.write_text(json.dumps({"": 0, "a": 1, "c": 1}))
        devices = by_name(self.json("plan", DEVICES, TWO_GPUS, "--place=a=cpu", "--policy", policy), "device")
        self.assertEqual((devices["a"], devices["b"], devices["c"]), ("cpu", "cuda:0", "cuda:1"))

    def test_budgets_and_fallback(self):
        arguments = ["plan", DEVICES, TWO_GPUS, "--max-memory=cuda:0=1GiB,cuda:1=1"]
        self.assert_fails(1, "cuda:1", *arguments)
        reasons = by_name(self.json(*arguments, "--fallback=cpu"), "fallback_reason")
        self.assertEqual([name for name in reasons if reasons[name]], ["b", "b_row"])
        self.assertIn(f"Fell back: b and 1 more: {reasons['b']}", self.text(*arguments, "--fallback=cpu"))

    def test_what_could_not_be_mapped_is_told(self):
        out, err = self.maploc("load", MADE / "zipped-again.pt", "--map-location=cpu", "--mmap", "--json")
        self.assertIn(json.loads(out)["tensors"][0]["unmapped_reason"], err)
        self.assertEqual(self.maploc("load", MADE / "linear.pt", "--mmap")[1], "")

    def test_meta_has_no_digest(self):
        digests = by_name(self.json("load", MADE / "meta.pt", "--digest"), "crc32")
        self.assertEqual(digests, {each["name"]: each.get("crc32") for each in expected_tensors("meta.pt")})
        self.assertIn(digests["present"], self.text("load", MADE / "meta.pt", "--digest"))

    def test_digest_refuses_views_that_repeat_too_much(self):
        storage = Storage(b"\7" * 4096)
        self.assert_fails(1, "'vast'", "load", self.save({"vast": tensor(storage, (2**50,), (0,))}), "--digest")
        self.assert_fails(1, "128.00 MiB", "load", self.save(tensor(storage, (2**26, 2), (0, 1))), "--digest")
        path = self.save([tensor(storage, (2000, 2000), (1, 1), offset) for offset in range(90)])
        self.assert_fails(1, "--digest", "load", path, "--digest")
        self.assertEqual(len(self.json("load", path)["tensors"]), 90)

    def test_digest_takes_tied_tensors_once(self):
        storage = Storage(b"\7")
        path = self.save([tensor(storage, (2**20,), (0,)) for _ in range(1000)])
        self.assertEqual(set(by_name(self.json("load", path, "--digest"), "crc32").values()), {crc32(b"\7" * 2**20)})
        self.assert_fails(1, "max_expanded_bytes", "load", path, "--digest", "--limit=max_expanded_bytes=1KiB")

    def test_a_warning_is_in_the_verdict_and_fails_a_strict_check(self):
        arguments = ["check", MADE / "traced-cpu.pt", TWO_GPUS, "--map-location=cuda:0", "--input=cuda:0"]
        self.assertRegex(self.text(*arguments).splitlines()[-1], "^May fail .* 2 warnings")
        self.assertFalse(self.json(*arguments, "--strict", status=1)["ok"])
        self.assertIn("No problem", self.text("check", MADE / "traced-cpu.pt", "--input=cpu", "--strict"))

    def test_check_then_remap(self):
        arguments = ["check", TRACED, "--map-location=cpu", "--input=cpu"]
        answer = self.json(*arguments, status=1)
        problem = next(each for each in answer["findings"] if each["severity"] == "problem")
        self.assertEqual((answer["ok"], problem["device"], problem["method"]), (False, "cuda:0", "forward"))
        self.assertIn(f"problem: {problem['message']}", self.text(*arguments, status=1))
        self.assertIn("remap", problem["message"])
        self.assertTrue(self.json("check", TRACED, TWO_GPUS, "--input=cuda:0")["ok"])

        mended = self.folder / "mended.pt"
        self.assertIn("mended.pt", self.text("remap", TRACED, mended, "--map-location=cpu"))
        self.assertIn("No problem", self.text("check", mended, "--input=cpu"))
        self.assertEqual(self.json("remap", mended, mended, "--map-location=cpu=cuda:10")["findings"], [])
        self.assertEqual(set(by_name(self.json("inspect", mended), "saved").values()), {"cuda:10"})
        self.text("remap", mended, mended, "--map-location=mps")
        self.assert_fails(2, "gpu", "remap", mended, mended, "--map-location=gpu")
        self.assert_fails(1, "absent", "remap", TRACED, self.folder / "absent/out.pt", "--map-location=cpu")


if __name__ == "__main__":
    unittest.main()
