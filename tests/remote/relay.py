"""A relay on loopback in front of a real server: it counts the bytes that come back, and can delay each request."""

import contextlib
import fcntl
import os
import socket
import threading
import time


class Relay:
    def __init__(self, port, delay=0.0):
        self.port, self.delay, self.counts = port, delay, []
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self.serve, args=(self.listener.accept()[0],), daemon=True).start()

    def serve(self, client):
        with client, socket.create_connection(("127.0.0.1", self.port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self.pass_replies, args=(server, client), daemon=True)
            replies.start()
            with contextlib.suppress(OSError):
                while request := client.recv(1 << 16):
                    time.sleep(self.delay)
                    server.sendall(request)
                server.shutdown(socket.SHUT_RDWR)
            replies.join()

    def pass_replies(self, server, client):
        """Through a pipe, so that the bytes are not copied."""
        reading, writing = os.pipe()
        with contextlib.suppress(OSError):
            fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 1 << 20)
        with contextlib.suppress(OSError):
            while count := os.splice(server.fileno(), writing, 1 << 20):
                self.counts.append(count)
                while count:
                    count -= os.splice(reading, client.fileno(), count)
            client.shutdown(socket.SHUT_RDWR)
        os.close(reading)
        os.close(writing)
