"""A scripted model on loopback. It speaks chat completions, the Responses API and the Messages API.

    with ModelServer([Call("old_unit", {"unit": "fathom"}), "1.83"], refuse_share=1 / 3) as server:
        model = {"base_url": server.url, "model": "tiny"}

A script is a list of replies, one for each turn of a conversation (the last one repeats), or a function from
a Request to a reply. A reply is text, a Call, a list of those and perhaps a Stop, a Status, or a dict to send
as the whole body.
Every answer reports 100 input tokens, 40 of them cached, and 10 output tokens.
"""

import json
import random
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import groupby

INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 100, 40, 10
# USD per million tokens, and what one answer then costs.
PRICE = {"input": 2.0, "cached_input": 0.5, "output": 8.0}
CALL_USD = 0.00022


@dataclass
class Call:
    name: str
    # Text is sent as it is, however malformed.
    arguments: dict | str = field(default_factory=dict)
    # Codex finds an MCP server's tools under "mcp__SERVER".
    namespace: str | None = None


@dataclass
class Status:
    """An HTTP error. The code 0 drops the connection without an answer, and 200 is an error in a stream."""

    code: int
    headers: dict = field(default_factory=dict)
    message: str = "scripted failure"
    # More of the error's body, such as OpenAI's `code`.
    details: dict = field(default_factory=dict)


@dataclass
class Stop:
    """In a reply's list: it ends early, for "max_tokens" or "refusal", in each API's own words."""

    reason: str


@dataclass
class Request:
    """What was asked, read the same way whichever `api` it came through: chat, responses or messages."""

    api: str
    headers: dict
    body: dict

    @property
    def items(self):
        items = self.body.get("messages") or self.body.get("input") or []
        return [{"role": "user", "content": items}] if isinstance(items, str) else items

    @property
    def system(self):
        own = [self.body.get("system"), self.body.get("instructions")]
        inline = [item["content"] for item in self.items if item.get("role") in ("system", "developer")]
        return "\n".join(filter(None, map(_text, own + inline)))

    @property
    def prompt(self):
        """All that the user said."""
        return "\n".join(
            filter(None, (_text(item["content"]) for item in self.items if item.get("role") == "user"))
        )

    @property
    def tools(self):
        return [tool.get("function", tool).get("name") for tool in self.body.get("tools", [])]

    @property
    def tool_results(self):
        results = []
        for item in self.items:
            if item.get("role") == "tool" or item.get("type") == "function_call_output":
                results.append(_text(item.get("content") or item.get("output")))
            elif isinstance(item.get("content"), list):
                results += [
                    _text(part["content"]) for part in item["content"] if part["type"] == "tool_result"
                ]
        return results

    @property
    def turn(self):
        """How many times the model has answered in this conversation."""
        spoke = (
            item.get("role") == "assistant" or item.get("type") == "function_call" for item in self.items
        )
        return sum(is_model for is_model, _ in groupby(spoke))


class ModelServer:
    """`requests` holds those that reached the script. `refused` counts those that got a 429 instead."""

    def __init__(self, script=("ok",), *, refuse_share=0.0, retry_after=0.01, seed=0, tls=None):
        self.script, self.refuse_share, self.retry_after = script, refuse_share, retry_after
        self.requests = []
        self.refused = 0
        self._random = random.Random(seed)
        self._lock = threading.Lock()
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.reply_to = self._reply_to
        self.port = self._http.server_port
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.root = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.url = f"{self.root}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def model(self, **settings):
        """A reference to this server, for a config's `model`."""
        return {"base_url": self.url, "model": "tiny", "price": PRICE} | settings

    def _reply_to(self, request):
        with self._lock:
            if self._random.random() < self.refuse_share:
                self.refused += 1
                return Status(429, {"Retry-After": self.retry_after}, "slow down")
            self.requests.append(request)
        if callable(self.script):
            return self.script(request)
        return self.script[min(request.turn, len(self.script) - 1)]


class _Http(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        route = self.path.partition("?")[0].rpartition("/")[2]
        api = "chat" if route == "completions" else route
        if api not in _FORMATS:
            return self._send(404, {"error": {"message": "no such route"}})
        request = Request(api, {name.lower(): value for name, value in self.headers.items()}, body)
        reply = self.server.reply_to(request)
        if isinstance(reply, Status):
            error = {
                "type": "error",
                "error": {"type": "api_error", "message": reply.message} | reply.details,
            }
            if reply.code == 200:
                error = f"event: error\ndata: {json.dumps(error)}\n\n"
            if reply.code:
                self._send(reply.code, error, reply.headers)
            return None
        if isinstance(reply, dict):
            return self._send(200, reply)
        whole, events = _FORMATS[api](request, reply if isinstance(reply, list) else [reply])
        if not body.get("stream"):
            return self._send(200, whole)
        stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        self._send(200, stream, {"Content-Type": "text/event-stream"})

    def _send(self, status, body, headers=None):
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        # The client may have been killed while it waited.
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
                self.send_header(name, str(value))
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


def _text(content):
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content or [] if "text" in part)


def _split(request, parts):
    calls = [part for part in parts if isinstance(part, Call)]
    calls = [(f"call_{request.turn}_{number}", call) for number, call in enumerate(calls)]
    return "".join(part for part in parts if isinstance(part, str)), calls


def _stop_among(parts, **words):
    return next((words[part.reason] for part in parts if isinstance(part, Stop)), None)


def _function(call):
    arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
    return {"name": call.name, "arguments": arguments}


def _chat(request, parts):
    text, calls = _split(request, parts)
    message = {"role": "assistant", "content": text or None}
    if calls:
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": _function(call)} for id, call in calls
        ]
    usage = {
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
    }
    early = _stop_among(parts, max_tokens="length", refusal="content_filter")
    choice = {"index": 0, "message": message, "finish_reason": early or ("tool_calls" if calls else "stop")}
    return {"id": "chat_1", "object": "chat.completion", "choices": [choice], "usage": usage}, []


def _responses(request, parts):
    text, calls = _split(request, parts)
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    items = [said] if text else []
    items += [
        {"type": "function_call", "call_id": id, "namespace": call.namespace, **_function(call)}
        for id, call in calls
    ]
    usage = {
        "input_tokens": INPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
        "output_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    response = {"id": f"resp_{request.turn}", "status": "completed", "output": items, "usage": usage}
    if early := _stop_among(parts, max_tokens="max_output_tokens", refusal="content_filter"):
        response |= {"status": "incomplete", "incomplete_details": {"reason": early}}
    return response, [
        {"type": "response.created", "response": {"id": response["id"]}},
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": f"response.{response['status']}", "response": response},
    ]


def _messages(request, parts):
    text, calls = _split(request, parts)
    blocks = [{"type": "text", "text": text}] if text else []
    blocks += [
        {"type": "tool_use", "id": id, "name": call.name, "input": call.arguments} for id, call in calls
    ]
    usage = {
        "input_tokens": INPUT_TOKENS - CACHED_TOKENS,
        "cache_read_input_tokens": CACHED_TOKENS,
        "output_tokens": OUTPUT_TOKENS,
    }
    head = {
        "id": f"msg_{request.turn}",
        "type": "message",
        "role": "assistant",
        "model": request.body["model"],
    }
    early = _stop_among(parts, max_tokens="max_tokens", refusal="refusal")
    stop = {"stop_reason": early or ("tool_use" if calls else "end_turn")}
    events = [
        {"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 0}}}
    ]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty = {"text": ""}
            delta = {"type": "text_delta", "text": text}
        else:
            empty = {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | empty},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return head | stop | {"content": blocks, "usage": usage}, events


_FORMATS = {"chat": _chat, "responses": _responses, "messages": _messages}
