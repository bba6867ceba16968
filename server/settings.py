"""The settings, read from THREADFOLD_* environment variables and listed in docs/settings.md."""

import re
from typing import Annotated, Any, Literal, Self

from platformdirs import user_data_path
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from ..core.errors import InvalidInput
from ..core.limits import NAME_CHARACTERS

PREFIX = "THREADFOLD_"


def _parse_list(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return [item.strip() for item in value.split(",") if item.strip()]


def _parse_mapping(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return dict(item.partition("=")[::2] for item in _parse_list(value))


def _normalize_origin(text: str) -> str:
    """Validate an origin, and normalise it to the form of a browser's `Origin` header."""
    if not re.fullmatch(r"\*|[a-zA-Z][\w+.-]*://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?/?", text):
        raise ValueError(
            f"{text[:100]!r} is not an origin. Use a scheme and a host, such as "
            "https://app.example.com"
        )
    return text.removesuffix("/").lower()


def _validate_http_url(text: str) -> str:
    if not re.match(r"https?://[^/\s]", text, re.IGNORECASE):
        raise ValueError("the URL must start with http:// or https://")
    return text


Origin = Annotated[str, AfterValidator(_normalize_origin)]
HttpUrl = Annotated[str, AfterValidator(_validate_http_url)]
CommaSeparatedList = Annotated[list[str], NoDecode, BeforeValidator(_parse_list)]
Secret = Annotated[SecretStr, Field(min_length=32)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, allow_inf_nan=False, protected_namespaces=()
    )

    database_url: str = Field(
        default_factory=lambda: f"sqlite:///{user_data_path('threadfold') / 'threadfold.db'}"
    )
    secret_key: Secret | None = None
    log_level: Annotated[
        Literal["DEBUG", "INFO", "WARNING", "ERROR"], BeforeValidator(str.upper)
    ] = "INFO"

    model: str | None = None
    models: CommaSeparatedList = []
    api_base: HttpUrl | None = None
    model_window: PositiveInt | None = None
    model_reply_tokens: PositiveInt | None = None
    model_timeout_seconds: PositiveFloat = 120
    model_concurrency: PositiveInt = 8

    allowed_source_hosts: CommaSeparatedList = []
    source_endpoints: Annotated[dict[str, str], NoDecode, BeforeValidator(_parse_mapping)] = {}
    source_cache_seconds: NonNegativeFloat = 60

    cors_origins: Annotated[list[Origin], NoDecode, BeforeValidator(_parse_list)] = []
    jwt_secret: Secret | None = None
    jwt_jwks_url: HttpUrl | None = None
    jwt_issuer: str | None = None
    jwt_audience: CommaSeparatedList = []
    jwt_audience_claim: Literal["aud", "azp", "client_id"] = "aud"
    jwt_group_claim: str = "group"
    jwt_group_prefix: str = ""
    jwt_group: Annotated[str, Field(max_length=NAME_CHARACTERS)] | None = None

    jobs_per_group: PositiveInt = 4
    replies_per_group: PositiveInt = 200
    subscriptions_per_group: PositiveInt = 2000

    @model_validator(mode="after")
    def _check_jwt_settings(self) -> Self:
        if self.jwt_secret and self.jwt_jwks_url:
            raise ValueError(f"set {PREFIX}JWT_SECRET or {PREFIX}JWT_JWKS_URL, not both")
        if (self.jwt_secret or self.jwt_jwks_url) and not (self.jwt_issuer and self.jwt_audience):
            raise ValueError(f"user JWTs also require {PREFIX}JWT_ISSUER and {PREFIX}JWT_AUDIENCE")
        if self.jwt_group and self.model_fields_set & {"jwt_group_claim", "jwt_group_prefix"}:
            raise ValueError(
                f"set {PREFIX}JWT_GROUP or the group claim settings ({PREFIX}JWT_GROUP_CLAIM, "
                f"{PREFIX}JWT_GROUP_PREFIX), not both"
            )
        return self


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        first_error = error.errors()[0]
        name = (
            f"{PREFIX}{str(first_error['loc'][0]).upper()}"
            if first_error["loc"]
            else "The settings"
        )
        raise InvalidInput(f"{name}: {first_error['msg'].removeprefix('Value error, ')}.") from None
