"""Real servers, each started on loopback alone and stopped again. install_servers.sh installs them."""

import contextlib
import shutil
import socket
import subprocess
import time
from pathlib import Path
from urllib.parse import quote

from server import clean_environment

KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "a/secret+of:the=tests", "AWS_REGION": "eu-test-1"}

# It runs as one process in the foreground, and reads no file of the system's.
NGINX = """daemon off; master_process off; pid {folder}/pid; error_log stderr; events {{}}
http {{
    access_log {folder}/access.log; client_body_temp_path {folder}; proxy_temp_path {folder};
    fastcgi_temp_path {folder}; uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen 127.0.0.1:{port} ssl http2; ssl_certificate {certificate}; ssl_certificate_key {key};
        root {root};
        location /whole/ {{ alias {root}/; max_ranges 0; }}
    }}
}}
"""


def make_certificate(folder):
    """Gives its file and that of its key."""
    paths = folder / "certificate.pem", folder / "key.pem"
    command = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=tests"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", paths[0], "-keyout", paths[1]], check=True, capture_output=True)
    return paths


def install(server):
    """Gives the program's path."""
    script = Path(__file__).with_name("install_servers.sh")
    return subprocess.run([script, server], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def running(command, is_ready, **options):
    process = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, **options)
    try:
        deadline = time.monotonic() + 60
        while not is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start")
            time.sleep(0.05)
        yield process
    finally:
        process.kill()
        process.wait()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def nginx(folder, root):
    """Serves `root` with TLS, and without ranges below /whole/. Gives its address and its certificate."""
    port, (certificate, key) = free_port(), make_certificate(folder)
    settings = folder / "nginx.conf"
    settings.write_text(NGINX.format(folder=folder, port=port, certificate=certificate, key=key, root=root))
    with running([install("nginx"), "-p", folder, "-e", "stderr", "-c", settings], lambda: listens(port)):
        yield f"https://127.0.0.1:{port}", certificate


class Minio:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def curl(self, path, *more):
        user = f"{KEYS['AWS_ACCESS_KEY_ID']}:{KEYS['AWS_SECRET_ACCESS_KEY']}"
        command = [shutil.which("curl"), "-q", "-fs", "--aws-sigv4", f"aws:amz:{KEYS['AWS_REGION']}:s3", "-u", user]
        command += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", *more, f"{self.url}/{path}"]
        return subprocess.run(command, env=clean_environment(), stdout=subprocess.DEVNULL).returncode == 0

    def put(self, key, path):
        """Into the bucket "models"."""
        if not self.curl(f"models/{quote(key)}", "--globoff", "-T", path):
            raise RuntimeError(f"could not upload {key}")


@contextlib.contextmanager
def minio(folder):
    """By default it listens on all addresses, opens a console on a second port, and asks its makers for updates.

    It takes the same port of ::1 too.
    """
    server = Minio(free_port())
    settings = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    settings |= {"MINIO_ROOT_USER": KEYS["AWS_ACCESS_KEY_ID"], "MINIO_ROOT_PASSWORD": KEYS["AWS_SECRET_ACCESS_KEY"]}
    settings |= {"MINIO_SITE_REGION": KEYS["AWS_REGION"], "HOME": folder, "MINIO_CI_CD": "on"}
    settings |= {"MINIO_API_ODIRECT": "off"}  # so that a benchmark does not measure the disk
    command = [install("minio"), "server", "--quiet", "--address", f"127.0.0.1:{server.port}", folder / "data"]
    with running(command, lambda: server.curl("models", "-X", "PUT"), env=clean_environment(**settings)):
        yield server
