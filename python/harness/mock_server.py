"""An OpenAI-compatible server on loopback whose log p("True") is whatever a function makes of the prompt."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@contextmanager
def serving(log_p_true: Callable[[list[dict[str, Any]]], float]) -> Iterator[str]:
    """Yields what `--model` takes."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            known, body = self.path == "/v1/chat/completions", b"{}"
            if known:
                top = [{"token": "True", "logprob": log_p_true(request["messages"][0]["content"])}]
                choice = {"message": {"content": "True"}, "logprobs": {"content": [{"top_logprobs": top}]}}
                body = json.dumps({"choices": [choice]}).encode()
            self.send_response(200 if known else 404)
            self.send_header("content-length", str(len(body)))
            self.send_header("connection", "close")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1#mock"
        server.shutdown()
