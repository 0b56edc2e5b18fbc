"""`sfumato doctor`."""

import typer

from sfumato.cli import flags
from sfumato.cli.errors import CommandError
from sfumato.clients.text import counted, printable


def doctor(bundle: flags.Bundle = None, backend: flags.Backend = "auto") -> None:
    """Check versions, the bundle and the back ends, run a self-test, and suggest workers."""
    from sfumato.cli.checks import findings

    failures = 0
    for verdict, subject, detail in findings(bundle, backend):
        typer.echo(f"{verdict:<5}{subject}: {printable(detail)}")
        failures += verdict == "FAIL"
    if failures:
        raise CommandError(f"{counted(failures, 'check')} failed")
