"""Encryption of live source credentials, with a secret that is not stored in the database."""

import base64
from collections.abc import Callable
from hashlib import sha256
from typing import TYPE_CHECKING

from ..core.errors import SourceFailed

if TYPE_CHECKING:
    from cryptography.fernet import Fernet


class Vault:
    def __init__(self, secret: Callable[[], str]) -> None:
        self._get_secret_key = secret

    def _create_cipher(self) -> Fernet:
        from cryptography.fernet import Fernet

        return Fernet(base64.urlsafe_b64encode(sha256(self._get_secret_key().encode()).digest()))

    def encrypt_secret(self, text: str) -> str:
        return self._create_cipher().encrypt(text.encode()).decode()

    def decrypt_secret(self, ciphertext: str) -> str:
        from cryptography.fernet import InvalidToken

        try:
            return self._create_cipher().decrypt(ciphertext).decode()
        except InvalidToken:
            raise SourceFailed(
                "The group's credential was stored under another THREADFOLD_SECRET_KEY. "
                "Restore that key, or set the credential again."
            ) from None
