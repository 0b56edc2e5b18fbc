"""Who is calling, and what they may ask for."""

import hashlib
import hmac
from collections.abc import Iterable
from dataclasses import dataclass, field

from sfumato.pipeline.options import Options
from sfumato.server.refusals import Cause, Refusal
from sfumato.server.settings import Settings, split_token


@dataclass(frozen=True)
class Rights:
    """`salt` goes before the caller's key, so that each tenant has looks of its own."""

    min_strength: float
    chooses_members: bool
    tenant: str = ""
    salt: bytes = field(default=b"", repr=False)

    def check(self, options: Options) -> None:
        if options.strength < self.min_strength:
            message = f"strength {options.strength} is below this server's --min-strength"
            raise Refusal(Cause.NOT_ALLOWED, f"{message} of {self.min_strength}")
        # Whoever sees several members' versions of a face can average the perturbation away.
        if (options.member is not None or options.all_members) and not self.chooses_members:
            message = "choosing SAN members needs a member token, or a server with --allow-members"
            raise Refusal(Cause.NOT_ALLOWED, message)


class Gate:
    def __init__(self, settings: Settings) -> None:
        self._open = not settings.tokens
        self._ordinary = Rights(settings.min_strength, settings.allow_members)
        # Looking up digests, not tokens, keeps the timing from telling anything about a token.
        self._rights: dict[bytes, Rights] = {}
        for lines, chooses in ((settings.tokens, False), (settings.member_tokens, True)):
            for tenant, token in map(split_token, lines):
                # Drawn from the secret, so that no other caller can put it into a key.
                salt = hmac.digest(settings.secret, f"tenant {tenant}".encode(), "sha256")
                self._rights[_digest(token)] = Rights(
                    settings.min_strength,
                    chooses or settings.allow_members,
                    tenant,
                    salt if tenant else b"",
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
