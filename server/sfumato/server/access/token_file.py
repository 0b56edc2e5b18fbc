"""The lines of a token file: `TOKEN`, `TENANT: TOKEN` or `policy TENANT NAME=VALUE ...`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from sfumato.pipeline.errors import InputError
from sfumato.pipeline.options import Mode

_TENANT = r"\w[\w.-]{0,62}"
_TOKEN = re.compile(rf"(?:(?P<tenant>{_TENANT})\s*:\s+)?(?P<token>[!-~]+)", re.ASCII)
_POLICY = re.compile(rf"policy\s+(?P<tenant>{_TENANT})(?P<rules>.*)", re.ASCII)
_MODE = "|".join(Mode)
_RULE = re.compile(
    rf"\s+(?:modes=(?P<modes>(?:{_MODE})(?:,\s*(?:{_MODE}))*)"
    r"|streams=(?P<streams>(?:100|\d\d?)%|\d{1,9}))",
    re.ASCII,
)


@dataclass(frozen=True)
class Policy:
    """What a tenant is held to. `streams` is a number, or a percentage with its sign."""

    modes: frozenset[Mode] = frozenset(Mode)
    streams: str = "100%"

    def max_streams(self, of_server: int) -> int:
        number = int(self.streams.removesuffix("%"))
        return -(-number * of_server // 100) if "%" in self.streams else min(number, of_server)


@dataclass(frozen=True)
class Entries:
    """`tenants` gives each token's tenant, or "", and `policies` are by tenant."""

    tenants: dict[str, str] = field(default_factory=dict, repr=False)
    policies: dict[str, Policy] = field(default_factory=dict)


def split_lines(data: bytes, origin: str) -> tuple[str, ...]:
    """All but blank lines and comments. No message quotes one, since it may hold a token."""
    lines = [line.strip() for line in data.decode("latin-1").splitlines()]
    entries = tuple(line for line in lines if line and not line.startswith("#"))
    for number, line in enumerate(entries, 1):
        # A tenant whose token was forgotten must not become a token that anyone can guess.
        forgotten = re.fullmatch(rf"{_TENANT}\s*:", line)
        if forgotten or not (_TOKEN.fullmatch(line) or _POLICY.fullmatch(line)):
            raise InputError(
                f"{origin}: each line must be a policy, `TOKEN` or `TENANT: TOKEN`, in ASCII with "
                f"no other spaces, and entry {number} is not"
            )
    return entries


def read_entries(lines: Iterable[str]) -> Entries:
    entries = Entries()
    for line in lines:
        if match := _POLICY.fullmatch(line):
            if (tenant := match["tenant"]) in entries.policies:
                raise InputError(f"the tenant {tenant} has two policies")
            entries.policies[tenant] = _read_policy(match["rules"], len(entries.policies) + 1)
            continue
        match = _TOKEN.fullmatch(line)
        tenant, token = (match["tenant"] or "", match["token"]) if match else ("", line)
        if (other := entries.tenants.setdefault(token, tenant)) != tenant:
            names = " and ".join(name or "no tenant" for name in (other, tenant))
            raise InputError(f"one token is listed for {names}")
    return entries


def check_entries(lines: Iterable[str]) -> None:
    """A policy with a misspelt name would leave its tenant free."""
    entries = read_entries(lines)
    for number, tenant in enumerate(entries.policies, 1):
        if tenant not in entries.tenants.values():
            raise InputError(f"policy {number} is for a tenant that has no token")


def _read_policy(text: str, number: int) -> Policy:
    found = list(_RULE.finditer(text))
    rules = {name: rule[name] for rule in found if (name := rule.lastgroup)}
    if not rules or len(rules) < len(found) or _RULE.sub("", text):
        raise InputError(
            f"policy {number} must be like `policy TENANT modes=pseudonym,both streams=25%`, with "
            f"either rule or both. The modes are {', '.join(Mode)}"
        )
    modes = re.findall(_MODE, rules.get("modes", _MODE))
    return Policy(frozenset(map(Mode, modes)), rules.get("streams", Policy.streams))
