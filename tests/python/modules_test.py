"""load_into, state_dict, and models of other libraries."""

import argparse
import importlib.util
import io
import os
import unittest
from pathlib import Path
from unittest import mock

import maploc
import torch
from maploc import _core
from support import Case, assert_same
from torch import nn
from torch.ao.quantization import MinMaxObserver


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(5, 4), nn.Linear(4, 5)
        self.head.weight = self.embed.weight
        self.norm = nn.BatchNorm1d(4)
        self.conv = nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
        self.register_buffer("cache", torch.randn(2), persistent=False)
        self.constant = {"plain": torch.ones(1)}

    def forward(self, tokens):
        return self.head(self.norm(self.embed(tokens)))


class Noted(nn.Linear):
    note = None

    def get_extra_state(self):
        return self.note

    def set_extra_state(self, state):
        self.note = state


def noted(note):
    module = Noted(2, 2)
    module.note = note
    return module


class LoadInto(Case):
    def assert_equal_states(self, ours, theirs):
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)

    def test_it_fills_the_modules_own_memory(self):
        saved = Net()
        saved(torch.arange(5))
        for value in [saved.state_dict(), saved]:
            path = self.save(value)
            for given in [path, io.BytesIO(path.read_bytes())]:
                for dtype in [torch.float32, torch.bfloat16]:
                    ours, theirs = Net().to(dtype), Net().to(dtype)
                    addresses = [parameter.data_ptr() for parameter in ours.parameters()]
                    self.assertEqual(maploc.load_into(ours, given), theirs.load_state_dict(saved.state_dict()))
                    self.assert_equal_states(ours, theirs)
                    self.assertEqual([parameter.data_ptr() for parameter in ours.parameters()], addresses)
                    getattr(given, "seek", int)(0)

    def test_there_is_no_second_copy(self):
        saved, ours = nn.Linear(3, 3), nn.Linear(3, 3)
        with mock.patch.object(ours, "load_state_dict"), mock.patch("maploc._core.load", wraps=_core.load) as load:
            maploc.load_into(ours, self.save(saved.state_dict()))
        self.assert_equal_states(ours, saved)
        self.assertEqual([binding[1] for binding in load.call_args.args[3]], [p.data_ptr() for p in ours.parameters()])

    def test_it_reports_as_load_state_dict_does(self):
        state = Net().state_dict()
        state["surplus"], state["epoch"] = state.pop("head.bias"), 3
        for change in [{}, {"norm.weight": torch.ones(9)}]:
            state.update(change)
            path = self.save(state)
            for strict in [True, False]:
                results = []
                for load in [maploc.load_into, lambda net, path, strict: net.load_state_dict(torch.load(path), strict)]:
                    try:
                        results.append(load(Net(), path, strict))
                    except RuntimeError as error:
                        results.append(str(error))
                self.assertEqual(*results)

    def test_versions_and_extra_state(self):
        state = nn.BatchNorm1d(2).state_dict()
        del state["num_batches_tracked"]
        self.assertRaisesRegex(RuntimeError, "Missing", maploc.load_into, nn.BatchNorm1d(2), self.save(state))
        state._metadata[""]["version"] = 1
        maploc.load_into(nn.BatchNorm1d(2), self.save(state))
        saved, ours = Noted(2, 2), Noted(2, 2)
        saved.note = {"steps": 4, "scale": torch.ones(2)}
        maploc.load_into(ours, self.save(saved.state_dict()))
        assert_same(ours.state_dict(), saved.state_dict())

    def test_a_root_gives_what_its_part_would(self):
        def make():
            return nn.Sequential(
                noted({"step": torch.rand(1).item(), "scale": torch.rand(3)}), MinMaxObserver(eps=torch.rand(1).item())
            )

        source, policy_file = make(), self.folder / "policy.json"
        policy_file.write_text('{"version": 1, "root": "state_dict"}')
        wrapped = nn.ModuleDict({"model": source, "loss": nn.Linear(1, 1)}).state_dict()
        for value, policy in [
            ({"epoch": 3, "state_dict": source.state_dict()}, {"root": "state_dict"}),
            ({"epoch": 3, "state_dict": source.state_dict()}, policy_file),
            ({"runs": [None, {"a.b": source.state_dict()}]}, {"root": "runs.1.a.b"}),
            ({"state_dict": wrapped}, {"root": "state_dict.model"}),
        ]:
            maploc.load_into(ours := make(), self.save(value), policy=policy)
            assert_same(ours.state_dict(), source.state_dict())

    def test_other_rules_keep_the_versions(self):
        source, ours = MinMaxObserver(eps=0.25), MinMaxObserver()  # without its version it drops the saved eps
        path = self.save({"state_dict": source.state_dict()})
        maploc.load_into(ours, path, policy={"root": "state_dict", "only": ["*"]})
        self.assertEqual(ours.eps.item(), 0.25)

    def test_a_root_may_hold_several_state_dicts(self):
        source, ours = (nn.ModuleDict({"a": nn.Linear(2, 2), "b": nn.Linear(2, 2)}) for _ in range(2))
        path = self.save({"nets": {name: part.state_dict() for name, part in source.items()}})
        maploc.load_into(ours, path, policy={"root": "nets"})
        assert_same(ours.state_dict(), source.state_dict())

    def test_the_extra_state_of_a_dropped_submodule_is_only_unexpected(self):
        source, ours = nn.Sequential(noted({"a": 1}), noted({"b": 2})), nn.Sequential(noted(None))
        result = maploc.load_into(ours, self.save({"net": source.state_dict()}), False, policy={"root": "net"})
        self.assertEqual((ours[0].note, result.unexpected_keys), ({"a": 1}, ["1.weight", "1.bias", "1._extra_state"]))

    def test_a_policy_may_come_from_a_pipe(self):
        source, ours, (reading, writing) = nn.Linear(2, 2), nn.Linear(2, 2), os.pipe()
        self.addCleanup(os.close, reading)
        with open(writing, "w") as pipe:
            pipe.write('{"root": "net"}')
        maploc.load_into(ours, self.save({"net": source.state_dict()}), policy=f"/dev/fd/{reading}")
        self.assert_equal_states(ours, source)

    def test_hooks_see_the_saved_values_and_may_keep_them(self):
        def hook(module, state, *rest):
            state["0.weight"], state["1.weight"] = state["1.weight"], state["0.weight"].t()
            module.table = state["table"]

        def make(size):
            module = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
            module.register_buffer("table", torch.randn(size))
            module._register_load_state_dict_pre_hook(hook, with_module=True)
            return module

        path, ours, theirs = self.save(make(5000).state_dict()), make(1), make(1)
        theirs.load_state_dict(torch.load(path))
        maploc.load_into(ours, path)
        self.assert_equal_states(ours, theirs)
        self.assertNotIn(str(path), Path("/proc/self/maps").read_text())

    def test_what_the_module_keeps_does_not_lie_in_the_file(self):
        for extra in [{"scale": torch.randn(5000)}, torch.randn(5000), [torch.eye(3).to_sparse_csr().clone()]]:
            source, ours = noted(extra), noted(None)
            maploc.load_into(ours, path := self.save(source.state_dict()))
            self.assertNotIn(str(path), Path("/proc/self/maps").read_text())
            assert_same(ours.note, extra)

    def test_parameters_that_overlap(self):
        def overlapping():
            module, base = nn.Module(), torch.randn(6)
            module.whole, module.part = nn.Parameter(base), nn.Parameter(base[2:4])
            return module

        saved, ours = overlapping(), overlapping()
        maploc.load_into(ours, self.save(saved.state_dict()))
        self.assert_equal_states(ours, saved)


class WholeModules(Case):
    def test_state_dict_without_the_classes(self):
        for saved in [Net(), nn.Sequential(Net(), nn.LSTM(2, 2))]:
            ours, theirs = maploc.state_dict(self.save(saved)), saved.state_dict()
            self.assertEqual(list(ours), list(theirs))
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        ours = maploc.state_dict(self.save({"model": saved, "mean": torch.ones(1)}))
        self.assertEqual(list(ours), [*(f"model.{name}" for name in theirs), "mean"])

    def test_a_checkpoint_in_the_style_of_lightning(self):
        saved, tokens = Net(), torch.arange(5)
        optimizer = torch.optim.SGD(saved.parameters(), 0.1, momentum=0.9)
        saved(tokens).square().sum().backward()
        optimizer.step()
        checkpoint = {"epoch": 1, "pytorch-lightning_version": "2.4.0", "optimizer_states": [optimizer.state_dict()]}
        checkpoint["state_dict"] = saved.state_dict(prefix="model.")
        checkpoint["hyper_parameters"] = argparse.Namespace(width=4)
        checkpoint["callbacks"] = {"ModelCheckpoint{'monitor': 'loss'}": {"best_model_score": torch.tensor(0.5)}}
        path = self.save(checkpoint)

        loaded, first, second = maploc.load(path), nn.ModuleDict({"model": Net()}), Net()
        first.load_state_dict(loaded["state_dict"])
        maploc.load_into(second, path, policy={"root": "state_dict.model"})
        self.assertEqual(loaded["hyper_parameters"].width, 4)
        assert_same(loaded["optimizer_states"][0], optimizer.state_dict())
        for ours in [first.model, second]:
            self.assertTrue(torch.equal(ours.eval()(tokens), saved.eval()(tokens)))

    @unittest.skipUnless(importlib.util.find_spec("transformers"), "needs transformers")
    def test_a_model_of_transformers(self):
        from transformers import LlamaConfig, LlamaForCausalLM

        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
        config, tokens = LlamaConfig(vocab_size=50, **sizes), torch.tensor([[1, 7, 23, 4]])
        saved = LlamaForCausalLM(config).eval()
        saved.save_pretrained(self.folder / "shards", max_shard_size="10KB")
        for path in [self.folder / "shards", self.save(saved.state_dict())]:
            first, second = LlamaForCausalLM(config).eval(), LlamaForCausalLM(config).eval()
            first.load_state_dict(maploc.load(path), assign=True)
            maploc.load_into(second, path)
            for ours in [first, second]:
                self.assertTrue(torch.equal(ours(tokens).logits, saved(tokens).logits))
