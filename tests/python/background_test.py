"""maploc.start, against torch.load."""

import errno
import gc
import io
import itertools
import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import maploc
import numpy
import torch
from maploc import _core, _loading, _torch
from maploc._source import Source
from serving import serving
from support import FIXTURES, Case, assert_same, open_files, raised_by, writing
from torch import nn

PATIENCE = 60  # seconds, which only a failing test uses up


def layers(count=3):
    """Each is larger than what a thread reads at a time."""
    return {f"layers.{number}.weight": torch.rand(1_100_000) for number in range(count)}


def middle_of(tensor, data):
    return data.index(tensor[len(tensor) // 2 :][:16].numpy().tobytes())


class Watched(io.BytesIO):
    """Python reads it, on the load's thread. It calls `on_read` before it gives the byte at `position`."""

    def __init__(self, data, position, on_read):
        super().__init__(data)
        self.position, self.on_read = position, on_read

    def readinto(self, buffer):
        if self.tell() <= self.position < self.tell() + len(buffer):
            self.on_read()
        return super().readinto(buffer)


class Gate:
    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self):
        self.reached.set()
        assert self.opened.wait(PATIENCE)


def after(first, then):
    return lambda *arguments: (first(), then(*arguments))


class Values(Case):
    def test_it_gives_what_pytorch_does(self):
        base = torch.randn(6, 4)
        scales, zeros = torch.rand(6) + 0.1, torch.arange(6)
        value = {"a.base": base, "b.view": base.t()[1:], "c": torch.ones(0, 2), "d": torch.ones(2, device="meta")}
        value |= {"q": torch.quantize_per_channel(base, scales, zeros, 0, torch.qint8), "nul\0name": torch.ones(3)}
        path = self.save(value)
        theirs, data = torch.load(path), path.read_bytes()
        for f, options in [(path, {}), (path, {"mmap": True}), (io.BytesIO(data), {}), (Watched(data, 0, int), {})]:
            with maploc.start(f, **options) as loading:
                self.assertEqual(list(loading), list(theirs))
                ours = {name: loading[name] for name in reversed(theirs)}  # ties hold across the waits
                self.assertIs(loading.wait("a")["a.base"], ours["a.base"])
                assert_same(dict(loading.finish()), theirs)
            assert_same({name: ours[name] for name in theirs}, theirs)

    def test_a_module_is_filled_layer_by_layer(self):
        saved = nn.Sequential(*(nn.Linear(3, 3) for _ in range(11)))
        saved.register_buffer("scratch", torch.ones(1), persistent=False)
        for value in [saved.state_dict(), saved]:
            ours = nn.Sequential(*(nn.Linear(3, 3, device="meta") for _ in range(11)))
            expected = actual = torch.randn(3)
            with maploc.start(self.save(value), "cpu") as loading:
                self.assertEqual(sorted(loading), sorted(saved.state_dict()))
                for number in range(11):
                    part = loading.wait(str(number))
                    self.assertEqual(list(part), [f"{number}.weight", f"{number}.bias"])
                    ours.load_state_dict(part, strict=False, assign=True)
                    expected, actual = saved[number](expected), ours[number](actual)
            self.assertTrue(torch.equal(actual, expected))

    def test_a_component_is_what_a_policy_would_take(self):
        names = ["a", "a.b", "a.b.c", "ab.c", "a[0].b", "a?.b", "x.a.", "x.a\nb", "y.b"]
        path = self.save({name: torch.ones(1) for name in names})
        with maploc.start(path) as loading:
            for pattern in ["", "*", "a", "a.", "a*", "a.b", "*.b", "*b.", "a[0]", "a?", "x.a.", "x*b", "*.*.*"]:
                self.assertEqual(list(loading.wait(pattern)), list(maploc.load(path, policy={"only": [pattern]})))
            self.assertRaisesRegex(maploc.Error, "absent", loading.wait, "absent")
            self.assertRaises(KeyError, lambda: loading["ab"])
        self.assertRaisesRegex(ValueError, "closed", loading.wait)

    def test_a_component_may_name_a_class(self):
        net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.LayerNorm(2), torch.nn.Linear(2, 1, bias=False))
        with maploc.start(self.save(net)) as loading:
            self.assertEqual(list(loading.wait("class:Linear")), ["0.weight", "0.bias", "2.weight"])

    def test_the_arguments_of_a_load(self):
        base = torch.randn(4, 3)
        path = self.save({"state": {"base": base, "row": base[1]}})
        with maploc.open(path) as index:
            loading = index.start(policy={"root": "state", "cast": [{"pattern": "row", "dtype": torch.bfloat16}]})
        self.assertTrue(torch.equal(loading["row"], base[1].bfloat16()))

        move = mock.Mock(side_effect=lambda storage, tag: storage.clone())
        loading = maploc.start(path, move)
        assert_same({name: loading[f"state.{name}"] for name in ["base", "row"]}, torch.load(path)["state"])
        self.assertEqual(move.call_count, 1)

        loading = maploc.start(path, framework="numpy")
        numpy.testing.assert_array_equal(loading["state.row"], base[1].numpy(), strict=True)
        self.assertTrue(numpy.shares_memory(loading["state.row"], loading["state.base"]))

        self.assertEqual(maploc.start(self.save({"epoch": 3})).finish(), {})
        self.assertRaises(maploc.Error, maploc.start, FIXTURES / "made/devices.pt", "cuda:99")
        with self.assertWarns(maploc.LoadWarning) as caught:
            maploc.start(path, {"CPU": "meta"}).finish()
        self.assertEqual([warning.filename for warning in caught.warnings], [__file__])

    def test_memory_from_pytorchs_allocator(self):
        value = layers() | {"tied": torch.ones(5)}
        path, names = self.save(value | {"view": value["tied"][1:]}), ["view", "layers.1.weight", "tied"]
        with mock.patch.object(_torch.Torch, "choose_allocator", lambda self, devices: self.allocator):
            with maploc.start(path) as loading:
                ours = [loading[name] for name in names]
        self.assertTrue(ours[1].untyped_storage().resizable())
        assert_same(ours, list(map(torch.load(path).get, names)))

    def test_threads_get_one_tensor_for_a_name(self):
        value = layers()
        with maploc.start(self.save(value)) as loading, ThreadPoolExecutor(4) as pool:
            assert_same(list(pool.map(loading.get, [*value] * 4)), [*value.values()] * 4)


class Endings(Case):
    def setUp(self):
        super().setUp()
        self.value = layers()
        self.data = writing.saved(self.value)
        self.last = middle_of(self.value["layers.2.weight"], self.data)

    def assert_first_layer(self, loading):
        assert_same(loading["layers.0.weight"], self.value["layers.0.weight"])

    def assert_interrupted(self, blocks):
        """With Ctrl-C's handler on a timer, whose signal cannot come before the exception is expected."""
        self.addCleanup(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, signal.default_int_handler))
        self.addCleanup(signal.setitimer, signal.ITIMER_REAL, 0)
        with self.assertRaises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            blocks()

    def test_a_layer_is_there_before_the_last(self):
        gate = Gate()
        with maploc.start(Watched(self.data, self.last, gate)) as loading:
            self.assert_first_layer(loading)
            self.assertTrue("layers.2.weight" in loading and loading.prefetch("layers.0"))
            self.assertFalse(loading.prefetch("layers.2"))
            self.assertRaises(TimeoutError, loading.wait, "layers.2", timeout=0.06)
            gate.opened.set()
            assert_same(dict(loading.finish()), self.value)

    def test_damage_spares_what_had_arrived(self):
        value = {"weight": self.value["layers.0.weight"], "weight.scale": self.value["layers.2.weight"]}
        data = bytearray(writing.saved(value))
        data[middle_of(value["weight.scale"], data)] ^= 1
        with maploc.start(Watched(data, 0, int)) as loading:
            for fails in [loading.finish, lambda: loading["weight.scale"], lambda: loading.wait("weight")]:
                with self.assertRaises(maploc.Error) as caught:
                    fails()
                self.assertEqual(caught.exception.code, "checksum")
            weight = loading["weight"]
        assert_same(weight, value["weight"])

    def test_what_a_file_object_raises_comes_from_each_wait(self):
        for failure in [ZeroDivisionError(), OSError(errno.ENOSPC, "mine")]:
            with maploc.start(Watched(self.data, self.last, mock.Mock(side_effect=failure))) as loading:
                for fails in [loading.wait, loading.wait, loading.finish]:
                    with self.assertRaises(type(failure)) as caught:
                        fails()
                    self.assertIs(caught.exception, failure)
                self.assert_first_layer(loading)

    def test_a_failure_that_comes_before_start_returns_is_kept_for_the_waits(self):
        failure, file = ZeroDivisionError(), Watched(self.data, self.last, int)
        with maploc.open(file) as index:
            file.on_read = mock.Mock(side_effect=failure)
            with mock.patch.object(_loading._Keeper, "run", after(gate := Gate(), _loading._Keeper.run)):
                loading = index.start()
                self.assertTrue(gate.reached.wait(PATIENCE))
            self.assertRaises(OSError, _core.wait, loading._held.started, "", False, PATIENCE * 1000)
            first = index.start(policy={"only": ["layers.0"]})  # its calls find the failure already there
            self.assertEqual(list(first.finish()), ["layers.0.weight"])
            gate.opened.set()
            with self.assertRaises(ZeroDivisionError):
                loading.finish()

    def test_loads_of_one_index_keep_their_own_failures(self):
        """Each read has failed before any started load is asked for its failure."""
        failures, file = [KeyError(), ZeroDivisionError(), KeyboardInterrupt()], Watched(self.data, self.last, int)
        gate, loadings = Gate(), []
        self.addCleanup(gate.opened.set)
        with maploc.open(file) as index:
            file.on_read = mock.Mock(side_effect=failures)
            for _ in range(2):
                gate.reached.clear()
                with mock.patch.object(_loading._Keeper, "run", after(gate, _loading._Keeper.run)):
                    loadings.append(index.start())
                    self.assertTrue(gate.reached.wait(PATIENCE))
                self.assertRaises(OSError, _core.wait, loadings[-1]._held.started, "", False, PATIENCE * 1000)
            self.assertIs(raised_by(index.load), failures[2])
        gate.opened.set()
        self.assertEqual([raised_by(loading.finish) for loading in loadings], failures[:2])

    def test_a_load_does_not_move_the_file_under_another(self):
        """A load leaves the file behind the checkpoint, here just when a started one is about to read."""
        file, gate, loadings = Watched(writing.legacy(self.value), self.last, int), Gate(), []
        with maploc.open(file) as index:

            def start_reading():
                file.on_read = gate
                loadings.append(index.start())
                self.assertTrue(gate.reached.wait(PATIENCE))
                threading.Timer(0.05, gate.opened.set).start()

            with mock.patch.object(Source, "move_past", after(start_reading, Source.move_past)):
                index.load()
        assert_same(dict(loadings[0].finish()), self.value)

    def test_a_load_that_ended_early_is_freed_without_the_collector(self):
        self.addCleanup(gc.enable)
        gc.disable()
        for waited, closed in itertools.product([True, False], repeat=2):
            file = Watched(self.data, middle_of(self.value["layers.0.weight"], self.data), gate := Gate())
            loading = maploc.start(file)
            self.assertTrue(gate.reached.wait(PATIENCE))
            _core.stop_soon(loading._held.started)
            gate.opened.set()
            loading.cancel()
            if waited:
                self.assertEqual(raised_by(loading._held.keeper.finish).code, "cancelled")
            if closed:
                loading.close()
            file = weakref.ref(file)
            del loading
            self.assertIsNone(file(), (waited, closed))

    def test_a_load_whose_file_object_failed_is_freed(self):
        """Its waits raise one exception, whose traceback holds the load. So it takes close(), or the collector."""
        self.addCleanup(gc.enable)
        gc.disable()
        for closed in [True, False]:
            file = Watched(self.data, self.last, lambda: 1 / 0)
            loading = maploc.start(file)
            self.assertIsInstance(raised_by(loading.finish), ZeroDivisionError)
            if closed:
                loading.close()
            file = weakref.ref(file)
            del loading
            if not closed:
                gc.collect()
            self.assertIsNone(file(), closed)

    def test_cancel_still_waits_for_a_read_after_ctrl_c(self):
        gate = Gate()
        self.addCleanup(gate.opened.set)
        loading = maploc.start(Watched(self.data, self.last, gate))
        self.assertTrue(gate.reached.wait(PATIENCE))
        self.assert_interrupted(loading.cancel)
        threading.Timer(0.05, gate.opened.set).start()
        loading.close()
        self.assertTrue(gate.opened.is_set())

    def test_ctrl_c_and_cancel_while_a_server_is_silent(self):
        gate = Gate()
        with (
            mock.patch.dict(os.environ, MAPLOC_REMOTE_RANGE_BYTES="1048576"),
            serving(self.data, lambda first, last: first <= self.last <= last and gate()) as url,
            maploc.start(url) as loading,
        ):
            self.assert_first_layer(loading)
            for waits in [loading.finish, lambda: loading["layers.2.weight"]]:
                self.assert_interrupted(waits)
            loading.cancel()
            gate.opened.set()
            self.assertRaisesRegex(maploc.Error, "cancelled", loading.finish)
            self.assert_first_layer(loading)

    def test_closing_leaves_nothing_behind(self):
        path = self.save(self.value)
        gc.collect()
        before = open_files()
        file = Watched(self.data, 0, int)
        for f, options in [(path, {"mmap": True}), (path, {}), (file, {})]:
            with maploc.start(f, **options) as loading:
                self.assert_first_layer(loading)
        file = weakref.ref(file)
        del f
        maploc.start(path)
        self.assertIsNone(file())
        self.assertFalse(open_files() - before)
        self.assertNotIn(str(path), Path("/proc/self/maps").read_text())

    def run_script(self, script):
        """In a process of its own, which a deadlock would keep from ending. `on_read` runs on the load's thread."""
        prelude = """if True:
            import atexit, io, sys, threading, time
            at_last = int
            atexit.register(lambda: at_last())
            import maploc
            reached = threading.Event()
            class File(io.BytesIO):
                def readinto(self, buffer):
                    if threading.current_thread() is not threading.main_thread():
                        reached.set()
                        on_read()
                    return super().readinto(buffer)
            def start():
                return maploc.start(File(sys.stdin.buffer.read()), framework="dlpack")
        """
        command = [sys.executable, "-c", prelude + script]
        result = subprocess.run(command, input=self.data, capture_output=True, timeout=PATIENCE)
        self.assertEqual((result.returncode, result.stderr), (0, b""))

    def test_the_last_reference_ends_on_the_loads_own_thread(self):
        self.run_script("""
            held, dropped = [], threading.Event()
            def on_read():
                while not held and not dropped.is_set():
                    time.sleep(0.001)
                held.clear()
                dropped.set()
            held.append(start())
            dropped.wait()
        """)

    def test_the_collector_leaves_a_with_block_on_the_loads_own_thread(self):
        self.run_script("""
            import gc
            gc.disable()
            dropped, collected = threading.Event(), threading.Event()
            def on_read():
                dropped.wait()
                gc.collect()
                collected.set()
            def parts():
                with start():
                    yield
            cycle = [parts()]
            cycle.append(cycle)
            next(cycle[0])
            del cycle
            dropped.set()
            collected.wait()
        """)

    def test_the_last_reference_ends_under_a_lock_that_the_file_needs(self):
        self.run_script("""
            lock = threading.Lock()
            def on_read():
                with lock:
                    pass
            with lock:
                loading = start()
                reached.wait()
                del loading
        """)

    def test_the_interpreter_ends_during_a_load(self):
        """The load is cancelled, and has ended before the exit handlers that were there before maploc's."""
        self.run_script("""
            asked, stop_soon = threading.Event(), maploc._core.stop_soon
            maploc._core.stop_soon = lambda started: (stop_soon(started), asked.set())
            def on_read():
                asked.wait()
                time.sleep(0.02)
            def at_last():
                try:
                    loading.wait("layers.2", timeout=0)
                except maploc.Error as error:
                    assert error.code == "cancelled"
                else:
                    sys.stderr.write("all was read")
            loading = start()
            reached.wait()
        """)

    def test_the_interpreter_ends_while_a_daemon_thread_loads(self):
        """The load goes on for a while after Python has ended, since an exit handler of C's sleeps."""
        gate = Gate()
        self.addCleanup(gate.opened.set)
        with serving(self.data, lambda first, last: first <= self.last <= last and gate()) as url:
            self.run_script(f"""
            import ctypes
            libc = ctypes.CDLL(None)
            libc.__cxa_atexit(libc.usleep, ctypes.c_void_p(200_000), None)
            threading.Thread(target=lambda: maploc.load({url!r}, framework="dlpack"), daemon=True).start()
            time.sleep(0.2)
            """)

    def test_a_child_of_fork_has_what_was_handed_out(self):
        self.run_script("""
            import os, warnings
            warnings.simplefilter("ignore")  # of a fork with threads
            forked = threading.Event()
            def on_read():
                if file.tell() > 9_000_000:
                    forked.wait()
            loading = maploc.start(file := File(sys.stdin.buffer.read()), framework="dlpack")
            first = loading["layers.0.weight"]
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0
                forked.set()
                assert len(loading.finish()) == 3
            else:
                assert loading["layers.0.weight"] is first
                try:
                    loading.finish()
                except maploc.Error as error:
                    assert error.code == "cancelled"
                else:
                    sys.exit("all was read")
        """)

    def test_the_interpreter_ends_while_a_server_is_silent(self):
        gate = Gate()
        self.addCleanup(gate.opened.set)
        with serving(self.data, lambda first, last: first <= self.last <= last and gate()) as url:
            self.run_script(f"""
            def at_last():
                try:
                    loading.wait("layers.2", timeout=0)
                except maploc.Error as error:
                    assert error.code == "cancelled"
            loading = maploc.start({url!r}, framework="dlpack")
            """)
