"""mpi_layer and mpi_reshard under mpirun."""

import json
import re
import struct
import unittest
from array import array

from running import BUNDLED, EXPECTED, FIXTURES, GPUS, ExampleTest, numbers_after


class Mpi(ExampleTest):
    def shares(self, text):
        """Each rank's rows, bytes of weights and bytes of index."""
        found = re.findall(r"rank (\d): (\d+) rows on \S+, read (\d+) bytes of weights and (\d+)", text)
        return [[int(number) for number in numbers[1:]] for numbers in sorted(found)]

    def test_ranks_compute_what_pytorch_does(self):
        for rows in ([3, 3, 3, 1], [2, 2, 2, 2, 2, 0]):
            text = self.run_ranks(len(rows), "mpi_layer", BUNDLED, "fc").stdout
            self.assertEqual([share[0] for share in self.shares(text)], rows)
            for rank in range(len(rows)):
                self.assertRegex(text, f"rank {rank}: . rows on {f'cuda:{rank % GPUS}' if GPUS else 'cpu'},")
            self.assert_close(numbers_after("output:", text), EXPECTED["fc of cosines"])
            self.assertIn("10 of 10 outputs equal", text)

    def test_each_rank_reads_its_own_share(self):
        rows, columns = 1024, 1024
        data = array("f", (i % 101 / 100 - 0.5 for i in range(rows * columns + rows))).tobytes()
        split = 4 * rows * columns
        header = {
            "big.weight": {"dtype": "F32", "shape": [rows, columns], "data_offsets": [0, split]},
            "big.bias": {"dtype": "F32", "shape": [rows], "data_offsets": [split, len(data)]},
        }
        text = json.dumps(header).encode()
        (self.folder / "big.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)

        text = self.run_ranks(4, "mpi_layer", self.folder / "big.safetensors", "big").stdout
        self.assertIn("1024 of 1024 outputs equal", text)
        self.assertEqual(len(self.shares(text)), 4)
        for _, weights, index in self.shares(text):
            self.assertGreaterEqual(weights, len(data) / 4)
            self.assertLess(weights + index, 1.1 * len(data) / 4)

    def test_rows_from_four_ranks_load_as_columns_on_three(self):
        text = self.run_ranks(3, "mpi_reshard", FIXTURES.parent / "distributed/dcp-linear", "fc").stdout
        for rank in range(3):
            self.assertIn(f"rank {rank}: 20 columns from {20 * rank} on", text)
        self.assertIn("96 of 96 outputs equal", text)

    def test_a_wrong_name_stops_every_rank(self):
        self.assertIn("decoder", self.run_ranks(2, "mpi_layer", BUNDLED, "decoder", status=1).stderr)


if __name__ == "__main__":
    unittest.main()
