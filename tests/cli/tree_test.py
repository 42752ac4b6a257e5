"""inspect's --only and --depth, and its count of parameters."""

import pickle
import unittest

from program import MADE, ProgramTest, Storage, by_name, tensor


def vector(length):
    return tensor(Storage(bytes(length)), (length,), (1,))


def model():
    """Sorted as text, as safetensors' writer does. Layer 0 is dense, and the others have experts."""
    state = {"embed.weight": vector(100), "layers.0.mlp.weight": vector(7)}
    for layer in range(1, 12):
        state |= {f"layers.{layer}.experts.{n}.{part}": vector(5) for n in range(4) for part in ("up", "down")}
    return dict(sorted(state.items())) | {"head.weight": state["embed.weight"]}


class Tree(ProgramTest):
    def lines(self, path, depth):
        table = self.text("inspect", path, "--depth", depth).split("\n\n")[0]
        return [" ".join(line.split()) for line in table.splitlines()[1:]]

    def test_layers_that_are_alike_fold(self):
        path = self.save(model())
        top = ["embed.weight 1 100 100 B uint8 [100]", "layers 89 447 447 B uint8"]
        self.assertEqual(self.lines(path, 1)[:2], top)
        below = ["0.mlp.weight 1 7 7 B uint8 [7]", "1-11 (11x) 88 440 440 B uint8", "experts 88 440 440 B uint8"]
        self.assertEqual(self.lines(path, 4)[2:6], [*below, "0-3 (4x) 88 440 440 B uint8"])
        found = self.json("inspect", path, "--depth", 2)
        self.assertEqual(found["parameters"], 547)
        folded = found["tree"][1]["children"][1]
        self.assertEqual((folded["folded"], folded["parameters"]), (list(range(1, 12)), 440))

    def test_an_optimizers_state_folds_whatever_its_shapes(self):
        path = self.save({"state": {n: {"step": vector(1), "exp_avg": vector(n + 1)} for n in range(300)}})
        wanted = ["0-299 (300x) 600 45.5 K 44.38 KiB uint8", "step 300 300 300 B uint8 [1]"]
        self.assertEqual(self.lines(path, 3)[1:], [*wanted, "exp_avg 300 45.1 K 44.09 KiB uint8 mixed"])
        self.assertIn("--depth", self.text("inspect", path))

    def test_shared_elements_count_once(self):
        storage = Storage(bytes(24))
        whole, turned = tensor(storage, (4, 6), (6, 1)), tensor(storage, (6, 4), (1, 6))
        rows, columns = ([tensor(storage, (4,), (step,), n * gap) for n in (0, 1, 1)] for step, gap in ((1, 8), (6, 1)))
        for views, count in (([whole, turned, *rows], 24), (rows, 8), (columns, 8)):
            self.assertEqual(self.json("inspect", self.save(views))["parameters"], count)

    def test_only_lists_tensors_as_they_are_saved(self):
        everything = {each["name"]: each for each in self.json("inspect", MADE / "views.pt")["tensors"]}
        found = self.json("inspect", MADE / "views.pt", "--only", "row", "--only", "c*mn")
        self.assertEqual(found["tensors"], [everything["row"], everything["column"]])
        self.assertNotIn("row", by_name(self.json("inspect", MADE / "views.pt", "--exclude", "row"), "name"))
        self.assert_fails(1, "nothing", "inspect", MADE / "views.pt", "--only", "nothing")
        self.assert_fails(2, "from 1 to 100", "inspect", MADE / "views.pt", "--depth", "0")

    def test_odd_names_stay_text(self):
        path = self.save({"\x1b[2J.a": vector(1), "a..b": vector(1), "a": vector(1), "a.": vector(1), "": vector(1)})
        self.assertNotIn("\x1b", self.text("inspect", path, "--depth", 9))
        self.assertEqual([each["tensors"] for each in self.json("inspect", path, "--depth", 9)["tree"]], [1, 3, 1])

    def test_a_wrapped_checkpoint_gets_the_hint_of_load(self):
        path = self.folder / "wrapper.pkl"
        path.write_bytes(pickle.dumps({"blob": (MADE / "linear.pt").read_bytes()}))
        out, err = self.maploc("inspect", path)
        self.assertIn("0 tensors", out)
        self.assertIn("maploc get FILE 'blob' --raw", err)


if __name__ == "__main__":
    unittest.main()
