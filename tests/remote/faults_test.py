"""Servers that fail, stall, lie or change their files."""

import email.utils
import time
import unittest

from server import NOWHERE
from support import COMMIT, KIB, RemoteTest, is_weights, safetensors, times

DATA, OTHER = safetensors(1, 512 * KIB), safetensors(1, 512 * KIB, seed=1)
PLACE = "s3://b/m"


class FaultTest(RemoteTest):
    def setUp(self):
        super().setUp()
        self.server.files["b/m"] = DATA

    def assert_survives(self, intercept, location=PLACE):
        self.server.intercept, self.server.log = intercept, []
        self.assertEqual(self.digests(location), self.local_digests(DATA))

    def weights_asked(self):
        return [seen.span for seen in self.server.log if is_weights(seen)]


class Retries(FaultTest):
    def test_passing_statuses_while_opening_and_loading(self):
        for status, when in ((429, is_weights), (500, is_weights), (503, bool)):
            self.assert_survives(times(1, lambda request, status=status: request.reply(status), when))
            self.assertEqual(len(self.server.log), 3)

    def test_a_reset_before_the_reply(self):
        self.assert_survives(times(1, lambda request: request.reset()))

    def test_a_range_is_resumed_where_it_broke(self):
        def hang_up(request):
            request.close_connection = True
            return request.send_file(cut=100_000)

        self.set_variables(MAPLOC_REMOTE_ATTEMPTS=1)
        self.assert_survives(times(2, hang_up, is_weights))
        self.assertEqual([start - 128 * KIB for start, _ in self.weights_asked()], [0, 100_000, 200_000])

    def test_a_reset_inside_a_range(self):
        self.assert_survives(times(1, lambda request: request.send_file(cut=9999) and request.reset(), is_weights))

    def test_a_stall_inside_a_range(self):
        """Each request from the range's start stalls, since a reply that comes late is asked for again."""
        self.set_variables(MAPLOC_REMOTE_STALL_MS=200)
        self.assert_survives(
            lambda request: request.span[0] == 128 * KIB and request.send_file(cut=5000) and request.stall()
        )
        self.assertIn(128 * KIB + 5000, [start for start, _ in self.weights_asked()])

    def test_a_shorter_range_is_completed(self):
        self.assert_survives(
            lambda request: request.send_file(span=(request.span[0], min(request.span[1], request.span[0] + 100_000)))
        )

    def test_the_pause_that_is_asked_for(self):
        moments = []

        def ask_for_a_pause(request):
            moments.append(time.monotonic())
            return len(moments) == 1 and request.reply(429, headers={"Retry-After": 1})

        self.assert_survives(ask_for_a_pause)
        self.assertGreaterEqual(moments[1] - moments[0], 1)

    def test_a_pause_that_is_too_long_is_not_made(self):
        date = email.utils.formatdate(time.time() + 7299, usegmt=True)
        limits = ['"api";r=0;t=7200', "limit=5000, remaining=0, reset=7200"]
        for headers in ({"Retry-After": 7200}, {"Retry-After": date}, *({"RateLimit": each} for each in limits)):
            self.server.intercept = lambda request, headers=headers: request.reply(429, "Slow down", headers)
            self.refusal(PLACE, "429: Slow down, and asks to wait 72")

    def test_attempts_end_and_their_pauses_grow(self):
        moments = []
        self.server.intercept = lambda request: moments.append(time.monotonic()) or request.reply(503, "Busy\x1b[2J")
        self.set_variables(MAPLOC_REMOTE_ATTEMPTS=3)
        self.assertNotIn("\x1b", self.refusal(PLACE, "503: Busy", "(3 attempts)", "try again later"))
        self.assertEqual(len(moments), 3)
        self.assertGreaterEqual(moments[2] - moments[1], 0.1)

    def test_silence_and_a_trickle_end(self):
        def trickle(request):
            request.send_file(cut=0)
            while True:
                request.wfile.write(b"x")
                time.sleep(0.01)

        self.set_variables(MAPLOC_REMOTE_ATTEMPTS=1, MAPLOC_REMOTE_STALL_MS=100)
        for self.server.intercept in (lambda request: request.stall(), trickle):
            self.refusal(PLACE, "stalled for 100 ms")

    def test_a_refusal_is_final(self):
        self.server.intercept = lambda request: request.reply(403, "<Code>Denied</Code><Message>A &amp; B</Message>")
        self.refusal(PLACE, "403: Denied: A & B", "AWS_ACCESS_KEY_ID")
        self.assertEqual(len(self.server.log), 1)

    def test_one_failure_ends_the_requests_that_stall(self):
        self.server.files["b/m"] = safetensors(1, 3072 * KIB)
        self.set_variables(MAPLOC_REMOTE_RANGE_BYTES=1 << 20, MAPLOC_REMOTE_STALL_MS=1_000_000)
        self.server.intercept = lambda request: (
            is_weights(request)
            and (request.reply(403) if request.span[0] < 2000 * KIB < request.span[1] else request.stall())
        )
        self.refusal(PLACE, "403")

    def test_nobody_listens(self):
        self.refusal(f"{NOWHERE}/m", "(3 attempts)", "check the address")

    def test_an_expired_address_is_resolved_again(self):
        hub, cdn = self.server, self.start_server(files={f"{COMMIT}/m": DATA})
        hub.files, hub.revisions, hub.cdn = cdn.files, {"main": COMMIT}, cdn

        def expire(request):
            if is_weights(request):
                hub.signature = "second"
            return request.query["Signature"] != hub.signature and request.reply(403, "Request has expired")

        cdn.intercept = expire
        self.assert_survives(lambda request: False, "hf://org/name/m")
        self.assertEqual([seen.name for seen in hub.log], ["org/name/resolve/main/m", f"org/name/resolve/{COMMIT}/m"])
        cdn.intercept = lambda request: is_weights(request) and request.reply(403, "Request has expired")
        self.refusal("hf://org/name/m", "Request has expired")

    def test_a_hub_that_signs_only_the_range_that_it_is_asked_for(self):
        data = safetensors(1, 4096 * KIB)
        hub, cdn = self.server, self.start_server(files={f"{COMMIT}/m": data})
        hub.files, hub.revisions, hub.cdn = cdn.files, {"main": COMMIT}, cdn

        def sign(request):
            hub.signature = request.headers.get("Range", "any")

        hub.intercept = sign
        cdn.intercept = lambda request: (
            request.query["Signature"] not in ("any", request.headers["Range"])
            and request.reply(403, "Auth failed: invalid range")
        )
        self.set_variables(MAPLOC_REMOTE_RANGE_BYTES=1 << 20, MAPLOC_REMOTE_CONCURRENCY=1)
        for location in ("hf://org/name/m", f"{hub.url}/org/name/resolve/main/m"):
            hub.log, cdn.log = [], []
            self.assertEqual(self.digests(location), self.local_digests(data))
            self.assertEqual([seen.span for seen in hub.log], [(0, 128 * KIB), None])
            self.assertTrue(all(seen.span for seen in cdn.log))

    def test_a_renewed_address_on_another_host_is_pinned_too(self):
        first, second = self.start_server(files={"m": DATA}), self.start_server(files={"m": DATA})
        first.intercept = lambda request: is_weights(request) and request.reply(403)

        def redirect(request):
            mirror = first if len(self.server.log) == 1 else second
            return request.reply(302, headers={"Location": f"{mirror.url}/m"})

        self.assert_survives(redirect)
        self.server.log, second.files["m"] = [], OTHER
        self.refusal(PLACE, "has changed on the server")

    def test_an_expired_session(self):
        said = "<Error><Code>ExpiredToken</Code><Message>The provided token has expired.</Message></Error>"
        self.server.intercept = lambda request: is_weights(request) and request.reply(400, said)
        self.refusal(PLACE, "400: ExpiredToken", "renew the credentials")

    def test_an_address_that_is_no_longer_given_is_forgotten(self):
        data = self.server.files["b/m"] = safetensors(1, 3072 * KIB)
        mirror = self.start_server(files={"m": data})
        mirror.intercept = lambda request: is_weights(request) and request.reply(403)
        self.server.intercept = times(1, lambda request: request.reply(302, headers={"Location": f"{mirror.url}/m"}))
        self.set_variables(MAPLOC_REMOTE_RANGE_BYTES=1 << 20, MAPLOC_REMOTE_CONCURRENCY=1)
        self.assertEqual(self.digests(PLACE), self.local_digests(data))
        self.assertEqual(len(mirror.log), 2)


class Versions(FaultTest):
    def change_to(self, data, **headers):
        def intercept(request):
            self.server.files["b/m"] = data if is_weights(request) else DATA
            return request.send_file(headers=headers)

        self.server.intercept = intercept
        self.refusal(PLACE, "has changed on the server")

    def test_requests_are_pinned(self):
        self.change_to(OTHER)
        self.assertEqual(self.server.log[-1].headers["If-Match"], self.server.tag_of(DATA))

    def test_a_server_that_ignores_the_condition(self):
        self.server.honours_conditions = False
        self.change_to(OTHER)

    def test_a_file_that_is_deleted(self):
        self.change_to(None)
        self.server.files["b/m"] = DATA
        self.server.intercept = lambda request: is_weights(request) and request.reply(410)
        self.refusal(PLACE, "has changed on the server")

    def test_without_a_version_only_the_length_tells(self):
        self.change_to(DATA + b" ", ETag=None)
        self.server.files["b/m"] = DATA
        self.server.intercept = lambda request: request.send_file(headers={"ETag": None})
        self.assertIn("neither ETag nor Last-Modified", self.maploc("load", PLACE)[1])

    def test_weak_tags_and_dates_are_compared(self):
        for name, values in (("ETag", ['W/"1"', 'W/"2"']), ("Last-Modified", ["Mon, 1 Jan", "Tue, 2 Jan"])):
            self.server.intercept = lambda request, name=name, values=values: request.send_file(
                headers={"ETag": None} | {name: values[is_weights(request)]}
            )
            self.refusal(PLACE, "has changed on the server")
            self.assertIsNone(self.server.log[-1].headers["If-Match"])

    def test_a_change_between_the_parts_of_a_range(self):
        def break_and_change(request):
            request.close_connection = True
            request.send_file(cut=5000)
            self.server.files["b/m"] = OTHER
            return True

        self.server.intercept = times(1, break_and_change, is_weights)
        self.refusal(PLACE, "has changed on the server")


class Ranges(FaultTest):
    def test_another_range_or_status_is_refused(self):
        claim = {"Content-Range": f"bytes {128 * KIB}-{128 * KIB + 9}/{len(DATA)}"}
        wrongs = [
            (lambda request: request.send_file(span=(5, 5000)), "answered 206 with bytes 5-4999"),
            (lambda request: request.send_file(span=None), "answered 200 with no range"),
            (lambda request: request.send_file(headers={"Content-Range": None}), "answered 206 with no range"),
            (lambda request: request.send_file(headers=claim), "more than the range"),
            (lambda request: request.reply(204), "answered 204"),
        ]
        for wrong, words in wrongs:
            self.server.intercept = times(9, wrong, is_weights)
            self.refusal(PLACE, words)

    def test_a_part_with_the_status_200_is_not_taken_for_the_file(self):
        def part(request):
            start, end = request.span[0], min(request.span[1], len(DATA))
            return request.reply(200, DATA[start:end], {"Content-Range": f"bytes {start}-{end - 1}/{len(DATA)}"})

        for when in (bool, is_weights):
            self.server.intercept = times(9, part, when)
            self.refusal(PLACE, "answered 200 with bytes")

    def test_a_server_without_ranges_gets_one_download(self):
        def without_length(request):
            request.close_connection = True
            return request.send_file(span=None, headers={"Content-Length": None})

        for intercept in (lambda request: request.send_file(span=None), without_length):
            self.set_variables(MAPLOC_REMOTE_MAX_DOWNLOAD_BYTES=len(DATA))
            self.assert_survives(intercept)
            self.assertEqual(len(self.server.log), 1)
            self.assertIn("warning: the server has no ranges", self.maploc("load", PLACE)[1])
            self.set_variables(MAPLOC_REMOTE_MAX_DOWNLOAD_BYTES=len(DATA) - 1)
            self.refusal(PLACE, "MAPLOC_REMOTE_MAX_DOWNLOAD_BYTES")


if __name__ == "__main__":
    unittest.main()
