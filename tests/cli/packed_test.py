"""For a tar or zip around a model, the error's advice leads to the whole model."""

import re
import shutil
import unittest

from program import ROOT, ProgramTest, Storage, by_name, tensor


class Archives(ProgramTest):
    def setUp(self):
        super().setUp()
        self.model = self.folder / "model"
        self.model.mkdir()

    def add(self, file, name):
        self.save({name: tensor(Storage(b"ab"), (2,), (1,))}).rename(self.model / file)

    def names_after_unpacking(self, kind):
        archive = shutil.make_archive(self.folder / "packed", kind, self.folder, "model")
        _, error = self.maploc("load", archive, status=1)
        advised = re.search(r"and open (?:the folder )?(\S+)", error)[1]
        return set(by_name(self.json("inspect", self.folder / advised), "dtype"))

    def test_of_shards(self):
        self.add("model-00001-of-00002.bin", "a")
        self.add("model-00002-of-00002.bin", "b")
        index = '{"weight_map": {"a": "model-00001-of-00002.bin", "b": "model-00002-of-00002.bin"}}'
        (self.model / "model.bin.index.json").write_text(index)
        for kind in ("tar", "zip"):
            self.assertEqual(self.names_after_unpacking(kind), {"a", "b"})

    def test_of_a_trainers_folder(self):
        (self.model / "logs").mkdir()
        self.add("logs/rng_state.pth", "seed")
        self.add("optimizer.pt", "moment")
        self.add("pytorch_model.bin", "weight")
        self.assertEqual(self.names_after_unpacking("tar"), {"weight"})

    def test_of_an_exported_program(self):
        exported = shutil.copy(ROOT / "tests/fixtures/exported/exported-cuda.pt2", self.model)
        names = set(by_name(self.json("inspect", exported), "dtype"))
        for kind in ("tar", "zip"):
            self.assertEqual(self.names_after_unpacking(kind), names)
        self.assertEqual(set(by_name(self.json("inspect", self.model), "dtype")), names)


if __name__ == "__main__":
    unittest.main()
