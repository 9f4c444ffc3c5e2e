"""Servers on loopback for a cell's programs to reach."""

import json
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import SimpleHTTPRequestHandler


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError):
            while data := self.request.recv(1 << 16):
                self.server.heard.append(data[:100])
                self.request.sendall(data)


class Web(SimpleHTTPRequestHandler):
    """Serves its folder. A POST is answered with a description of itself."""

    protocol_version = "HTTP/1.1"

    def __init__(self, request, address, server):
        super().__init__(request, address, server, directory=server.folder)

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "Transfer-Encoding" in self.headers:
            while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
                body += chunk
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()
        seen = {"path": self.path, "headers": dict(self.headers), "body": body.decode()}
        self.wfile.write(json.dumps(seen).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(handler, *, address="127.0.0.1", folder=None, certificate=None):
    with socketserver.ThreadingTCPServer((address, 0), handler, bind_and_activate=False) as server:
        server.daemon_threads, server.request_queue_size = True, 1024
        server.server_bind()
        server.server_activate()
        server.port, server.folder, server.heard = server.server_address[1], folder, []
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def client_hello(name):
    outgoing = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()
