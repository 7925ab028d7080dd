"""An HTTPS proxy on loopback that tunnels every CONNECT to one local port."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


@contextmanager
def tunnel_to(port: int):
    """Yields its URL, and the list of targets that it was asked for."""
    targets = []

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            targets.append(self.rfile.readline().split()[1].decode())
            while self.rfile.readline().strip():
                pass
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as upstream:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {self.connection: upstream, upstream: self.connection}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[source].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}", targets
        finally:
            server.shutdown()
