"""--root, --exclude and a policy file's layout reach the library, and plan shows what each result comes from."""

import json
import unittest
import zlib

from program import ProgramTest, Storage, by_name, tensor


def row(*values):
    return tensor(Storage(bytes(values)), (len(values),), (1,))


class Layout(ProgramTest):
    def policy(self, *steps):
        path = self.folder / "policy.json"
        path.write_text(json.dumps({"layout": steps}))
        return f"--policy={path}"

    def from_column(self, *arguments):
        heading, first, *_ = self.text(*arguments).splitlines()
        return first[heading.index("FROM") :]

    def test_root_and_exclude(self):
        path = self.save({"model": {"a": row(1), "b": {"c": row(2), "d": row(3)}}, "model2": row(4)})
        for command in ("plan", "load"):
            answer = self.json(command, path, "--exclude=b.d", "--only=b", "--root=model")
            self.assertEqual(by_name(answer, "sources"), {"b.c": ["model.b.c"]})
        self.assertTrue(self.json("check", path, "--root=model", "--exclude=a", "--input=cpu")["ok"])
        self.assertEqual(list(by_name(self.json("plan", path, "--exclude=model"), "name")), ["model2"])
        self.assert_fails(1, "modl", "plan", path, "--root=modl")
        self.assert_fails(1, "absent", "plan", path, "--exclude=absent")
        self.text("plan", path, "--exclude=absent", "--optional")

    def test_a_pattern_keeps_its_spaces_below_a_root(self):
        path = self.save({"model": {"a ": row(1), "a": row(2)}})
        devices = by_name(self.json("plan", path, "--place=a =meta", "--root=model"), "device")
        self.assertEqual(devices, {"a ": "meta", "a": "cpu"})

    def test_rank_and_world_serve_shard_steps(self):
        path = self.save({"q": row(*range(6)), "k": row(6, 7)})
        policy = self.policy({"shard": "{any}", "unit": 2}, {"join": ["q", "k"], "to": "qk"})
        [fused] = self.json("load", path, policy, "--rank=2", "--world=3", "--digest")["tensors"]
        self.assertEqual((fused["shape"], fused["sources"]), ([4], ["q", "k"]))
        self.assertEqual(fused["crc32"], f"{zlib.crc32(bytes([4, 5, 6, 7])):08x}")
        self.assertEqual(self.from_column("load", path, policy, "--rank=2", "--world=3", "--digest"), "q, k")
        self.assert_fails(2, "rank", "plan", path, policy)

    def test_a_run_of_sources_is_told_once(self):
        names = [f"l.1.e.{number}.{part}" for number in range(256) for part in ("w1", "w3")]
        path = self.save({name: row(0) for name in names})
        policy = self.policy({"join": ["{e}.w1", "{e}.w3"], "to": "{e}"}, {"stack": "{l}.e.{#}", "to": "{l}"})
        self.assertEqual(self.from_column("plan", path, policy), "l.1.e.{0..255}.w1, l.1.e.{0..255}.w3")
        self.assertEqual(by_name(self.json("plan", path, policy), "sources"), {"l.1": names})

    def test_many_sources_are_counted_and_escaped(self):
        names = ["\x1b", *"abcdefghij"]
        path = self.save({name: row(0) for name in names})
        shown = self.from_column("plan", path, self.policy({"join": names, "to": "all"}))
        self.assertEqual(shown, r"\x1b, a, b, c, d, e, f, g and 3 more")
        self.assertNotIn("FROM", self.text("plan", path))


if __name__ == "__main__":
    unittest.main()
