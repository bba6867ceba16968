"""Content negotiation, request decoding and response encoding."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NoReturn

import orjson
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from ..core import limits
from ..core.errors import InvalidInput, LimitExceeded, describe_type
from . import metrics

JSON = b"application/json"
# With this media type, a request that cannot be executed gets an HTTP error status.
GRAPHQL_JSON = b"application/graphql-response+json"
EVENT_STREAM = b"text/event-stream"


@lru_cache(maxsize=64)
def negotiate_media_type(accept: bytes) -> bytes:
    """Return the first supported media type with the highest quality in `accept`, or else JSON."""
    weights = {}
    for entry in accept.lower().split(b","):
        name, weight = entry.partition(b";")[0].strip(), re.search(rb"; *q=(\d(\.\d*)?)", entry)
        if name in (JSON, GRAPHQL_JSON, EVENT_STREAM):
            weights[name] = float(weight[1]) if weight else 1
    return max(filter(weights.get, weights), key=weights.__getitem__, default=JSON)


def _create_request_size_error() -> LimitExceeded:
    return LimitExceeded(
        f"The request exceeds the limit of {limits.REQUEST_BYTES >> 20} MiB or "
        f"{limits.REQUEST_VALUES:,} JSON values. Split it, or use `threadfold import`."
    )


async def read_body(receive: Receive, content_length: bytes) -> bytes:
    """Read the request body, and raise LimitExceeded if it exceeds `limits.REQUEST_BYTES`.

    Starlette's own limit responds in plain text, but clients need an error code.
    """
    if content_length.isdigit() and int(content_length) > limits.REQUEST_BYTES:
        raise _create_request_size_error()
    chunks, size, has_more = [], 0, True
    while has_more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        size, has_more = size + len(chunks[-1]), message.get("more_body", False)
        if size > limits.REQUEST_BYTES:
            raise _create_request_size_error()
    return b"".join(chunks)


def _count_delimiters(text: str) -> int:
    return sum(map(text.count, ",[{"))


def _check_value_count(text: str) -> None:
    """Raise LimitExceeded if `text` contains too many JSON values, without parsing it.

    Ten million empty lists fit in one request, and would occupy a gigabyte once parsed.
    """
    if _count_delimiters(text) > limits.REQUEST_VALUES:
        unescaped = text.replace("\\\\", "").replace('\\"', "")
        if unescaped.count('"') > 4 * limits.REQUEST_VALUES:
            raise _create_request_size_error()
        if _count_delimiters("".join(unescaped.split('"')[::2])) > limits.REQUEST_VALUES:
            raise _create_request_size_error()


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a valid JSON number")


# Unlike orjson, this decoder accepts unpaired surrogates and integers of any size.
_decode_json = json.JSONDecoder(parse_constant=_reject_constant).decode


def _parse_json(data: bytes | str) -> Any:
    try:
        text = data if isinstance(data, str) else data.decode("utf-8-sig", "surrogatepass")
        if len(text) > limits.REQUEST_VALUES:
            _check_value_count(text)
        return _decode_json(text)
    except RecursionError:
        raise LimitExceeded(
            "The request's JSON is nested too deeply for the parser's recursion limit. Flatten it."
        ) from None
    except ValueError as error:
        raise InvalidInput(f"The request is not valid JSON in UTF-8: {error}.") from None


def decode_request(data: bytes | str) -> dict[str, Any]:
    if not isinstance(request := _parse_json(data), dict):
        raise InvalidInput(
            f"The request body must be a JSON object, but is {describe_type(request)}. Use the "
            'form {"query": "{ models }"}.'
        )
    return request


def parse_query_parameters(parameters: Mapping[str, str]) -> dict[str, Any]:
    """Convert a GET request's query `parameters` to the equivalent POST body."""
    request: dict[str, Any] = {name: value for name, value in parameters.items() if value}
    for name in request.keys() & {"variables", "extensions"}:
        request[name] = _parse_json(request[name])
        if not isinstance(request[name], dict | None):
            raise InvalidInput(
                f"`{name}` must be a JSON object, but is {describe_type(request[name])}."
            )
    return request


def encode_response(response: Any) -> bytes:
    """Encode `response` as JSON for any transport, and count its errors in the metrics."""
    payload = response.get("payload", response)
    for error in payload if isinstance(payload, list) else (payload or {}).get("errors", ()):
        metrics.errors.labels(error.get("extensions", {}).get("code", "INVALID_INPUT")).inc()
    return orjson.dumps(response)
