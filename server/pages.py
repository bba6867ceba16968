"""The browser endpoints: the console's static files, sign-in and sign-out."""

from html import escape
from pathlib import Path
from string import Template
from typing import Any, override

from starlette.requests import HTTPConnection, Request
from starlette.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from starlette.staticfiles import StaticFiles
from strawberry.http.websocket_origin import is_same_origin

from ..core.errors import Unauthenticated, Unavailable
from .auth import SESSION_PREFIX, SESSION_SECONDS, parse_bearer_secret

WEB_DIRECTORY = Path(__file__).parent.parent / "web"
_SIGN_IN_ERROR_TEMPLATE = Template((WEB_DIRECTORY / "shell" / "refused.html").read_text("utf-8"))

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_SECURITY_HEADERS = {
    "Content-Security-Policy": _CONTENT_SECURITY_POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class ConsoleFiles(StaticFiles):
    @override
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_SECURITY_HEADERS)
        return response


async def serve_console(_: Request) -> Response:
    return FileResponse(WEB_DIRECTORY / "index.html", headers=_SECURITY_HEADERS)


def build_graphiql_response() -> Response:
    # The Monaco editor writes inline styles and loads an icon font.
    policy = _CONTENT_SECURITY_POLICY.replace(
        "style-src 'self'", "style-src 'self' 'unsafe-inline'; font-src 'self'"
    )
    headers = _SECURITY_HEADERS | {"Content-Security-Policy": policy}
    return FileResponse(WEB_DIRECTORY / "graphiql" / "index.html", headers=headers)


def _get_cookie_name(connection: HTTPConnection) -> str:
    # Browsers share cookies between ports, and two servers may run on one machine.
    port = connection.headers.get("host", "").rpartition(":")[2]
    return f"threadfold_{port if port.isascii() and port.isdigit() else 0}"


def _is_trusted_origin(connection: HTTPConnection) -> bool:
    """Return whether the request is same-origin or was not initiated by a web page."""
    headers = connection.headers
    if site := headers.get("sec-fetch-site"):
        return site in ("same-origin", "none")
    return "origin" not in headers or is_same_origin(headers["origin"], headers.get("host"))


def get_session_secret(connection: HTTPConnection) -> str:
    """Return the cookie's session secret, or "" if there is none or the request is cross-origin.

    An API key in the cookie is ignored, because signing out could not invalidate it.
    """
    secret = connection.cookies.get(_get_cookie_name(connection), "")
    return secret if secret.startswith(SESSION_PREFIX) and _is_trusted_origin(connection) else ""


def _set_cookie(request: Request, response: Response, secret: str, max_age: int) -> Response:
    response.headers["Cache-Control"] = "no-store"
    response.set_cookie(
        _get_cookie_name(request),
        secret,
        max_age=max_age,
        secure=request.url.scheme == "https",
        httponly=True,
        samesite="strict",
    )
    return response


def _build_sign_in_error(status: int, reason: str) -> Response:
    return HTMLResponse(
        _SIGN_IN_ERROR_TEMPLATE.substitute(reason=escape(reason)), status, _SECURITY_HEADERS
    )


async def sign_in(request: Request) -> Response:
    # This prevents login CSRF, in which another site signs a visitor in to the attacker's group and
    # reads what the visitor writes.
    if not _is_trusted_origin(request):
        return _build_sign_in_error(
            403, "The sign-in link was opened from another site. Paste it into the address bar."
        )
    if request.method == "POST":
        secret, response = (
            parse_bearer_secret(request.headers.get("authorization")),
            Response(status_code=204),
        )
    else:
        secret = request.query_params.get("token", "")
        to_graphiql = request.query_params.get("to") == "graphiql"
        response = RedirectResponse("/graphql" if to_graphiql else "/", 303)
    try:
        session = await request.state.authenticator.sign_in(secret, get_session_secret(request))
    except Unauthenticated:
        return _build_sign_in_error(
            401,
            "The sign-in link is incomplete, expired or revoked. Sign in with an API key instead.",
        )
    except Unavailable as error:
        return _build_sign_in_error(503, str(error))
    return _set_cookie(request, response, session, SESSION_SECONDS)


async def sign_out(request: Request) -> Response:
    if not _is_trusted_origin(request):
        return Response(status_code=403)
    if session := get_session_secret(request):
        try:
            await request.state.authenticator.sign_out(session)
        except Unavailable:
            return Response(status_code=503)
    return _set_cookie(request, Response(status_code=204), "", 0)
