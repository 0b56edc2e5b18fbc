"""Who is calling, and what they may ask for."""

import hashlib
import hmac
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from sfumato.pipeline.options import Effort, Mode, Options
from sfumato.server.refusals import Cause, Refusal
from sfumato.server.settings import Settings, split_token


@dataclass(frozen=True)
class Rights:
    """`salt` goes before the caller's key, so a tenant has its own looks and pseudonyms."""

    min_strength: float
    chooses_members: bool
    tenant: str = ""
    salt: bytes = field(default=b"", repr=False)
    high_effort: bool = True
    pseudonyms: bool = True

    def check(self, options: Options) -> None:
        if options.strength < self.min_strength:
            message = f"strength {options.strength} is below this server's --min-strength"
            raise Refusal(Cause.NOT_ALLOWED, f"{message} of {self.min_strength}")
        # Whoever sees several members' versions of a face can average the perturbation away.
        if (options.member is not None or options.all_members) and not self.chooses_members:
            message = "choosing SAN members needs a member token, or a server with --allow-members"
            raise Refusal(Cause.NOT_ALLOWED, message)
        if options.effort is Effort.HIGH and not self.high_effort:
            raise Refusal(Cause.NOT_ALLOWED, "high effort is above this server's --max-effort")
        if options.mode is Mode.PSEUDONYM and not self.pseudonyms:
            message = "pseudonyms would change at each restart: the server needs --secret-file"
            raise Refusal(Cause.UNSUPPORTED, message)


def tenant_salt(secret: bytes, tenant: str) -> bytes:
    """Drawn from the secret, so that no other caller can put it into a key."""
    return hmac.digest(secret, f"tenant {tenant}".encode(), "sha256") if tenant else b""


class Gate:
    def __init__(self, settings: Settings, lasting_secret: bool = True) -> None:
        self._open = not settings.tokens
        self._ordinary = Rights(
            settings.min_strength,
            settings.allow_members,
            high_effort=settings.max_effort == "high",
            pseudonyms=lasting_secret,
        )
        # Looking up digests, not tokens, keeps the timing from telling anything about a token.
        self._rights: dict[bytes, Rights] = {}
        for lines, chooses in ((settings.tokens, False), (settings.member_tokens, True)):
            for tenant, token in map(split_token, lines):
                self._rights[_digest(token)] = replace(
                    self._ordinary,
                    chooses_members=chooses or settings.allow_members,
                    tenant=tenant,
                    salt=tenant_salt(settings.secret, tenant),
                )

    def admit(self, metadata: Iterable[tuple[str, str | bytes]]) -> Rights:
        scheme, _, token = str(dict(metadata).get("authorization", "")).partition(" ")
        if scheme.lower() == "bearer" and (rights := self._rights.get(_digest(token.strip()))):
            return rights
        if self._open:
            return self._ordinary
        problem = "the bearer token is wrong" if scheme else "this server needs a bearer token"
        raise Refusal(Cause.UNAUTHENTICATED, problem)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
