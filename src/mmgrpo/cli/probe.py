"""`mmgrpo probe`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from mmgrpo.cli import options
from mmgrpo.cli.flags import with_setting_flags
from mmgrpo.errors import RunError
from mmgrpo.settings.schema import CacheSettings


@with_setting_flags(CacheSettings, "model")
def probe_command(
    context: typer.Context,
    arguments: options.Arguments = None,
    unsafe: Annotated[bool, typer.Option("--unsafe", help="Allow settings that train would reject.")] = False,
    only: Annotated[
        list[str] | None, typer.Option(metavar="CHECK", help="Run only this check. Repeat it for more.")
    ] = None,
    deadline: Annotated[
        float,
        typer.Option(metavar="SECONDS", min=1, max=3600, help="How long to wait for a reply before reporting a hang."),
    ] = 30,
    as_json: options.Json = False,
    **flags: object,
) -> None:
    """Replay the trainer's sleep and wake on the installed vLLM. Exits 1 on an error or a hang.

    It always runs the tiny model. --model only chooses whose cache policy is tried.
    """
    from mmgrpo.selftest.probe.probe import probe

    report = probe(
        options.settings_from(context),
        unsafe=unsafe,
        deadline_seconds=deadline,
        only=only or (),
        say=options.printer(to_stderr=as_json),
    )
    if as_json:
        typer.echo(json.dumps(asdict(report), indent=2))
    if report.outcome != "fine":
        raise RunError(
            f"The probe met {'a hang' if report.outcome == 'hang' else 'an error'}; vLLM's log is {report.log}",
            "Set MMGRPO_MM_CACHE_GB=0." if report.cache.mm_cache_gb else "Use a pinned vLLM: see docs/versions.md.",
        )
