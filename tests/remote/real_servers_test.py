"""Against nginx with TLS, and against MinIO, which checks signatures."""

import shutil
import tempfile
import unittest
from pathlib import Path

import servers
from support import MADE, RemoteTest, safetensors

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


if __name__ == "__main__":
    unittest.main()
