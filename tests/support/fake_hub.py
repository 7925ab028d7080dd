"""A model hub on loopback that serves one file from behind a redirect, as Hugging Face does."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Hub:
    content: bytes | None = None
    cut_after: int | None = None
    honours_ranges: bool = True
    url: str = ""
    requests: list[tuple[str, str | None]] = field(default_factory=list)  # Path and Range.


@contextmanager
def serve_hub() -> Iterator[Hub]:
    hub = Hub()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            wanted = self.headers["Range"]
            if self.path != "/blob":
                hub.requests.append((self.path, wanted))
                self.answer(302, b"", Location="/blob")
            elif hub.content is None:
                self.answer(404, b"")
            elif wanted and hub.honours_ranges:
                self.answer(206, hub.content[int(wanted.removeprefix("bytes=").rstrip("-")) :])
            else:
                self.answer(200, hub.content)

        def answer(self, status, body, **headers):
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(body[: hub.cut_after])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        hub.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield hub
        finally:
            server.shutdown()
            thread.join()
