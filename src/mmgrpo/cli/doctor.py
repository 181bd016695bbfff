"""`mmgrpo doctor`."""

import json
from dataclasses import asdict

import typer

from mmgrpo.cli import options
from mmgrpo.cli.flags import with_setting_flags
from mmgrpo.errors import ExitCode
from mmgrpo.settings.schema import Settings


@with_setting_flags(Settings)
def doctor_command(
    context: typer.Context, arguments: options.Arguments = None, as_json: options.Json = False, **flags: object
) -> None:
    """Check this host and the installed stack. Exits 2 if a run with these settings would be rejected."""
    from mmgrpo.doctor.examine import errors_in, examine
    from mmgrpo.settings.plan import make_plan

    findings = examine(make_plan(options.settings_from(context)))
    if as_json:
        typer.echo(json.dumps([asdict(finding) for finding in findings], indent=2))
    else:
        for finding in findings:
            typer.echo(f"{finding.level:<8}{finding.check:<15}{finding.message}")
            if finding.fix:
                typer.echo(f"{'Fix:':>22} {finding.fix}")
    if errors_in(findings):
        raise typer.Exit(ExitCode.BAD_INPUT)
