"""maploc convert: what it writes and reports, and that its output is whole or absent."""

import json
import os
import resource
import shutil
import signal
import struct
import subprocess
import time
import unittest
import zipfile

from program import MADE, PROGRAM, ProgramTest, Storage, by_name, expected_tensors, tensor

MIB = 1 << 20
OUTPUTS = [("out.pt",), ("out.safetensors",), ("shards", "--shard-size", "1KB")]


def header_of(path):
    with path.open("rb") as file:
        return json.loads(file.read(struct.unpack("<Q", file.read(8))[0]))


def write_safetensors(path, sizes, metadata=None):
    """Of uint8 zeros, which take no space on the disk."""
    header, end = {"__metadata__": metadata or {}}, 0
    for name, size in sizes.items():
        header[name] = {"dtype": "U8", "shape": [size], "data_offsets": [end, end := end + size]}
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text)
    os.truncate(path, 8 + len(text) + end)
    return path


def limited(kind, amount):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (amount, amount))}


class Convert(ProgramTest):
    def digests(self, path):
        return by_name(self.json("load", path, "--map-location", "cpu", "--digest"), "crc32")

    def findings(self, path, name, *flags):
        return self.json("convert", path, self.folder / name, *flags)["findings"]

    def names_in(self, folder=None):
        return sorted(path.name for path in (folder or self.folder).iterdir())

    def test_values_are_pytorchs(self):
        for source in ("views.pt", "big-endian.pt", "zipped-again.pt", "training-legacy.pth.tar"):
            wanted = {each["name"]: each["crc32"] for each in expected_tensors(source) if "crc32" in each}
            for name, *flags in OUTPUTS:
                self.findings(MADE / source, f"{source}-{name}", *flags)
                self.assertLessEqual(wanted.items(), self.digests(self.folder / f"{source}-{name}").items())

    def test_a_file_may_replace_itself(self):
        path = shutil.copy(MADE / "views.pt", self.folder)
        os.chmod(path, 0o640)
        self.maploc("convert", path, path)
        self.assertEqual(self.digests(path), self.digests(MADE / "views.pt"))
        self.assertEqual((self.names_in(), os.stat(path).st_mode & 0o777), (["views.pt"], 0o640))

    def test_an_input_that_holds_more_than_the_output_stays(self):
        self.findings(MADE / "views.pt", "shards", "--shard-size", 1)
        shard = min((self.folder / "shards").glob("*.safetensors"))
        training = self.folder / "training.pt"
        shutil.copy(MADE / "training.pt", training)
        (self.folder / "link.pt").symlink_to("training.pt")
        before = shard.read_bytes(), training.read_bytes()
        self.assert_fails(2, "one of the checkpoint's files", "convert", self.folder / "shards", shard)
        self.assert_fails(2, '"epoch"', "convert", training, training)
        self.assert_fails(2, '"epoch"', "convert", training, self.folder / "link.pt")
        self.assertEqual((shard.read_bytes(), training.read_bytes()), before)

    def test_a_program_or_a_second_object_is_not_replaced(self):
        legacy = (MADE / "views-legacy.pt").read_bytes()
        own_metadata = self.save({"w": tensor(Storage(b"ab"), (2,), (1,)), "_metadata": {"epoch": 7}})
        path = self.folder / "input.pt"
        for data, word in [
            ((MADE.parent / "exported/exported-cuda.pt2").read_bytes(), "its program"),
            ((MADE.parent / "old/model-json-1.1.pt").read_bytes(), "its program"),
            ((MADE / "scripted.pt").read_bytes(), "its program"),
            (legacy + legacy, "what follows"),
            (own_metadata.read_bytes(), "_metadata.epoch"),
        ]:
            path.write_bytes(data)
            self.assert_fails(2, word, "convert", path, path)
            self.assertEqual(path.read_bytes(), data)
        path.write_bytes(legacy)
        self.maploc("convert", path, path)

    def test_devices_need_not_be_here(self):
        def tags(*flags):
            self.findings(MADE / "linear.pt", "out.pt", *flags)
            return by_name(self.json("inspect", self.folder / "out.pt"), "saved")

        self.assertEqual(tags(), {"fc.weight": "cpu", "fc.bias": "cpu"})
        self.assertEqual(tags("--place", "fc.bias=cuda:9"), {"fc.weight": "cpu", "fc.bias": "cuda:9"})
        self.assertEqual(
            tags("--map-location", "mps", "--place", "fc.bias=cpu"), {"fc.weight": "mps", "fc.bias": "cpu"}
        )
        self.assertEqual(set(tags("--map-location", "auto", "--assume-gpus", "1GiB").values()), {"cuda:0"})
        out = self.folder / "no.pt"
        self.assert_fails(2, "gpu", "convert", MADE / "linear.pt", out, "--map-location", "gpu")
        self.assert_fails(1, '"fc.weight"', "convert", MADE / "linear.pt", out, "--map-location", "meta")
        self.assertEqual(
            self.findings(MADE / "linear.pt", "o.safetensors", "--map-location", "mps")[0]["device"], "mps"
        )

    def test_what_is_left_out_is_said(self):
        path = self.save({"epoch": 3, "rates": [0.1, 0.2], "none": None, "w": tensor(Storage(b"ab"), (2,), (1,))})
        (finding,) = self.findings(path, "out.pt")
        self.assertEqual((finding["kind"], finding["name"], finding["count"]), ("left_out", "epoch", 3))
        self.assertIn('"epoch"', self.maploc("convert", path, self.folder / "out.pt")[1])
        self.assertEqual(self.findings(MADE / "state-dict-cuda.pt", "out.pt"), [])
        kinds = [each["kind"] for each in self.findings(path, "out.pt", "--exclude", "w")]
        self.assertEqual(kinds, ["no_tensor", "left_out"])

    def test_metadata_is_kept_where_it_holds(self):
        metadata = {"author": 'é"\n', "format": "np", "modelspec.hash_sha256": "0x1", "head": "a"}
        path = write_safetensors(self.folder / "in.safetensors", {"a": 3}, metadata)
        self.assertEqual(self.findings(path, "out.safetensors")[0]["name"], "modelspec.hash_sha256")
        kept = {"author": 'é"\n', "format": "pt"}
        self.assertEqual(header_of(self.folder / "out.safetensors")["__metadata__"], kept | {"head": "a"})
        self.findings(path, "out.safetensors", "--rename", "a=b")
        self.assertEqual(header_of(self.folder / "out.safetensors")["__metadata__"], kept)
        self.assertEqual(self.findings(path, "out.pt")[0]["count"], 3)

    def test_shards_have_an_index_and_the_config(self):
        source = self.folder / "source"
        source.mkdir()
        write_safetensors(source / "model.safetensors", {"a": 60, "b": 40, "c": 1, "d": 500, "e": 0, "f": 2})
        copied = ["config.json", "merges.txt", "tokenizer.model"]
        for name in [*copied, "tokenizer.bin", "modeling.py", "notes.md", "pytorch_model.bin.index.json"]:
            (source / name).write_text(name)
        (source / "vocab.txt").symlink_to("absent")
        (source / "1_Pooling").mkdir()
        (self.folder / "out").mkdir(0o750)
        findings = self.json("convert", source / "model.safetensors", f"{self.folder}/out/", "--shard-size", 100)
        self.assertEqual([each["name"] for each in findings["findings"]], ["vocab.txt", "1_Pooling", "modeling.py"])

        out, shards = self.folder / "out", [f"model-0000{i}-of-00004.safetensors" for i in range(1, 5)]
        self.assertEqual(self.names_in(out), sorted([*copied, *shards, "model.safetensors.index.json"]))
        self.assertEqual([(out / name).read_text() for name in copied], copied)
        self.assertEqual(out.stat().st_mode & 0o777, 0o750)
        index = json.loads((out / "model.safetensors.index.json").read_text())
        self.assertEqual(index["metadata"]["total_size"], 603)
        self.assertEqual(
            index["weight_map"], {name: shards[i] for name, i in zip("abcdef", (0, 0, 1, 2, 3, 3), strict=True)}
        )

    def test_a_folder_with_anything_in_it_stays(self):
        (self.folder / ".hidden").touch()
        self.assert_fails(1, "not empty", "convert", MADE / "linear.pt", self.folder, "--shard-size", "1GB")
        self.assert_fails(1, "a file", "convert", MADE / "linear.pt", self.folder / ".hidden", "--shard-size", "1GB")
        self.assert_fails(2, ".safetensors", "convert", MADE / "linear.pt", self.folder / "out")
        self.assertEqual(self.names_in(), [".hidden"])

    def test_no_tensor_makes_no_shards(self):
        source, out = write_safetensors(self.folder / "empty.safetensors", {}), self.folder / "shards"
        self.assert_fails(1, "single file", "convert", source, out, "--shard-size", "1GB")
        self.assertFalse(out.exists())

    def test_more_shards_than_descriptors(self):
        path = write_safetensors(self.folder / "in.safetensors", {str(i): 2 for i in range(40)})
        self.maploc("convert", path, self.folder / "out", "--shard-size", 1, **limited(resource.RLIMIT_NOFILE, 24))
        self.assertEqual(self.digests(self.folder / "out"), self.digests(path))
        self.assertEqual(self.names_in(), ["in.safetensors", "out"])

    def test_a_bad_checksum_or_a_full_disk_changes_nothing(self):
        path = self.save({"part": tensor(Storage(b"good" * 1000 + b"last"), (2000,), (1,))})
        (self.folder / "out.pt").write_text("old")
        for name, *flags in OUTPUTS:
            options = limited(resource.RLIMIT_FSIZE, 1500)
            self.assert_fails(1, "Nothing was changed", "convert", path, self.folder / name, *flags, **options)
        path.write_bytes(path.read_bytes().replace(b"last", b"lost"))
        for name, *flags in OUTPUTS:
            self.assert_fails(1, "CRC", "convert", path, self.folder / name, *flags)
        self.assertEqual((self.names_in(), (self.folder / "out.pt").read_text()), (["out.pt", "saved.pt"], "old"))

    def test_a_kill_leaves_no_output(self):
        path = write_safetensors(self.folder / "in.safetensors", {str(i): 4 * MIB for i in range(500)})
        for name, *flags in OUTPUTS:
            with subprocess.Popen([PROGRAM, "convert", path, self.folder / name, *flags]) as process:
                while process.poll() is None and self.written_by(process) < 9 * MIB:
                    time.sleep(0.001)
                process.kill()
            self.assertEqual(process.returncode, -signal.SIGKILL)
            self.assertFalse((self.folder / name).exists())

    def written_by(self, process):
        try:
            with open(f"/proc/{process.pid}/io") as counts:
                return int(dict(line.split(":") for line in counts)["wchar"])
        except (OSError, KeyError):
            process.kill()
            self.skipTest("this system does not tell what a process has written")

    def test_repeated_elements_are_limited(self):
        path = self.save({"vast": tensor(Storage(b"x"), (1 << 40,), (0,))})
        self.assert_fails(1, '"vast"', "convert", path, self.folder / "out.safetensors")
        self.findings(path, "out.pt")
        with zipfile.ZipFile(self.folder / "out.pt") as archive:
            self.assertEqual(archive.read("archive/data/0"), b"x")


if __name__ == "__main__":
    unittest.main()
