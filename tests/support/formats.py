"""Factories and Hypothesis strategies for the items of each format, and related API calls."""

import base64
import json
import struct

from hypothesis import strategies as st

from .providers import REQUESTS

REQUEST_FIELDS = {"CHAT": "messages", "RESPONSES": "input", "ANTHROPIC": "messages"}
EVERY_FORMAT = f"tokens warnings chatMessages {REQUESTS}"


def append_items(api, id, items, format, fields="id"):
    return api(
        "mutation ($id: ID!, $items: [ChatMessage!]!, $format: MessageFormat!) {"
        "appendMessages(conversationId: $id, messages: $items, format: $format) {"
        f"messages {{ {fields} }} }} }}",
        id=id,
        items=items,
        format=format,
    )["messages"]


def create_with_items(api, items, format, **settings):
    id = api.create(**{"windowSize": "FULL"} | settings)
    append_items(api, id, items, format)
    return id


def get_request_body(api, id, format):
    return api.get_context(id, f"request(format: {format})")["request"]


def make_png(width, height, padding=0):
    """Return a PNG header in base64, which is the only part of an image that the server reads."""
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(
        ">IIBBBBB", width, height, 8, 2, 0, 0, 0
    )
    return base64.b64encode(header + bytes(12 + padding)).decode()


def make_image_part(width, height, padding=0):
    url = f"data:image/png;base64,{make_png(width, height, padding)}"
    return {"type": "image_url", "image_url": {"url": url}}


def make_reasoning_item(id):
    return {"type": "reasoning", "id": f"rs_{id}", "summary": [], "encrypted_content": f"gAAA{id}"}


def make_function_call_item(id, arguments='{"city": "Porto"}'):
    call = {"type": "function_call", "id": f"fc_{id}", "call_id": id}
    return call | {"name": "look_up", "arguments": arguments}


def make_output_item(id, text="Sunny"):
    return {"type": "function_call_output", "call_id": id, "output": text}


def make_output_message(id, text):
    citation = {"type": "url_citation", "url": "https://example.com", "title": "A source"}
    part = {"type": "output_text", "text": text}
    content = [part | {"annotations": [citation | {"start_index": 0, "end_index": 1}]}]
    item = {"type": "message", "id": f"msg_{id}", "role": "assistant", "status": "completed"}
    return item | {"content": content}


def make_tool_use_block(id, arguments=None):
    return {"type": "tool_use", "id": id, "name": "look_up", "input": arguments or {}}


def make_tool_result_block(id, content="Sunny"):
    return {"type": "tool_result", "tool_use_id": id, "content": content}


def make_multipart_message(role, *blocks):
    return {"role": role, "content": list(blocks)}


def make_text_part(value, kind="text"):
    return {"type": kind, "text": value}


THINKING = {"type": "thinking", "thinking": "Hmm.", "signature": "EqQBCgIYAhIM"}
IMAGE_SOURCE = {"type": "base64", "media_type": "image/png", "data": make_png(64, 64)}
IMAGE_URL = make_image_part(64, 64)["image_url"]["url"]
PDF = "data:application/pdf;base64,JVBERi0="

_words = st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=12).map("w{}".format)
_arguments = st.dictionaries(_words, st.integers() | _words | st.none(), max_size=2)


def _draw_chat_turn(draw, turn_index, ids):
    media = [
        make_image_part(64, 64),
        {"type": "file", "file": {"file_data": PDF, "filename": "a.pdf"}},
    ]
    parts = [make_text_part(draw(_words)), draw(st.sampled_from(media))]
    turn = [{"role": "user", "content": draw(_words | st.just(parts))}]
    if ids:
        function = {"name": "look_up", "arguments": json.dumps(draw(_arguments))}
        calls = [{"id": id, "type": "function", "function": function} for id in ids]
        turn.append({"role": "assistant", "content": draw(st.none() | _words), "tool_calls": calls})
        turn += [{"role": "tool", "tool_call_id": id, "content": draw(_words)} for id in ids[::-1]]
    return [*turn, {"role": "assistant", "content": draw(_words)}]


def _draw_responses_exchange(draw, id):
    picture = {"type": "input_image", "image_url": IMAGE_URL, "detail": "auto"}
    run = {"stdout": "ok", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
    screen = {"type": "computer_screenshot", "image_url": IMAGE_URL}
    click = {"id": "cu", "status": "completed", "pending_safety_checks": []}
    kinds = {
        "function_call": (
            make_function_call_item(id, json.dumps(draw(_arguments))),
            draw(_words | st.just([make_text_part("See", "input_text"), picture])),
        ),
        "custom_tool_call": ({"name": "run", "input": draw(_words)}, draw(_words)),
        "shell_call": ({"action": {"commands": ["ls"]}}, [run]),
        "computer_call": (click | {"action": {"type": "screenshot"}}, screen),
    }
    kind, (call, result) = draw(st.sampled_from(list(kinds.items())))
    answer = {"type": f"{kind}_output", "call_id": id, "output": result}
    return call | {"type": kind, "call_id": id}, answer


def _draw_responses_turn(draw, turn_index, ids):
    media = [
        {"type": "input_image", "image_url": IMAGE_URL, "detail": "high"},
        {"type": "input_image", "file_id": "file-1", "detail": "auto"},
        {"type": "input_file", "file_data": PDF, "filename": "a.pdf"},
    ]
    parts = [make_text_part(draw(_words), "input_text"), draw(st.sampled_from(media))]
    search = {"type": "web_search_call", "id": f"ws_{turn_index}", "status": "completed"}
    search["action"] = {"type": "search", "query": "Porto"}
    exchanges = [_draw_responses_exchange(draw, id) for id in ids]
    return [
        {"role": "user", "content": draw(_words | st.just(parts))},
        *[make_reasoning_item(turn_index)] * draw(st.booleans()),
        *[search] * draw(st.booleans()),
        *[make_output_message(f"{turn_index}a", draw(_words))] * draw(st.booleans()),
        *(call for call, _ in exchanges),
        *(result for _, result in exchanges),
        *[make_reasoning_item(f"{turn_index}b")] * draw(st.booleans()),
        make_output_message(turn_index, draw(_words)),
    ]


def _draw_anthropic_turn(draw, turn_index, ids):
    picture = {"type": "image", "source": IMAGE_SOURCE}
    note = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "x"}}
    blocks = [draw(st.sampled_from([picture, note])), make_text_part(draw(_words))]
    turn = [{"role": "user", "content": draw(_words | st.just(blocks))}]
    thinking_blocks = st.lists(
        st.sampled_from([THINKING, {"type": "redacted_thinking", "data": "Em"}])
    )
    if ids:
        uses = [make_tool_use_block(id, draw(_arguments)) for id in ids]
        results = [
            make_tool_result_block(id, draw(_words | st.just([make_text_part("See"), picture])))
            for id in ids
        ]
        results[0]["is_error"] = draw(st.booleans())
        turn.append(make_multipart_message("assistant", *draw(thinking_blocks)[:2], *uses))
        turn.append(
            make_multipart_message(
                "user", *results, *[make_text_part("Go on.")] * draw(st.booleans())
            )
        )
    search = [
        {
            "type": "server_tool_use",
            "id": f"srvtoolu_{turn_index}",
            "name": "web_search",
            "input": {},
        },
        {"type": "web_search_tool_result", "tool_use_id": f"srvtoolu_{turn_index}", "content": []},
    ]
    citation = {"type": "web_search_result_location", "url": "https://example.com", "title": "A"}
    answer = make_text_part(draw(_words)) | {
        "citations": [citation | {"cited_text": "", "encrypted_index": "E"}]
    }
    return [
        *turn,
        make_multipart_message(
            "assistant", *draw(thinking_blocks)[:1], *search * draw(st.booleans()), answer
        ),
    ]


@st.composite
def generate_histories(draw, format):
    """Generate complete turns that the provider of `format` would accept."""
    turn = {
        "CHAT": _draw_chat_turn,
        "RESPONSES": _draw_responses_turn,
        "ANTHROPIC": _draw_anthropic_turn,
    }[format]
    counts = draw(st.lists(st.integers(0, 3), min_size=1, max_size=3))
    ids = [
        [f"call_{turn_index}_{index}" for index in range(count)]
        for turn_index, count in enumerate(counts)
    ]
    return [
        item for turn_index, call_ids in enumerate(ids) for item in turn(draw, turn_index, call_ids)
    ]
