"""Which bearer token has which rights."""

import hashlib
import hmac
import secrets
from dataclasses import replace

from sfumato.pipeline.engine import Engine
from sfumato.server.access.rights import Rights
from sfumato.server.access.token_file import Policy, read_entries
from sfumato.server.messages.refusals import Cause, Refusal
from sfumato.server.settings import Settings


def tenant_salt(secret: bytes, tenant: str) -> bytes:
    """Drawn from the secret, so that no other caller can put it into a key."""
    return hmac.digest(secret, f"tenant {tenant}".encode(), "sha256") if tenant else b""


class Tokens:
    """`engine` is one that the server was handed, and has a secret of its own or none.

    Attributes:
        secret: What tenants are salted with, and what an engine of the server's own must use.
    """

    def __init__(self, settings: Settings, engine: Engine | None) -> None:
        self.secret = settings.secret or (engine.secret if engine else b"")
        # With no secret anyone can work out a tenant's salt, which is as weak as a short key.
        self._lasting = bool(self.secret or (engine and engine.allow_weak_key))
        if not self._lasting:
            self.secret = secrets.token_bytes(32)
        self._ordinary = Rights(
            settings.min_strength,
            settings.allow_members,
            high_effort=settings.max_effort == "high",
            pseudonyms=self._lasting or engine is not None,
        )
        self.load(settings)

    def load(self, settings: Settings) -> None:
        self._open = not settings.tokens
        entries = read_entries(settings.tokens + settings.member_tokens)
        members = read_entries(settings.member_tokens).tenants
        # Looking up digests, not tokens, keeps the timing from telling anything about a token.
        self._rights = {
            _digest(token): self._of_tenant(tenant, entries.policies.get(tenant), token in members)
            for token, tenant in entries.tenants.items()
        }

    def rights(self, authorization: str) -> Rights:
        """Takes the value of the header, or "" if there was none."""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() == "bearer" and (rights := self._rights.get(_digest(token.strip()))):
            return rights
        if self._open:
            return self._ordinary
        problem = "the bearer token is wrong" if scheme else "this server needs a bearer token"
        raise Refusal(Cause.UNAUTHENTICATED, problem)

    def _of_tenant(self, tenant: str, policy: Policy | None, chooses_members: bool) -> Rights:
        return replace(
            self._ordinary,
            chooses_members=chooses_members or self._ordinary.chooses_members,
            pseudonyms=self._lasting if tenant else self._ordinary.pseudonyms,
            policy=policy or Policy(),
            tenant=tenant,
            salt=tenant_salt(self.secret, tenant),
        )


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="surrogateescape")).digest()
