"""What one caller may ask for."""

from dataclasses import dataclass, field

from sfumato.pipeline.options import Effort, Mode, Options
from sfumato.server.access.token_file import Policy
from sfumato.server.messages.refusals import Cause, Refusal


@dataclass(frozen=True)
class Rights:
    """`salt` goes before the caller's key, so a tenant has its own looks and pseudonyms."""

    min_strength: float
    chooses_members: bool
    high_effort: bool = True
    pseudonyms: bool = True
    policy: Policy = field(default_factory=Policy)
    tenant: str = ""
    salt: bytes = field(default=b"", repr=False)

    def offers(self, mode: Mode) -> bool:
        return mode in self.policy.modes and (self.pseudonyms or mode is not Mode.PSEUDONYM)

    def check(self, options: Options) -> None:
        if options.mode not in self.policy.modes:
            message = f"this tenant may not use the {options.mode} mode, only"
            raise Refusal(Cause.NOT_ALLOWED, f"{message} {', '.join(sorted(self.policy.modes))}")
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
