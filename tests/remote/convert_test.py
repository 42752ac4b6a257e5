"""Converting from a URL: a folder of shards gets the config files that lie beside the input."""

import unittest

from support import COMMIT, KIB, RemoteTest, safetensors


class Shards(RemoteTest):
    def test_config_files_come_from_every_kind_of_site(self):
        files = {"config.json": b"{}", "tokenizer.json": b"[1]", "qwen.tiktoken": b"a 0", "README.md": b"#"}
        files["model.safetensors"] = safetensors(3, KIB)
        self.server.files = {f"{folder}/{name}": data for folder in ("b", COMMIT) for name, data in files.items()}
        self.server.revisions = {"main": COMMIT}
        usual = ["config.json", "tokenizer.json"]
        places = {"s3://b/": [*usual, "qwen.tiktoken"], "hf://org/name": [*usual, "qwen.tiktoken"]}
        places[f"{self.server.url}/b/model.safetensors"] = usual  # it lists no folder
        for number, (place, copied) in enumerate(places.items()):
            out = self.folder / str(number)
            self.assertEqual(self.json("convert", place, out, "--shard-size", 2 * KIB)["findings"], [])
            got = {path.name: path.read_bytes() for path in out.iterdir() if not path.name.startswith("model")}
            self.assertEqual(got, {name: files[name] for name in copied})
            self.assertEqual(self.digests(out), self.local_digests(files["model.safetensors"]))


if __name__ == "__main__":
    unittest.main()
