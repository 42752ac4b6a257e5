"""Memory, threads, signals and imports, and tensors without PyTorch."""

import gc
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import maploc
import numpy
import torch
from maploc._load import without_collections
from serving import serving
from support import FIXTURES, Case, assert_same, open_files, writing


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


class Process(Case):
    def test_keeping_one_tensor_keeps_little(self):
        path = self.save({"large": torch.ones(25_000_000), "small": torch.ones(3)})
        for options in [{}, {"policy": {}}, {"framework": "numpy"}]:
            loaded = maploc.load(path, **options)
            small, before = loaded["small"], resident_megabytes()
            del loaded
            self.assertGreater(before - resident_megabytes(), 90)
            self.assertEqual(small.tolist(), [1, 1, 1])

    def test_nothing_is_left_behind(self):
        path = self.save({"a": torch.ones(2)})
        gc.collect()
        before = open_files()
        for framework in ["torch", "numpy", "dlpack"]:
            maploc.load(path, mmap=True, framework=framework)
        maploc.load(path, framework="dlpack", mmap=True)["a"].__dlpack__()
        self.assertFalse(open_files() - before)
        self.assertNotIn(str(path), Path("/proc/self/maps").read_text())

    def test_other_threads_run_during_a_load(self):
        """The pipe is filled only if they do."""
        os.mkfifo(pipe := self.folder / "pipe")
        writer = threading.Thread(target=pipe.write_bytes, args=[writing.saved(torch.ones(100_000))])
        writer.start()
        self.assertEqual(maploc.load(pipe).sum(), 100_000)
        writer.join()

    def test_several_threads_load_at_once(self):
        value = [torch.randn(1000) for _ in range(50)]
        index = maploc.open(self.save(value))
        with ThreadPoolExecutor(4) as pool:
            for ours in pool.map(lambda _: index.load(), range(16)):
                assert_same(ours, value)

    def test_two_loads_leave_the_collector_on(self):
        """Another thread's load turns it on again just after this one has found it off."""
        self.addCleanup(gc.enable)
        other, is_enabled = without_collections(), gc.isenabled
        other.__enter__()
        with mock.patch("gc.isenabled", lambda: (is_enabled(), other.__exit__(None, None, None))[0]):
            with without_collections():
                pass
        self.assertTrue(gc.isenabled())

    def test_a_url(self):
        """The server is a thread of this process, so it too shows that the GIL is free."""
        value = {"weight": torch.randn(300, 300), "epoch": 3}
        with serving(writing.saved(value)) as url:
            assert_same(maploc.load(url), value)

    def test_ctrl_c_stops_a_load(self):
        """The server holds an answer back, while opening or among the weights, until the load has ended."""
        # A job in the background starts with the signal ignored.
        self.addCleanup(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        data = writing.saved(torch.ones(6_000_000))
        for held in [0, len(data) // 2]:
            ended, gave_up = threading.Event(), []

            def interrupt(first, last, held=held, ended=ended, gave_up=gave_up):
                if first <= held <= last and not ended.is_set():
                    os.kill(os.getpid(), signal.SIGINT)
                    gave_up.append(not ended.wait(60))

            with serving(data, interrupt) as url:
                self.assertRaises(KeyboardInterrupt, maploc.load, url)
                self.assertEqual(gave_up, [])
                ended.set()

    def test_ctrl_c_while_one_shard_is_silent(self):
        self.addCleanup(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        shards = {f"{number}.pt": writing.saved({f"w{number}": torch.ones(1)}) for number in range(4)}
        index = json.dumps({"weight_map": {f"w{number}": f"{number}.pt" for number in range(4)}}).encode()
        for silent in shards:  # the calling thread could take any one of them
            ended, gave_up = threading.Event(), []

            def beside(name, silent=silent, ended=ended, gave_up=gave_up):
                if name == silent and not ended.wait(0.1):  # by now the others are open
                    os.kill(os.getpid(), signal.SIGINT)
                    gave_up.append(not ended.wait(20))
                    ended.set()
                return shards.get(name)

            with serving(index, beside=beside) as url:
                self.assertRaises(KeyboardInterrupt, maploc.open, url)
                self.assertEqual(gave_up, [])
                ended.set()

    def test_importing_imports_no_framework(self):
        code = "import sys, maploc; sys.exit(any(name in sys.modules for name in ['torch', 'numpy', 'pickle']))"
        subprocess.run([sys.executable, "-c", code], check=True)


class WithoutPyTorch(Case):
    def test_numpy_arrays(self):
        base = torch.randn(4, 3, dtype=torch.cfloat)
        value = {
            "base": base,
            "view": base.t()[1:],
            "conj": base.conj(),
            "none": torch.ones(0, 2),
            "one": torch.tensor(True),
        }
        value |= {"parameter": torch.nn.Parameter(torch.ones(2)), "wide": torch.ones(3).to(torch.uint16)}
        for policy in [None, {}]:
            ours = maploc.load(self.save(value), framework="numpy", policy=policy)
            for name, tensor in value.items():
                numpy.testing.assert_array_equal(ours[name], tensor.detach().resolve_conj().numpy(), strict=True)
            ours["base"][0, 1] = 5
            self.assertEqual(ours["view"][0, 0], 5)

    def test_dlpack(self):
        value = [
            torch.randn(3, 4).to(dtype).t()[1:] for dtype in [torch.bfloat16, torch.int16, torch.bool, torch.cdouble]
        ]
        ours = maploc.load(self.save(value), framework="dlpack")
        self.assertEqual(numpy.from_dlpack(ours[1]).tolist(), value[1].tolist())
        lent = [torch.from_dlpack(tensor) for tensor in ours]
        del ours
        torch.testing.assert_close(lent, value, rtol=0, atol=0, check_stride=True)
        self.assertIsInstance(maploc.load(self.save(value), framework="numpy")[0], maploc.Tensor)

    def test_every_fixture_loads(self):
        for path in [*FIXTURES.glob("rare/*.pt"), *FIXTURES.glob("old/*.pth")]:
            with self.subTest(path.name):
                maploc.load(path, "cpu", framework="numpy")
                maploc.state_dict(path, "cpu", framework="numpy")
