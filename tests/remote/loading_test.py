"""Loading from URLs: the results are the local ones, and only what is needed is fetched."""

import threading
import unittest

from server import files_in, torch_zip
from support import COMMIT, KIB, LATER_COMMIT, MADE, RemoteTest, fixtures, index_of, is_weights, safetensors


class Web(RemoteTest):
    def test_every_format(self):
        self.server.files = fixtures("m/")
        names = "dtypes.pt dtypes-legacy.pt dtypes.safetensors scripted.pt pytorch_model.bin.index.json"
        for name in names.split():
            self.assertEqual(self.digests(f"{self.server.url}/m/{name}"), self.digests(MADE / name), name)

    def test_every_command(self):
        self.server.files = fixtures("m/")
        commands = [["inspect"], ["get", ""], ["plan", "--map-location", "cpu"]]
        commands += [["check", "--input", "cpu", "--map-location", "cpu"]]
        for command, *more in commands:
            far, near = (self.text(command, place, *more) for place in ("s3://m/nested.pt", MADE / "nested.pt"))
            self.assertEqual(far.split("Planned")[0], near.split("Planned")[0])
        self.text("verify", "s3://m/devices.pt")
        self.text("diff", "s3://m/devices.pt", f"{self.server.url}/m/devices.pt")
        self.maploc("diff", MADE / "devices.pt", "s3://m/linear.pt", status=1)
        for command in ("remap", "convert"):
            for source, side in (("s3://m/devices.pt", "far"), (MADE / "devices.pt", "near")):
                (self.folder / side).mkdir(exist_ok=True)
                self.text(command, source, self.folder / side / "copy.pt", "--map-location", "cpu")
            self.assertEqual(*((self.folder / side / "copy.pt").read_bytes() for side in ("far", "near")))

    def test_inspecting_a_thousand_tensors_takes_six_requests(self):
        data = torch_zip({f"model.layers.{i}.self_attn.q_proj.weight": (32, 64) for i in range(1000)})
        self.server.files, self.server.revisions = {"b/m.pt": data, f"{COMMIT}/m.pt": data}, {"main": COMMIT}
        for location in ("s3://b/m.pt", "hf://org/name/m.pt"):
            self.server.log, self.server.sent = [], 0
            self.assertEqual(len(self.json("inspect", location)["tensors"]), 1000)
            self.assertLessEqual(len(self.server.log), 6)
            self.assertLess(self.server.sent, 400 * KIB)

    def test_neighbours_are_joined_and_connections_used_again(self):
        data = self.server.files["b/m.pt"] = torch_zip({f"w{i}": (64, 256) for i in range(256)})
        self.set_variables(MAPLOC_REMOTE_RANGE_BYTES=1 << 20, MAPLOC_REMOTE_CONCURRENCY=2)
        self.assertEqual(self.digests("s3://b/m.pt"), self.local_digests(data))
        self.assertLessEqual(len(self.server.log), 14)
        self.assertLessEqual(len({seen.port for seen in self.server.log}), 2)
        self.assertLess(self.server.sent, 1.1 * len(data))

    def test_ranges_span_large_tensors_and_end_on_round_offsets(self):
        data = self.server.files["b/m"] = safetensors(8, 576 * KIB)
        self.set_variables(MAPLOC_REMOTE_RANGE_BYTES=1 << 20)
        self.assertEqual(self.digests("s3://b/m"), self.local_digests(data))
        ends = sorted(seen.span[1] for seen in self.server.log if is_weights(seen))
        self.assertEqual(ends, [1 << 20, 2 << 20, 3 << 20, 4 << 20, len(data)])

    def test_a_part_fetches_its_part(self):
        data = self.server.files["b/m"] = safetensors(8, 1024 * KIB)
        for flags, share in ((["--only", "w3"], 8), (["--slice", "=0", "--rank", "1", "--world", "4"], 4)):
            self.server.sent = 0
            self.assertEqual(self.digests("s3://b/m", *flags), self.local_digests(data, *flags))
            self.assertLess(self.server.sent, 1.1 * len(data) / share + 128 * KIB, flags)

    def meet(self, count, when):
        """Holds these requests until `count` of them are in flight."""
        barrier = threading.Barrier(count, timeout=20)
        self.server.intercept = lambda request: when(request) and barrier.wait() < 0

    def test_ranges_are_in_flight_together(self):
        self.server.files["b/m"] = safetensors(1, 4096 * KIB)
        self.set_variables(MAPLOC_REMOTE_RANGE_BYTES=1 << 20)
        first = iter(range(4))
        self.meet(4, lambda request: is_weights(request) and next(first, None) is not None)
        self.digests("s3://b/m")

    def test_shards_are_opened_together(self):
        files = {f"b/{i}.pt": torch_zip({f"w{i}": (512, 512)}) for i in range(5)}
        self.server.files = files | {"b/m.index.json": index_of({f"w{i}": f"{i}.pt" for i in range(5)})}
        self.meet(5, lambda request: request.name.endswith(".pt"))
        self.assertEqual(len(self.json("inspect", "s3://b/m.index.json")["tensors"]), 5)
        self.assertEqual(len(self.server.log), 1 + 5 * 3)

    def test_missing_shards_are_counted(self):
        self.server.files = {"b/m.index.json": index_of({"w0": "a", "x": "b", "y": "c"}), "b/a": safetensors(1, 64)}
        self.refusal("s3://b/m.index.json", "2 of 3 shards are missing: b, c")

    def test_a_folder_cannot_be_listed(self):
        self.refusal(f"{self.server.url}/m/", "cannot be listed", "give the path")

    def test_an_empty_file(self):
        self.server.files["b/m"] = b""
        self.refusal("s3://b/m", "empty")

    def test_the_query_goes_to_the_shards_and_their_names_are_encoded(self):
        self.server.files = {"a b/i.json": index_of({"w0": "%2e%2e/x?#y"}), "a b/%2e%2e/x?#y": safetensors(1, 64)}
        self.digests(f"{self.server.url}/a%20b/i.json?sig=1#part")
        paths = {seen.path for seen in self.server.log}
        self.assertEqual(paths, {"/a%20b/i.json?sig=1", "/a%20b/%252e%252e/x%3F%23y?sig=1"})


class Folders(RemoteTest):
    def test_s3_lists_in_pages(self):
        data = safetensors(2, 64)
        self.server.files = {f"b/a&b/{name}": b"" for name in ("a", "b", "c/d.pt", "e")}
        self.server.files["b/a&b/m<1>.safetensors"], self.server.page = data, 2
        for location in ("s3://b/a&b", "s3://b/a&b/"):
            self.assertEqual(self.digests(location), self.local_digests(data))
        self.refusal("s3://b/a", "404", "NoSuchKey")
        self.refusal("s3://b/a/", "no such folder")

    def test_s3_may_begin_a_listing_with_an_empty_page(self):
        data = self.server.files["b/f/model.safetensors"] = safetensors(2, 64)
        empty = "<ListBucketResult><NextContinuationToken>=/0</NextContinuationToken></ListBucketResult>"
        self.server.intercept = lambda request: (
            "list-type" in request.query and "continuation-token" not in request.query and request.reply(200, empty)
        )
        for location in ("s3://b/f/", "s3://b/f"):
            self.assertEqual(self.digests(location), self.local_digests(data))

    def test_distributed_checkpoints(self):
        for name in ("dcp-fsdp2", "dcp-safetensors", "dcp-metadata-per-rank", "ranks-dtensor"):
            folder = MADE.parent / "distributed" / name
            self.server.files = files_in(folder, "b/m/") | files_in(folder, f"{COMMIT}/")
            for location in ("s3://b/m", f"hf://org/name@{COMMIT}"):
                self.assertEqual(self.digests(location), self.digests(folder), name)

    def test_a_distributed_checkpoint_on_a_web_server(self):
        folder = MADE.parent / "distributed/dcp-fsdp2"
        self.server.files = files_in(folder, "m/")
        self.assertEqual(self.digests(f"{self.server.url}/m/.metadata"), self.digests(folder))

    def test_the_hub_in_all_spellings(self):
        data = safetensors(2, 64)
        self.server.files = {f"{COMMIT}/model.safetensors": data, f"{COMMIT}/é 😀/other.safetensors": data}
        self.server.revisions = dict.fromkeys(["main", "v1", "refs/pr/3", "a/b"], COMMIT)
        expected = self.local_digests(data)
        for end in ("", "/", "@v1", "/é 😀", "@refs/pr/3/é 😀/", "@a%2Fb/model.safetensors", f"@{COMMIT}"):
            self.assertEqual(self.digests(f"hf://org/name{end}"), expected, end)
        for location in ("hf://models/org/name", "hf://models/org/name@v1/model.safetensors"):
            self.assertEqual(self.digests(location), expected, location)
        self.refusal("hf://models/", "names no repository", status=2)
        self.refusal("hf://org/name@v2", "404: Invalid rev id: v2")
        self.refusal("hf://org/name/x.pt", "404: Entry not found")
        self.refusal("hf://", "names no repository", status=2)

    def test_all_files_of_the_hub_are_of_one_commit(self):
        for commit, seed in ((COMMIT, 1), (LATER_COMMIT, 2)):
            self.server.files[f"{commit}/model.safetensors.index.json"] = index_of({"w0": "a.safetensors"})
            self.server.files[f"{commit}/a.safetensors"] = safetensors(1, 64, seed)

        def push_after_the_first(request):
            self.server.revisions["main"] = COMMIT if len(self.server.log) == 1 else LATER_COMMIT

        self.server.intercept = push_after_the_first
        expected = self.local_digests(safetensors(1, 64, 1))
        for location in ("hf://org/name", "hf://org/name/model.safetensors.index.json"):
            self.server.log = []
            self.assertEqual(self.digests(location), expected)

    def test_a_retry_of_the_first_request_stays_with_its_commit(self):
        for commit, name in ((COMMIT, "w0"), (LATER_COMMIT, "later0")):
            self.server.files[f"{commit}/i.json"] = index_of({name: "a"})
            self.server.files[f"{commit}/a"] = safetensors(1, 64, prefix=name[:-1])

        def push_and_fail_behind_the_redirect(request):
            self.server.revisions["main"] = COMMIT if len(self.server.log) == 1 else LATER_COMMIT
            return len(self.server.log) == 2 and request.reply(503)

        self.server.intercept = push_and_fail_behind_the_redirect
        self.assertEqual(self.digests("hf://org/name/i.json"), self.local_digests(safetensors(1, 64)))

    def test_a_hub_that_names_no_commit(self):
        self.server.intercept = lambda request: request.reply(200, safetensors(1, 64))
        self.refusal("hf://org/name/m", "X-Repo-Commit", "HF_ENDPOINT")


if __name__ == "__main__":
    unittest.main()
