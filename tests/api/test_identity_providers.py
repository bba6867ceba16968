"""Each identity provider's default JWT works with the documented settings."""

import asyncio

import pytest
from pydantic import ValidationError
from support.access import JWT_SETTINGS, make_jwt
from threadfold.core.errors import Unauthenticated
from threadfold.core.records import Actor
from threadfold.server.settings import Settings
from threadfold.server.tokens import JwtVerifier

APP = "https://app.example"
# Each provider's settings, and its claims for the group "acme".
PROVIDERS = {
    "Clerk": (
        {"audience_claim": "azp", "audience": f"https://www.example,{APP}", "group_claim": "o.id"},
        {"aud": None, "azp": APP, "o": {"id": "acme", "rol": "admin"}, "sts": "active", "v": 2},
    ),
    "Cognito": (
        {"audience_claim": "client_id", "audience": "7a1b", "group_claim": "cognito:groups"},
        {"aud": None, "client_id": "7a1b", "cognito:groups": ["acme"], "token_use": "access"},
    ),
    "Keycloak": (
        {"audience_claim": "azp", "audience": "chat", "group_claim": "groups", "group_prefix": "/"},
        {"aud": "account", "azp": "chat", "groups": ["/acme"], "typ": "Bearer"},
    ),
    "a claim with dots in its name": ({"group_claim": f"{APP}/org"}, {f"{APP}/org": "acme"}),
    "several groups": ({"group_prefix": "org-"}, {"group": ["admins", "org-acme"]}),
    "one tenant": ({"group": "acme"}, {}),
}


def verify_provider_jwt(provider, **changes):
    settings, claims = PROVIDERS[provider]
    settings = JWT_SETTINGS | {f"jwt_{name}": value for name, value in settings.items()}
    token = make_jwt(**{"group": None} | claims | changes)
    return asyncio.run(JwtVerifier(Settings(**settings)).verify_token(token))[0]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_default_jwt_is_accepted(provider):
    assert verify_provider_jwt(provider) == Actor("acme", "ada")


@pytest.mark.parametrize("provider", PROVIDERS)
def test_another_applications_jwt_is_rejected(provider):
    settings = PROVIDERS[provider][0]
    claim, audience = settings.get("audience_claim", "aud"), settings.get("audience", "threadfold")
    audience = audience.split(",")[-1]
    # The audience is accepted only in the configured claim, and only as an exact match.
    other_claims = dict.fromkeys(["aud", "azp", "client_id"], audience)
    for wrong_audience in ("other", None, "", [], audience[:-1], f"{audience}.evil", {audience: 1}):
        with pytest.raises(Unauthenticated, match=f"`{claim}`"):
            verify_provider_jwt(provider, **other_claims | {claim: wrong_audience})
    with pytest.raises(Unauthenticated, match="issuer"):
        verify_provider_jwt(provider, iss="https://other.example")


@pytest.mark.parametrize(
    ("provider", "changes", "cause"),
    [
        ("Clerk", {"o": None}, "`o.id`.* names 0"),
        ("Clerk", {"o": "acme"}, "`o.id`.* names 0"),
        ("Clerk", {"sts": "pending"}, "not finished"),
        ("Cognito", {"cognito:groups": ["acme", "admins"]}, "GROUP_PREFIX.* names 2"),
        ("several groups", {"group": ["admins"]}, "names 0"),
        ("several groups", {"group": ["org-"]}, "1 to 256 characters"),
    ],
)
def test_a_jwt_error_names_its_cause(provider, changes, cause):
    with pytest.raises(Unauthenticated, match=cause):
        verify_provider_jwt(provider, **changes)


def test_a_jwt_cannot_override_the_configured_group():
    assert verify_provider_jwt("one tenant", group="other").group == "acme"


def test_a_group_and_a_claim_for_it_cannot_both_be_set():
    with pytest.raises(ValidationError, match="not both"):
        Settings(**JWT_SETTINGS, jwt_group="acme", jwt_group_claim="groups")
