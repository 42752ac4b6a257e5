"""What the suites of this folder share. MAPLOC names the program."""

import json
import random
import sys
from pathlib import Path

from server import Server, clean_environment, files_in

sys.path.insert(0, str(Path(__file__).parents[1] / "cli"))
from program import MADE, ProgramTest, by_name

KIB = 1024
COMMIT, LATER_COMMIT = "a" * 40, "b" * 40


def safetensors(count, nbytes, seed=0, prefix="w"):
    """Tensors of 64 rows of random bytes."""
    header = {
        f"{prefix}{i}": {"dtype": "U8", "shape": [64, nbytes // 64], "data_offsets": [i * nbytes, (i + 1) * nbytes]}
        for i in range(count)
    }
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + random.Random(seed).randbytes(count * nbytes)


def index_of(weight_map):
    return json.dumps({"weight_map": weight_map}).encode()


def fixtures(prefix):
    return files_in(MADE, prefix)


def times(count, action, when=lambda request: True):
    """An intercept that answers the first requests for which `when` holds."""
    left = iter(range(count))
    return lambda request: when(request) and next(left, None) is not None and action(request)


def is_weights(request):
    """Past what opening reads."""
    return bool(request.span) and request.span[1] > 128 * KIB


class RemoteTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.server = self.start_server()
        self.environment = clean_environment(self.server.url)

    def start_server(self, **options):
        return self.enterContext(Server(**options))

    def set_variables(self, **variables):
        self.environment |= {name: str(value) for name, value in variables.items()}

    def maploc(self, *arguments, **options):
        return super().maploc(*arguments, env=self.environment, **options)

    def digests(self, location, *flags):
        found = by_name(self.json("load", location, "--map-location", "cpu", "--digest", *flags), "crc32")
        self.assertTrue(any(found.values()))
        return found

    def local_digests(self, data, *flags):
        path = self.folder / "local"
        path.write_bytes(data)
        return self.digests(path, *flags)

    def refusal(self, location, *words, status=1):
        out, err = self.maploc("load", location, "--map-location", "cpu", status=status)
        self.assertEqual(out, "")
        for word in words:
            self.assertIn(word, err)
        return err
