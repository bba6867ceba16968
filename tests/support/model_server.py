"""A scripted OpenAI-compatible model on 127.0.0.1.

with ModelServer() as server:
    server.script = lambda request: Reply("Hello.")
    models = Models("openai/scripted", api_base=server.url)
"""

import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DEFAULT_TEXT = "The user and the assistant talked. Nothing is open."


@dataclass(frozen=True)
class Reply:
    # With an error status, the error's message.
    text: str = DEFAULT_TEXT
    status: int = 200
    # None ends the stream without a finish reason, as a crashed server does.
    finish_reason: str | None = "stop"
    # Seconds between chunks.
    delay: float = 0
    # Pause halfway until this is set.
    hold: threading.Event | None = None
    headers: dict[str, str] = field(default_factory=dict)
    words_per_chunk: int = 1
    # The field of the delta that carries the text, such as "refusal".
    channel: str = "content"
    # Input and output tokens to bill. By default, words.
    usage: tuple[int, int] | None = None
    # Server-sent events to send in place of the text, for another provider's protocol.
    events: list[dict] | None = None
    # The same as lines of JSON, for Ollama's.
    lines: list[dict] | None = None
    # With an error status, the error's `code`, `type` and `param`.
    labels: dict[str, str] = field(default_factory=dict)
    reasoning: str = ""
    # Tool calls: each an id, a name and the arguments as JSON.
    calls: tuple[tuple[str, str, str], ...] = ()


def reply_in_sequence(*replies):
    """Return a script that yields `replies` in order, and then repeats the last one."""
    remaining_replies = iter(replies)
    return lambda request: next(remaining_replies, replies[-1])


def make_anthropic_events(*blocks, usage=None):
    usage = usage or {"input_tokens": 9, "output_tokens": 1}
    yield {"type": "message_start", "message": {"id": "m", "content": [], "usage": usage}}
    for index, (start, *deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


def stream_deltas(*deltas, finish_reason="stop"):
    """Return a reply that streams exactly `deltas`, in the Chat Completions protocol."""
    choices = [{"delta": delta} for delta in deltas] + [
        {"delta": {}, "finish_reason": finish_reason}
    ]
    return Reply(
        events=[{"type": "chunk", "id": "c", "choices": [{"index": 0} | c]} for c in choices]
    )


def get_prompt_text(request):
    return "\n".join(str(message.get("content")) for message in request["messages"])


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        # The settings with which a Threadfold server calls this model.
        self.settings = {"model": "openai/scripted", "api_base": self.url, "model_window": 4000}
        self.answering = set()
        self.reset()

    def reset(self):
        """Clear the requests and the script, and abort the paused replies."""
        self.script = lambda request: Reply()
        self.requests = []
        self.authorizations = []
        self.paths = []
        # Set when a client disconnects during a reply.
        self.hung_up = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.reset()
        self.server_close()


def _build_completion(request, reply):
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id, name, arguments in reply.calls
    ]
    message = {"role": "assistant", "content": reply.text or None, "tool_calls": calls or None}
    finish_reason = "tool_calls" if calls else reply.finish_reason
    choices = [{"index": 0, "message": message, "finish_reason": finish_reason}]
    return {
        "id": "c",
        "object": "chat.completion",
        "created": 0,
        "model": request["model"],
        "choices": choices,
    }


class _Handler(BaseHTTPRequestHandler):
    server: ModelServer  # pyright: ignore[reportIncompatibleVariableOverride]
    disable_nagle_algorithm = True

    def log_message(self, format, *args):
        pass

    def do_POST(self):
        self.hung_up = self.server.hung_up
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.authorizations.append(self.headers["Authorization"])
        self.server.paths.append(self.path)
        reply = self.server.script(request)
        self.server.answering.add(self)
        try:
            self._send_reply(request, reply)
        except ConnectionError:
            self.hung_up.set()
        finally:
            self.server.answering.remove(self)

    def _send_reply(self, request, reply):
        is_error = reply.status != 200
        self.send_response(reply.status)
        is_unstreamed = not request.get("stream") and self.path.endswith("/chat/completions")
        media_type = "application/json" if is_error or is_unstreamed else "text/event-stream"
        self.send_header("Content-Type", media_type)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        if is_error:
            self.wfile.write(
                json.dumps({"error": {"message": reply.text, **reply.labels}}).encode()
            )
        elif reply.lines is not None:
            self.wfile.writelines(f"{json.dumps(line)}\n".encode() for line in reply.lines)
        elif reply.events is not None:
            for event in reply.events:
                data = json.dumps(event, ensure_ascii=False)
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {data}\n\n".encode())
        elif is_unstreamed:
            self.wfile.write(json.dumps(_build_completion(request, reply)).encode())
        else:
            self._stream_reply(request, reply)

    def _stream_reply(self, request, reply):
        def send_chunk(**fields):
            chunk = {"id": "c", "object": "chat.completion.chunk", "created": 0, **fields}
            self.wfile.write(
                f"data: {json.dumps(chunk | {'model': request['model']})}\n\n".encode()
            )

        def send_delta(delta, finish_reason=None):
            send_chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

        words, step = re.findall(r"\S+\s*|\s+", reply.text), reply.words_per_chunk
        fragments = ["".join(words[start : start + step]) for start in range(0, len(words), step)]
        send_delta({"role": "assistant", "content": ""})
        for reasoning_word in re.findall(r"\S+\s*", reply.reasoning):
            send_delta({"reasoning_content": reasoning_word})
        for index, fragment in enumerate(fragments or [""]):
            if reply.hold and index == len(fragments) // 2:
                self._wait_for_release(reply.hold)
            time.sleep(reply.delay)
            send_delta({reply.channel: fragment})
        for index, (id, name, arguments) in enumerate(reply.calls):
            function = {"name": name, "arguments": arguments[:3]}
            send_delta(
                {
                    "tool_calls": [
                        {"index": index, "id": id, "type": "function", "function": function}
                    ]
                }
            )
            send_delta({"tool_calls": [{"index": index, "function": {"arguments": arguments[3:]}}]})
        if reply.finish_reason is None:
            return
        send_delta({}, "tool_calls" if reply.calls else reply.finish_reason)
        input_tokens, output_tokens = reply.usage or (
            len(get_prompt_text(request).split()),
            len(words),
        )
        usage = {"prompt_tokens": input_tokens, "completion_tokens": output_tokens}
        send_chunk(choices=[], usage=usage | {"total_tokens": input_tokens + output_tokens})
        self.wfile.write(b"data: [DONE]\n\n")

    def _wait_for_release(self, hold):
        while not hold.wait(0.02):
            if self.hung_up is not self.server.hung_up:
                raise ConnectionAbortedError
            # Clients ignore an SSE comment, and writing it detects a disconnection.
            self.wfile.write(b":\n\n")
