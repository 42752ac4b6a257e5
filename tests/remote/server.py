"""A small server on loopback, for delays and faults. It speaks three dialects from one dict of files:

    /PATH                            a web server with ranges and ETags; S3, whose first step is the bucket
    /BUCKET/?list-type=2             S3's listing. No signature is checked: real_servers_test.py does that
    /ORG/NAME/resolve/REVISION/PATH  the Hub, as huggingface_hub's file_download.py and hf_api.py expect it
    /api/models/ORG/NAME/revision/REVISION

Usage: server.py COMMAND..., which finds the address in AWS_ENDPOINT_URL.
"""

import json
import os
import random
import re
import socket
import struct
import subprocess
import sys
import threading
import zipfile
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, quote, unquote
from xml.sax.saxutils import escape

sys.path.insert(0, str(Path(__file__).parents[1] / "bench"))
from plain_files import nbytes, state_pickle

NOWHERE = "http://127.0.0.1:1"


def clean_environment(endpoint=NOWHERE, **more):
    """Without proxies, tokens and credentials, and with no default address left to fall back on."""
    foreign = re.compile(r"AWS_|HF_|HUGGING|MAPLOC_REMOTE_|MINIO_|XDG_|SSL_CERT|CURL_|.*_proxy$", re.I)
    kept = {name: value for name, value in os.environ.items() if not foreign.match(name)}
    own = {"AWS_ENDPOINT_URL": endpoint, "HF_ENDPOINT": endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
    return kept | own | {"HOME": "/nonexistent"} | {name: str(value) for name, value in more.items()}


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        path, _, query = self.path.partition("?")
        self.name, self.query = unquote(path)[1:], {key: value[0] for key, value in parse_qs(query).items()}
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        self.span = (int(asked[1]), int(asked[2]) + 1) if asked else None
        self.server.log.append(Seen(self))
        if not self.server.intercept(self):
            self.route()

    def reply(self, status, body=b"", headers=(), cut=None):
        """Sends only `cut` bytes of the body, if that is given. Gives True, as an intercept should."""
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        with self.server.lock:
            self.server.sent += len(body[:cut])
        self.wfile.write(body[:cut])
        return True

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
        os.close(self.connection.detach())
        return True

    def stall(self):
        """Until the client hangs up."""
        self.rfile.read(1)
        self.close_connection = True
        return True

    def send_file(self, name=None, headers=(), cut=None, span=...):
        data = self.server.files.get(name or self.name)
        if data is None:
            return self.reply(404, "<Error><Code>NoSuchKey</Code><Message>No such key.</Message></Error>")
        tag = self.server.tag_of(data)
        if self.headers.get("If-Match", tag) != tag and self.server.honours_conditions:
            return self.reply(412)
        span = self.span if span is ... else span
        headers = {"ETag": tag} | dict(headers)
        if not span:
            return self.reply(200, data, headers, cut)
        start, end = span[0], min(span[1], len(data))
        if start >= end:
            return self.reply(416, headers={"Content-Range": f"bytes */{len(data)}"})
        headers = {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"} | headers
        return self.reply(206, memoryview(data)[start:end], headers, cut)

    def route(self):
        if "list-type" in self.query:
            return self.list_bucket()
        if found := re.fullmatch(r"/api/models/([^/]+/[^/]+)/revision/([^/]+)", self.path):
            return self.hub(*found.groups(), None)
        if found := re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", self.path):
            return self.hub(*found.groups())
        return self.send_file()

    def list_bucket(self):
        prefix = self.query.get("prefix", "")
        keys = [name.removeprefix(self.name) for name in self.server.files if name.startswith(self.name + prefix)]
        names = sorted({prefix + "".join(key.removeprefix(prefix).partition("/")[:2]) for key in keys})
        start = int(self.query.get("continuation-token", "=/0")[2:])
        end = start + min(int(self.query.get("max-keys", 1000)), self.server.page)
        forms = ["<Contents><Key>{}</Key></Contents>", "<CommonPrefixes><Prefix>{}</Prefix></CommonPrefixes>"]
        page = "".join(forms[name.endswith("/")].format(escape(name)) for name in names[start:end])
        if end < len(names):
            page += f"<NextContinuationToken>=/{end}</NextContinuationToken>"
        return self.reply(200, f"<ListBucketResult><Prefix>{escape(prefix)}</Prefix>{page}</ListBucketResult>")

    def hub(self, repository, revision, path):
        """A commit's files lie below COMMIT/. JSON is redirected within the Hub, and the rest to a signed address."""
        server = self.server
        if server.token and self.headers["Authorization"] != f"Bearer {server.token}":
            return self.reply(401, headers={"X-Error-Message": f"Access to model {repository} is restricted."})
        commit = server.revisions.get(unquote(revision), revision)
        names = [name.removeprefix(f"{commit}/") for name in server.files if name.startswith(f"{commit}/")]
        if not names:
            return self.reply(404, json.dumps({"error": f"Invalid rev id: {revision}"}))
        if path is None:
            card = {"sha": "f" * 40, "deep": {"rfilename": "decoy.safetensors"}}
            siblings = [{"rfilename": name} for name in sorted(names)]
            return self.reply(200, json.dumps({"cardData": card, "sha": commit, "siblings": siblings}))
        if unquote(path) not in names:
            return self.reply(404, headers={"X-Repo-Commit": commit, "X-Error-Message": "Entry not found"})
        if path.endswith(".json"):
            return self.reply(307, headers={"X-Repo-Commit": commit, "Location": f"/{commit}/{path}"})
        location = f"{(server.cdn or server).url}/{commit}/{path}?Signature={quote(server.signature, safe='')}"
        return self.reply(302, headers={"X-Repo-Commit": commit, "Location": location})


class Seen:
    """What the log keeps of a request."""

    def __init__(self, request):
        self.path, self.name, self.span = request.path, request.name, request.span
        self.headers, self.port = request.headers, request.client_address[1]


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, files=None, tls=None):
        super().__init__(("127.0.0.1", 0), Request)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.files = {} if files is None else files
        self.intercept = lambda request: False  # sees each request first, and gives True if it has replied
        self.log, self.sent, self.lock, self.tags = [], 0, threading.Lock(), {}
        self.honours_conditions, self.page = True, 1000
        self.revisions, self.token, self.cdn, self.signature = {}, None, None, "first/signature+"
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def server_bind(self):
        """HTTPServer's would ask the resolver for this host's name."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def tag_of(self, data):
        if id(data) not in self.tags:
            self.tags[id(data)] = (data, f'"{zlib.crc32(data):x}"')
        return self.tags[id(data)][1]

    def handle_error(self, request, address):
        if not isinstance(sys.exc_info()[1], OSError):  # clients hang up
            super().handle_error(request, address)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def files_in(folder, prefix=""):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {prefix + path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def torch_zip(shapes):
    """bfloat16 tensors of random bits, laid out as torch.save does it: aligned, and each with a data descriptor."""
    records = {"data.pkl": state_pickle(shapes), "byteorder": b"little"}
    records |= {f"data/{key}": random.Random(key).randbytes(nbytes(shape)) for key, shape in enumerate(shapes.values())}
    data = bytearray()
    stream = SimpleNamespace(write=lambda part: data.extend(part) or len(part), flush=lambda: None)  # it cannot seek
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in (records | {"version": b"3\n"}).items():
            entry = zipfile.ZipInfo(f"archive/{name}")
            padding = -(len(data) + 30 + len(entry.filename) + 4) % 64
            entry.extra = b"FB" + struct.pack("<H", padding) + b"Z" * padding
            archive.writestr(entry, content)
            entry.extra = b""
    return bytes(data)


def misbehave(request):
    """By the name that is asked for."""
    if request.name == "echo":
        return request.reply(403, f"{request.headers['Authorization']} and {request.headers['X-Own']}")
    if request.name == "busy":
        return request.reply(503, headers={"Retry-After": 250})
    if request.name == "fork.pt" and request.span[1] > 600_000 > request.span[0]:
        opened = next(seen for seen in request.server.log if seen.name == request.name)
        return opened.port == request.client_address[1] and request.reply(403)
    stalls = request.name == "silent" or (request.name == "stall.pt" and request.span[0] < 600_000 < request.span[1])
    return stalls and request.stall()


def serve_to(command):
    """The fixtures are the bucket "made" and the Hub's main. A bucket and a revision "small" have one file."""
    made, main, small = Path(__file__).parents[1] / "fixtures/made", "a" * 40, "b" * 40
    files = files_in(made, "made/") | files_in(made, f"{main}/")
    files |= dict.fromkeys(["small/model.pt", f"{small}/model.pt"], torch_zip({"w": (8,)}))
    files |= dict.fromkeys(["stall.pt", "fork.pt"], torch_zip({"w": (500_000,)}))
    with Server(files) as server:
        server.revisions, server.intercept = {"main": main, "small": small}, misbehave
        return subprocess.run(command, env=clean_environment(server.url)).returncode


if __name__ == "__main__":
    sys.exit(serve_to(sys.argv[1:]))
