"""Against nginx with TLS, and against MinIO, which checks signatures."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import servers
from relay import Relay
from support import MADE, RemoteTest, safetensors

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from running import LOCAL_ONLY

LARGE = safetensors(6, 4 << 20)


class Nginx(RemoteTest):
    def test_ranges_and_whole_files_over_tls(self):
        root = shutil.copytree(MADE, self.folder / "root")
        (root / "large").write_bytes(LARGE)
        (root / "empty").touch()
        url, certificate = self.enterContext(servers.nginx(self.folder, root))
        self.refusal(f"{url}/large", "certificate")
        self.set_variables(SSL_CERT_FILE=certificate)
        for name in ("large", "scripted.pt", "dtypes-legacy.pt", "pytorch_model.bin.index.json"):
            for folder in ("", "whole/"):
                self.assertEqual(self.digests(f"{url}/{folder}{name}"), self.digests(root / name), name)
        self.assertIn("no ranges", self.maploc("inspect", f"{url}/whole/large")[1])
        self.refusal(f"{url}/missing", "answered 404: 404 Not Found")
        self.refusal(f"{url}/empty", "the file is empty")


class Minio(RemoteTest):
    @classmethod
    def setUpClass(cls):
        cls.minio = cls.enterClassContext(servers.minio(Path(cls.enterClassContext(tempfile.TemporaryDirectory()))))

    def setUp(self):
        super().setUp()
        self.set_variables(**servers.KEYS, AWS_ENDPOINT_URL=self.minio.url)

    def test_keys_that_are_hard_to_sign(self):
        (self.folder / "large").write_bytes(LARGE)
        folder = "a b+c/é=&%41~*(x)?#"
        self.minio.put(f"{folder}/model.safetensors", self.folder / "large")
        for key in (f"{folder}/model.safetensors", folder, f"{folder}/"):
            self.assertEqual(self.digests(f"s3://models/{key}"), self.digests(self.folder / "large"), key)

    def test_shards(self):
        for path in MADE.glob("pytorch_model*"):
            self.minio.put(f"shards/{path.name}", path)
        self.assertEqual(self.digests("s3://models/shards"), self.digests(MADE / "pytorch_model.bin.index.json"))

    def test_refusals_and_another_region(self):
        self.minio.put("linear.pt", MADE / "linear.pt")
        (self.folder / "empty").touch()
        self.minio.put("empty", self.folder / "empty")
        self.refusal("s3://models/empty", "the file is empty")
        self.refusal("s3://models/missing", "NoSuchKey")
        self.refusal("s3://other/missing", "NoSuchBucket")
        self.set_variables(AWS_REGION="us-west-2")
        self.digests("s3://models/linear.pt")
        self.set_variables(AWS_SECRET_ACCESS_KEY="another secret")
        self.refusal("s3://models/linear.pt", "403: SignatureDoesNotMatch")
        self.set_variables(MAPLOC_REMOTE_ANONYMOUS=1)
        self.refusal("s3://models/linear.pt", "403: AccessDenied", "no keys were found")

    @unittest.skipUnless(os.environ.get("MAPLOC_TORCH_PYTHON"), "needs PyTorch and MPI")
    def test_four_ranks_fetch_a_quarter_each_of_a_distributed_checkpoint(self):
        saved = self.folder / "saved"
        maker = [os.environ["MAPLOC_TORCH_PYTHON"], Path(__file__).with_name("save_layer.py"), saved]
        subprocess.run(maker, check=True, capture_output=True, env=self.environment | {"HOME": str(self.folder)})
        for path in saved.iterdir():
            self.minio.put(f"saved/{path.name}", path)
        self.assertEqual(self.digests("s3://models/saved"), self.digests(saved))

        relays = [self.enterContext(Relay(self.minio.port)) for _ in range(4)]
        far, near = self.run_ranks("s3://models/saved", relays), self.run_ranks(saved, relays)
        self.assertIn("2048 of 2048 outputs equal", far)
        self.assertEqual(*(re.search("output:.*", text)[0] for text in (far, near)))
        quarter = (2048 * 2048 + 2048) * 4 / 4
        told = re.findall(r"read (\d+) bytes of weights", far)
        self.assertEqual(len(told), 4)
        # Rank 0 goes on to load the whole layer, to compare with.
        for fetched in (*map(int, told), *(sum(relay.counts) for relay in relays[1:])):
            self.assertTrue(0.9 * quarter < fetched < 1.1 * quarter, fetched)

    def run_ranks(self, location, relays):
        """Each rank has a relay of its own."""
        example = [Path(os.environ["EXAMPLES_BIN"]) / "mpi_layer", location, "fc"]
        ranks = [[":", "-n", "1", "env", f"AWS_ENDPOINT_URL={relay.url}", *example] for relay in relays]
        command = [os.environ["EXAMPLES_MPIRUN"], "--oversubscribe", *[word for rank in ranks for word in rank][1:]]
        variables = self.environment | LOCAL_ONLY | {"HOME": str(self.folder), "TMPDIR": str(self.folder)}
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=variables)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout


if __name__ == "__main__":
    unittest.main()
