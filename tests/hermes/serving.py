"""A small HTTP server on loopback, for the scripted model, the fake Hermes and a relay."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: Any
    json: Any


class _Listener(ThreadingHTTPServer):
    request_queue_size = 128


class Server:
    """`answer` returns a status, JSON or bytes, and perhaps a content type; or None, to hang up."""

    def __init__(self):
        answer = self.answer

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
                query = dict(parse_qsl(url.query))
                if reply := answer(
                    Request(self.command, url.path, query, self.headers, json.loads(body or "null"))
                ):
                    status, content, kind = (*reply, "application/json")[:3]
                    content = content if isinstance(content, bytes) else json.dumps(content).encode()
                    with suppress(ConnectionError):
                        self.send_response(status)
                        self.send_header("Content-Type", kind)
                        self.send_header("Content-Length", str(len(content)))
                        self.end_headers()
                        self.wfile.write(content)

            do_GET = do_POST = do_PATCH = respond

            def log_message(self, *_):
                pass

        self._listener = _Listener(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._listener.server_port}"
        threading.Thread(target=self._listener.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._listener.shutdown()
        self._listener.server_close()
