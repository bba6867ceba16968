"""Checking credentials, and signing in with google-auth and MSAL against mock servers."""

import json
import logging
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from urllib.parse import parse_qsl

import jwt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from support.source_servers import SourceServer
from support.source_servers import fetcher as fetcher
from support.source_servers import fetcher_factory as fetcher_factory
from support.source_servers import server as server
from threadfold.adapters.sources import check_credential
from threadfold.core.errors import InvalidInput, SourceFailed

KEY = rsa.generate_private_key(65537, 2048)
KEY_PEM = KEY.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


@pytest.fixture
def secure_server(server, tmp_path, monkeypatch):
    """A mock server with TLS, which MSAL requires."""
    name = x509.Name.from_rfc4514_string("CN=mock-server")
    day, now = timedelta(days=1), datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, KEY.public_key(), 1, now - day, now + day)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
        )
        .sign(KEY, SHA256())
    )
    file = tmp_path / "mock-server.pem"
    file.write_bytes(certificate.public_bytes(Encoding.PEM) + KEY_PEM)
    monkeypatch.setenv("SSL_CERT_FILE", str(file))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(file)
    with SourceServer(tls) as mock_server:
        yield mock_server


@pytest.fixture(params=["GOOGLE_DRIVE", "SHAREPOINT"])
def authenticated_fetcher(request, secure_server, fetcher_factory):
    """A function that fetches a file with a client secret and returns the bearer token used."""
    kind, server = request.param, secure_server
    fetcher = fetcher_factory((), server.endpoints)
    token_uri = server.add_token_endpoint()
    if kind == "SHAREPOINT":
        link = server.add_sharepoint_file("a.txt", "Text")
        fields = {"tenant_id": "tenant", "authority": server.url}
    else:
        link = server.add_drive_file("id", "Plan", "Text")
        fields = {"type": "authorized_user", "refresh_token": "r", "token_uri": token_uri}

    def fetch_with_secret(secret):
        credential_json = json.dumps(fields | {"client_id": "app", "client_secret": secret})
        assert fetcher(kind, link, check_credential(kind, credential_json)).text == "Text"
        return next(recorded.token for recorded in reversed(server.requests) if recorded.token)

    return fetch_with_secret


def test_a_token_is_reused_only_for_the_same_secret(authenticated_fetcher, caplog):
    caplog.set_level(logging.DEBUG)
    first, second = authenticated_fetcher("secret-one"), authenticated_fetcher("secret-two")
    assert first != second
    assert (authenticated_fetcher("secret-one"), authenticated_fetcher("secret-two")) == (
        first,
        second,
    )
    assert first not in caplog.text
    assert "secret-one" not in caplog.text


def test_an_expiring_token_is_renewed(secure_server, authenticated_fetcher):
    secure_server.add_token_endpoint(lifetime=1)
    assert authenticated_fetcher("secret") != authenticated_fetcher("secret")


def test_a_revoked_token_is_not_retried(secure_server, authenticated_fetcher):
    revoked = authenticated_fetcher("secret")
    secure_server.tokens.remove(revoked)
    with pytest.raises(SourceFailed, match="invalid or has expired"):
        authenticated_fetcher("secret")
    assert authenticated_fetcher("secret") != revoked


def test_a_rejected_credential_error_names_the_command_and_an_outage_error_does_not(
    secure_server, authenticated_fetcher
):
    with pytest.raises(SourceFailed, match=r"was refused.*threadfold credential set GROUP"):
        authenticated_fetcher("wrong")
    secure_server.inject_failure("/tenant", 500)
    with pytest.raises(SourceFailed, match=r"500.*Retry later"):
        authenticated_fetcher("secret")


def test_a_service_account_requests_the_read_only_scope(server, fetcher):
    key_file = {
        "type": "service_account",
        "client_email": "reader@project.example",
        "private_key": KEY_PEM.decode(),
        "token_uri": server.add_token_endpoint(),
    }
    credential = check_credential("GOOGLE_DRIVE", "\ufeff" + json.dumps(key_file, indent=2))
    assert (
        fetcher("GOOGLE_DRIVE", server.add_drive_file("id", "Plan", "Text"), credential).text
        == "Text"
    )
    assertion = dict(parse_qsl(server.requests[0].body.decode()))["assertion"]
    claims = jwt.decode(
        assertion, jwt.Key.load(KEY.public_key(), "RS256"), options={"verify_aud": False}
    )
    assert claims["scope"] == "https://www.googleapis.com/auth/drive.readonly"


def test_an_untrusted_certificate_is_refused(secure_server, fetcher, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(SourceFailed, match="certificate that is not trusted"):
        fetcher("URL", secure_server.add_page("/a", "Text"))


def test_a_missing_credential_names_the_command(server, fetcher):
    links = {
        "HUBSPOT": server.add_hubspot_record(1, {"name": "Acme"}),
        "SHAREPOINT": server.add_sharepoint_file("a.txt", "Text"),
        "GOOGLE_DRIVE": server.add_drive_file("id", "Plan", "Text"),
    }
    for kind, link in links.items():
        with pytest.raises(SourceFailed, match=f"`threadfold credential set GROUP {kind}`"):
            fetcher(kind, link)
    assert server.requests == []


@pytest.mark.parametrize("pasted", ["pat-1\r\n", "\ufeffpat-1", "Bearer pat-1", ' "pat-1" '])
def test_whitespace_around_a_token_is_trimmed(pasted):
    assert check_credential("hubspot", pasted) == "pat-1"


def test_azure_cli_output_is_accepted_as_a_credential():
    credential_json = '{"appId": "a", "displayName": "Reader", "password": "p", "tenant": "t"}'
    assert json.loads(check_credential("SHAREPOINT", credential_json)) == {
        "tenant_id": "t",
        "client_id": "a",
        "client_secret": "p",
        "authority": "https://login.microsoftonline.com",
    }


@pytest.mark.parametrize(
    ("kind", "secret", "cause"),
    [
        ("URL", "hunter2", "takes no credential"),
        ("HUBSPOT", " \n", "is malformed"),
        ("HUBSPOT", "hunter2\nHeader: 1", "is malformed"),
        ("REPOSITORY", '{"token": "hunter2"}', "is malformed"),
        ("SHAREPOINT", '{"client_secret": "hunter2"', "not valid JSON"),
        ("SHAREPOINT", '{"client_id": "a", "client_secret": "hunter2"}', "lacks tenant_id"),
        ("GOOGLE_DRIVE", '{"installed": {"client_secret": "hunter2"}}', "missing or invalid"),
        (
            "GOOGLE_DRIVE",
            '{"type":"service_account","client_email":"a","token_uri":"b","private_key":"hunter2"}',
            "missing or invalid",
        ),
    ],
)
def test_a_malformed_credential_is_refused_without_being_quoted(kind, secret, cause):
    with pytest.raises(InvalidInput, match=cause) as raised:
        check_credential(kind, secret)
    assert "hunter2" not in str(raised.value)
