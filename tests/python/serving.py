"""A web server on loopback for one file. It needs neither PyTorch nor NumPy."""

import contextlib
import http.server
import ssl
import threading


@contextlib.contextmanager
def serving(data, before_answer=lambda first, last: None, certificate=None, beside=lambda name: None):
    """Gives the file's URL. `before_answer` sees each range that is asked for, and `beside` gives other files."""
    main = data

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            data = beside(self.path[1:]) or main
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            if first:
                first, last = int(first), min(int(last or len(data)), len(data) - 1)
            else:
                first, last = max(len(data) - int(last), 0), len(data) - 1
            before_answer(first, last)
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(data)}")
            self.send_header("Content-Length", last + 1 - first)
            self.send_header("ETag", '"1"')
            self.end_headers()
            self.wfile.write(data[first : last + 1])

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *arguments: None  # a client that has hung up
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}/model.pt"
        finally:
            server.shutdown()
