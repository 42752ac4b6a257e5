"""maploc verify, on archives that Python's zipfile wrote and that are then damaged."""

import json
import unittest
import zipfile

from program import MADE, ProgramTest, Storage, tensor


class Verify(ProgramTest):
    def archive(self, *damaged):
        """Of "part", no tensor covers the end; no tensor lies in "orphan" or "notes"."""
        storages = {name: Storage(f"<{name} bytes>".encode()) for name in ("one", "two", "part")}
        state = {name: tensor(s, (2 if name == "part" else len(s.data),), (1,)) for name, s in storages.items()}
        path = self.save({**state, "tied": state["one"]})
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("archive/data/9", "<orphan bytes>")
            archive.writestr("archive/extra/notes", "<notes bytes>")
            archive.writestr("archive/extra/packed", "text " * 100, zipfile.ZIP_DEFLATED)
        data = path.read_bytes()
        for name in damaged:
            data = data.replace(f"<{name} bytes>".encode(), f"<{name} bytez>".encode())
        path.write_bytes(data)
        return path

    def test_every_entry_is_proved(self):
        for path in (self.archive(), MADE / "scripted.pt", MADE / "zipped-again.pt"):
            with zipfile.ZipFile(path) as archive:
                sizes = [entry.file_size for entry in archive.infolist() if entry.file_size]
            found = self.json("verify", path)
            self.assertEqual((found["verified"]["records"], found["verified"]["bytes"]), (len(sizes), sum(sizes)))
            self.assertTrue(found["ok"] and not found["findings"])
            self.assertIn("Intact", self.text("verify", path))

    def test_all_damage_is_named(self):
        path = self.archive("one", "part", "orphan", "notes")
        found = self.json("verify", path, status=1)
        named = [each.get("name", each["record"]) for each in found["findings"]]
        self.assertEqual(named, ["one", "part", "archive/data/9", "archive/extra/notes"])
        self.assertEqual((found["ok"], found["damaged"]["tensors"], found["verified"]["tensors"]), (False, 3, 1))
        out, err = self.maploc("verify", path, status=1)
        self.assertIn('tensor "one" and 3 more', err)
        self.assertIn('record "archive/extra/notes" is damaged', out)
        self.assertNotIn("Intact", out)

    def test_rules_choose_the_records(self):
        path = self.archive("part", "notes")
        self.assertEqual(self.json("verify", path, "--only", "two")["verified"]["records"], 1)
        self.assertEqual(self.json("verify", path, "--only", "part", status=1)["damaged"]["records"], 1)

    def test_each_shard_is_read_whole(self):
        self.archive("notes").rename(self.folder / "shard.bin")
        index = self.folder / "model.index.json"
        index.write_text(json.dumps({"weight_map": {"one": "shard.bin"}}))
        self.assertIn('shard.bin: record "archive/extra/notes"', self.text("verify", index, status=1))

    def test_what_has_no_checksum_is_not_called_intact(self):
        for name in ("no-crc.pt", "dtypes.safetensors", "dtypes-legacy.pt"):
            found = self.json("verify", MADE / name)
            self.assertEqual(found["unverified"]["tensors"], len(self.json("inspect", MADE / name)["tensors"]))
            self.assertEqual(found["verified"]["records"], 0)
            self.assertIn("no weight is proved", self.text("verify", MADE / name))

    def test_distributed_checkpoints(self):
        for name in ("dcp-fsdp2", "dcp-one-rank"):
            folder = MADE.parent / "distributed" / name
            found = self.json("verify", folder)
            filled = [each for each in self.json("stats", folder)["tensors"] if 0 not in each["shape"]]
            self.assertEqual(found["verified"]["tensors"], len(filled))

    def test_a_record_larger_than_the_window(self):
        path = self.save({"w": tensor(Storage(bytes(65 << 20) + b"the end"), (1,), (1,))})
        self.assertTrue(self.json("verify", path)["ok"])
        with path.open("r+b") as file:
            file.seek(65 << 20)
            file.write(b"!")
        self.assertEqual(self.json("verify", path, status=1)["findings"][0]["name"], "w")


if __name__ == "__main__":
    unittest.main()
