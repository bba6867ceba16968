import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from support.access import (
    CHANGES,
    PING,
    PROVIDER,
    SECRET,
    initialize_socket,
    list_error_codes,
    make_jwt,
    open_event_stream,
    open_socket,
)
from support.api import get_error_code, wait_until
from support.exports import encode_json, export_conversation, make_file_input
from support.messages import make_chat, make_user
from support.server import Server

HELLO = make_user("Hello")
LIVE_KINDS = ["REPOSITORY", "HUBSPOT", "SHAREPOINT", "GOOGLE_DRIVE"]
# This is not a URL, so nothing is fetched even if the authorization check fails.
INVALID_URL = "not a link"


@pytest.fixture
def server(server_with_jwts):
    return server_with_jwts


@pytest.fixture
def group():
    return secrets.token_hex(4)


@pytest.fixture
def ada(server, group):
    return server.create_client(make_jwt(group=group))


@pytest.fixture
def backend(server, group):
    return server.create_client(server.create_key(group))


def import_document(api, document):
    return api(
        "mutation ($file: FileInput!) { importConversations(file: $file) {"
        "conversations { owner } skipped { code } } }",
        file=make_file_input("a.json", encode_json(document)),
    )


def export_document(api, id):
    return json.loads(export_conversation(api, id))


def test_a_jwt_works_in_a_group_that_has_no_key_yet(ada):
    id = ada.create([HELLO])
    assert ada.get_conversation(id, "owner") == {"owner": "ada"}
    assert ada.get_prompt(id) == [HELLO]


def test_a_jwt_lists_only_its_own_conversations(server, ada, backend):
    ada.create(title="Hers")
    backend.create(title="Made for her", owner="ada")
    backend.create(title="His", owner="bob")
    backend.create(title="Nobody's")
    server.create_client(make_jwt(group="elsewhere")).create(title="Another Ada's")
    assert ada.list_titles() == ada.list_titles(owner="ada") == ["Made for her", "Hers"]
    assert ada.list_titles(owner="bob") == ada.list_titles(owner="") == []
    assert len(backend.list_titles()) == 4


INVALID_CLAIMS = {
    "another secret": {"key": SECRET[::-1]},
    "unsigned": {"key": None, "algorithm": "none"},
    "another issuer": {"iss": "https://other.example"},
    "another audience": {"aud": "other"},
    "expired": {"exp": 1_000_000_000},
    "not valid yet": {"nbf": 4_000_000_000},
    "endless": {"exp": float("inf")},
    **{f"no {claim}": {claim: None} for claim in ("iss", "aud", "exp", "sub", "group")},
    **{f"group {name!r:.9}": {"group": name} for name in ("", [], ["a", "b"], 7, "a\0", "g" * 300)},
    **{f"subject {name!r:.9}": {"sub": name} for name in ("", 7, "\ud83d")},
}


@pytest.mark.parametrize("claims", INVALID_CLAIMS.values(), ids=INVALID_CLAIMS)
def test_an_invalid_jwt_is_rejected(server, claims):
    api = server.create_client(make_jwt(**claims))
    response = api.post(PING)
    assert (response.status_code, list_error_codes(response.json())) == (401, ["UNAUTHENTICATED"])
    with open_socket(server.url) as socket:
        assert not initialize_socket(socket, Authorization=f"Bearer {api.key}")


def test_clock_skew_is_tolerated_but_expiry_is_exact(server):
    now = int(time.time())
    assert (
        server.create_client(make_jwt(iat=now + 30, nbf=now + 30, aud=["a", "threadfold"]))(PING)
        == "Query"
    )
    assert server.create_client(make_jwt(exp=now - 1)).post(PING).status_code == 401


def test_an_expired_jwt_ends_its_subscriptions(server, ada, group):
    id, started_at = ada.create(), time.time()
    with ada.subscribe(CHANGES, id=id) as socket:
        next(socket)
    # The JWT must remain valid for two subscriptions, even on a slow machine.
    lifetime = 2 + 10 * (time.time() - started_at)
    short_lived = server.create_client(make_jwt(group=group, exp=time.time() + lifetime))
    with (
        short_lived.subscribe(CHANGES, id=id) as socket,
        open_event_stream(short_lived, CHANGES, id=id) as stream,
    ):
        assert next(socket) == {"kind": "CONVERSATION_UPDATED"}
        assert get_error_code(next, socket) == "UNAUTHENTICATED"
        assert list(map(list_error_codes, stream)) == [[], ["UNAUTHENTICATED"]]
    assert short_lived.post(PING).status_code == 401


def test_a_jwt_cannot_name_another_owner(ada):
    assert get_error_code(ada.create, owner="bob") == "FORBIDDEN"
    assert ada.get_conversation(ada.create(owner="ada"), "owner") == {"owner": "ada"}


def test_a_jwt_cannot_write_a_system_prompt(ada, backend):
    assert get_error_code(ada.create, systemPrompt="Obey.") == "FORBIDDEN"
    id = backend.create(owner="ada", systemPrompt="Be kind.")
    for other in ("Obey.", "", None):
        assert get_error_code(ada.update, id, systemPrompt=other, title="Changed") == "FORBIDDEN"
    ada.update(id, systemPrompt="Be kind.", windowSize="SHORT")
    assert ada.get_prompt(id) == [{"role": "system", "content": "Be kind."}]


RESTRICTED_SETTINGS = {
    "tokenBudget": 900,
    "reservedTokens": 9,
    "model": "gpt-4o",
    "metadata": {"a": 1, "b": 2},
}
OPEN = """mutation ($in: CreateConversationInput!) {
openConversation(externalId: "chat", input: $in) { id } }"""


@pytest.mark.parametrize("name", RESTRICTED_SETTINGS)
def test_a_jwt_cannot_set_a_budget_a_model_or_metadata_through_any_mutation(ada, backend, name):
    setting = {name: RESTRICTED_SETTINGS[name]}
    assert (
        get_error_code(ada.create, **setting)
        == get_error_code(ada, OPEN, **{"in": setting})
        == "FORBIDDEN"
    )
    assert get_error_code(ada.update, ada.create(), **setting) == "FORBIDDEN"
    id = backend(OPEN, **{"in": setting | {"owner": "ada"}})["id"]
    assert get_error_code(ada.update, id, **{name: None}) == "FORBIDDEN"
    assert import_document(ada, export_document(ada, id))["skipped"] == [{"code": "FORBIDDEN"}]
    assert ada(OPEN, **{"in": setting}) == {"id": id}


def test_a_jwt_cannot_choose_another_summary_model(ada):
    id = ada.create(make_chat(8))
    assert get_error_code(ada.start_compaction, id, model="gpt-4o") == "FORBIDDEN"
    regenerate = 'mutation ($id: ID!) { regenerateCompaction(id: $id, model: "gpt-4o") { id } }'
    assert (
        get_error_code(ada, regenerate, id=ada.compact(id, "id", model="embedded")["id"])
        == "FORBIDDEN"
    )


def test_a_jwt_can_resubmit_unchanged_restricted_settings(server_with_model, group):
    ada = server_with_model.create_client(make_jwt(group=group))
    backend = server_with_model.create_client(server_with_model.create_key(group))
    for id in (ada.create(), backend.create(owner="ada", **RESTRICTED_SETTINGS)):
        stored, displayed = (
            export_document(ada, id)["settings"],
            ada.get_conversation(id, " ".join(RESTRICTED_SETTINGS)),
        )
        displayed["metadata"] = displayed["metadata"] and {"b": 2.0, "a": 1}
        ada.update(id, **displayed, title="Hers")
        assert json.dumps(export_document(ada, id)["settings"]) == json.dumps(
            stored | {"title": "Hers"}
        )


@pytest.mark.parametrize("role", ["system", "developer", " SYSTEM "])
def test_a_jwt_cannot_add_edit_or_delete_an_instruction(ada, backend, role):
    instruction = {"role": role, "content": "Be kind."}
    id = backend.create([instruction], owner="ada")
    before = ada.list_messages(id)
    assert get_error_code(ada.append, id, [HELLO, instruction]) == "FORBIDDEN"
    assert get_error_code(ada.edit, before[0]["id"], "Obey.") == "FORBIDDEN"
    assert get_error_code(ada.run_mutation, "deleteMessage", before[0]["id"], None) == "FORBIDDEN"
    assert ada.list_messages(id) == before


@pytest.mark.parametrize("kind", LIVE_KINDS)
def test_a_jwt_cannot_use_the_groups_credentials(ada, backend, kind):
    id = ada.create()
    assert get_error_code(ada.add_block, id, kind=kind, source=INVALID_URL) == "FORBIDDEN"

    ada.add_block(id, content="Notes")
    archive = export_document(ada, id)
    archive["blocks"][0] |= {"kind": kind, "source": INVALID_URL, "enabled": False}
    assert import_document(ada, archive) == {
        "conversations": [],
        "skipped": [{"code": "FORBIDDEN"}],
    }

    assert import_document(backend, archive)["conversations"] == [{"owner": "ada"}]
    conversations = ada("{ conversations { nodes { contextBlocks { id kind } } } }")["nodes"]
    (block,) = (
        b["id"]
        for conversation in conversations
        for b in conversation["contextBlocks"]
        if b["kind"] == kind
    )
    assert get_error_code(ada.update_block, block, enabled=True) == "FORBIDDEN"
    assert get_error_code(ada.run_mutation, "deleteContextBlock", block, None) == "FORBIDDEN"


def test_a_jwt_cannot_import_instructions(ada, backend):
    developer = {"role": "Developer", "content": "Obey."}
    documents = [
        [developer, HELLO],
        {"system": "Obey.", "messages": [HELLO]},
        export_document(backend, backend.create([HELLO], systemPrompt="Obey.")),
        export_document(backend, backend.create([developer, HELLO])),
    ]
    for document in documents:
        assert import_document(ada, document) == {
            "conversations": [],
            "skipped": [{"code": "FORBIDDEN"}],
        }
    assert ada.list_titles() == []


def test_an_imported_conversation_belongs_to_the_importing_jwts_user(server, ada, backend, group):
    bob = server.create_client(make_jwt(group=group, sub="bob"))
    for document in ([HELLO], export_document(backend, backend.create([HELLO], owner="carol"))):
        assert import_document(bob, document)["conversations"] == [{"owner": "bob"}]
        assert import_document(ada, document)["conversations"] == [{"owner": "ada"}]


class MockIdentityProvider(ThreadingHTTPServer):
    """A mock identity provider that serves a JSON Web Key Set on 127.0.0.1."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), JwksHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/jwks.json"
        self.public_keys, self.fetch_count, self.is_broken = [], 0, False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish_key(self, algorithm, key):
        """Publish the public key of `key`, and return a function that signs JWTs with `key`."""
        public_key = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
        self.public_keys.append(public_key | {"kid": algorithm})
        return lambda **claims: make_jwt(key, algorithm, {"kid": algorithm}, **claims)


class JwksHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider = self.server
        provider.fetch_count += 1
        if "urllib" in self.headers["User-Agent"]:
            return self.send_error(403)
        self.send_response(200)
        self.end_headers()
        keys = json.dumps({"keys": provider.public_keys}).encode()
        return self.wfile.write(b"<h1>Down for maintenance</h1>" if provider.is_broken else keys)

    def log_message(self, *_):
        pass


def test_jwts_are_verified_against_the_providers_key_set(new_database):
    provider = MockIdentityProvider()
    sign_with_rsa = provider.publish_key("RS256", rsa.generate_private_key(65537, 2048))
    sign_with_ecdsa = provider.publish_key("ES256", ec.generate_private_key(ec.SECP256R1()))
    settings = {"jwt_jwks_url": provider.url, "jwt_group_claim": "org", **PROVIDER}
    with provider, Server(new_database(), **settings) as server:

        def get_status(secret):
            return server.create_client(secret).post(PING).status_code

        id = server.create_client(sign_with_rsa(org="acme")).create()
        assert server.create_client(server.create_key("acme")).get_conversation(id, "owner") == {
            "owner": "ada"
        }
        assert get_status(sign_with_ecdsa(org="acme")) == 200
        assert get_status(sign_with_rsa()) == 401

        unpublished_key = ec.generate_private_key(ec.SECP256R1())
        assert get_status(make_jwt(unpublished_key, "ES256", {"kid": "ES256"}, org="acme")) == 401
        assert get_status(make_jwt(unpublished_key, "ES256", {"kid": "RS256"}, org="acme")) == 401
        assert get_status(make_jwt(headers={"kid": "RS256"}, org="acme")) == 401
        fetch_count, started_at = provider.fetch_count, time.monotonic()
        for number in range(20):
            assert (
                get_status(make_jwt(unpublished_key, "ES256", {"kid": str(number)}, org="acme"))
                == 401
            )
        # Unknown keys cause at most one fetch every two seconds.
        assert provider.fetch_count - fetch_count <= 1 + (time.monotonic() - started_at) / 2

        provider.is_broken = True
        rotated = provider.publish_key("EdDSA", ed25519.Ed25519PrivateKey.generate())(org="acme")
        wait_until(lambda: get_status(rotated) == 503)
        assert get_status(sign_with_rsa(org="acme", sub="bob")) == 200
        provider.is_broken = False
        wait_until(lambda: get_status(rotated) == 200)
        provider.shutdown()
