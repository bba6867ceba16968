"""One HTTP request and response, with SSRF protection and a size limit.

Requests use httpx's transports directly, because its client would store cookies, use proxy
variables and log each URL.
"""

import logging
import zlib
from collections.abc import Iterable

import httpx
from ssrfguard import Policy, SSRFGuardError
from ssrfguard.httpx import AsyncSafeTransport

from ...core.errors import SourceFailed
from ..documents.limits import format_mebibytes

# At DEBUG, httpcore logs response headers, and a redirect's Location can be a signed address.
logging.getLogger("httpcore").setLevel(logging.INFO)


class ResponseTooLarge(SourceFailed):
    pass


class Network:
    def __init__(self, allowed_hosts: Iterable[str]) -> None:
        self._allowed = {_parse_host_and_port(entry) for entry in allowed_hosts if entry.strip()}
        tls = httpx.create_ssl_context()
        any_port = Policy(allowed_ports=frozenset(range(1, 65536)))
        self._guarded = AsyncSafeTransport(policy=any_port, verify=tls)
        self._direct = httpx.AsyncHTTPTransport(verify=tls)

    async def send_request(
        self, request: httpx.Request, max_bytes: int, trusted_host: str | None
    ) -> httpx.Response:
        """Send `request`. Errors include only the host, because the rest of a URL can be secret."""
        host = request.url.host
        port = request.url.port or (443 if request.url.scheme == "https" else 80)
        is_allowed = host == trusted_host or self._allowed & {(host, None), (host, port)}
        request.headers.update({"Accept-Encoding": "gzip", "User-Agent": "Threadfold"})
        try:
            transport = self._direct if is_allowed else self._guarded
            response = await transport.handle_async_request(request)
            try:
                body = await _read_body(response, host, max_bytes)
            finally:
                await response.aclose()
        except SSRFGuardError:
            raise SourceFailed(
                f"{host} is not a public address. "
                "An operator can allow it in THREADFOLD_ALLOWED_SOURCE_HOSTS."
            ) from None
        except httpx.ConnectError as error:
            is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            cause = "has a certificate that is not trusted" if is_untrusted else "cannot be reached"
            raise SourceFailed(
                f"{host} {cause}. Check the URL in `source`, or retry later."
            ) from None
        except httpx.HTTPError, OSError, zlib.error:
            raise SourceFailed(
                f"{host} sent a malformed or incomplete response. Retry later."
            ) from None
        response.headers.pop("Content-Encoding", None)
        return httpx.Response(
            response.status_code, headers=response.headers, content=body, request=request
        )

    async def aclose(self) -> None:
        await self._guarded.aclose()
        await self._direct.aclose()


def _parse_host_and_port(entry: str) -> tuple[str, int | None]:
    address = entry.strip().rpartition("://")[2].rstrip("/").lower()
    host, colon, port = address.rpartition(":")
    if colon and port.isdecimal() and (":" not in host or host.endswith("]")):
        return host.strip("[]"), int(port)
    return address.strip("[]"), None


async def _read_body(response: httpx.Response, host: str, max_bytes: int) -> bytes:
    size_error = ResponseTooLarge(
        f"{host} sent more than {format_mebibytes(max_bytes)}. Set `source` to the URL of a "
        "smaller resource."
    )
    if int(response.headers.get("Content-Length", 0)) > max_bytes:
        raise size_error
    # httpx would inflate each chunk whole, however far it expands.
    is_compressed = response.headers.get("Content-Encoding", "").lower() in (
        "gzip",
        "x-gzip",
        "deflate",
    )
    decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += (
            decompressor.decompress(chunk, max_bytes + 1 - len(body)) if is_compressed else chunk
        )
        if max(len(body), response.num_bytes_downloaded) > max_bytes:
            raise size_error
    if is_compressed and body and not decompressor.eof:
        raise zlib.error
    return bytes(body)
