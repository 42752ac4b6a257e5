"""The Llama example on a tiny random model, against what transformers made of it."""

import json
import os
import sys
import unittest

from running import EXAMPLES, HERE, ExampleTest
from tiny_llama import ANSWERS, NEW_TOKENS, PROMPT, SHAPES, read_output, write_model

sys.path.append(str(HERE.parent / "remote"))
from server import Server, files_in

POLICY = EXAMPLES / "llama/policy.json"


class TinyLlama(ExampleTest):
    def setUp(self):
        super().setUp()
        write_model(self.folder)
        self.arguments = [self.folder, POLICY, *map(str, [NEW_TOKENS, *PROMPT]), "--logits"]

    def check(self, result):
        tokens, logits = read_output(result.stdout)
        expected = json.loads(ANSWERS.read_text())
        self.assertEqual(tokens, expected["tokens"])
        self.assert_close(logits, expected["logits"])

    def assert_refused(self, word, *more):
        self.assertIn(word, self.run_example("llama", *self.arguments[:-1], *more, status=1).stderr)

    def test_one_process(self):
        self.check(self.run_example("llama", *self.arguments))

    def test_a_plain_load(self):
        self.check(self.run_example("llama", *self.arguments, "--load-first"))

    def test_the_same_tokens_without_logits(self):
        tokens, _ = read_output(self.run_example("llama", *self.arguments[:-1]).stdout)
        self.assertEqual(tokens, json.loads(ANSWERS.read_text())["tokens"])

    @unittest.skipUnless("EXAMPLES_REMOTE" in os.environ, "no libcurl")
    def test_a_url(self):
        with Server(files_in(self.folder, "llama/")) as server:
            url = f"{server.url}/llama/model.safetensors"
            self.check(self.run_command(self.program("llama"), url, *self.arguments[1:], no_proxy="*"))

    def test_ranks_with_a_key_head_each_and_with_one_between_two(self):
        for ranks in (3, 6):
            self.check(self.run_ranks(ranks, "mpi_llama", *self.arguments))

    def test_ranks_that_would_part_a_group_of_heads(self):
        self.assertIn("2 ranks", self.run_ranks(2, "mpi_llama", *self.arguments, status=1).stderr)

    def test_what_it_cannot_run_is_refused(self):
        self.assert_refused("0 to 11", "12")
        write_model(self.folder, vocab_size=13)
        self.assert_refused("embed_tokens")
        write_model(self.folder, rope_scaling={"rope_type": "llama3"})
        self.assert_refused("rope_scaling")
        write_model(self.folder, SHAPES | {"model.layers.0.mlp.down_proj.bias": [12]})
        self.assert_refused("biases")
        (self.folder / "config.json").unlink()
        self.assert_refused("config.json")


if __name__ == "__main__":
    unittest.main()
