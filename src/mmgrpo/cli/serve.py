"""`mmgrpo serve`."""

import shlex
from typing import Annotated

import typer

from mmgrpo.cli import options
from mmgrpo.cli.flags import with_setting_flags
from mmgrpo.errors import InputError
from mmgrpo.settings.schema import CacheSettings, ModelSettings


@with_setting_flags(
    ModelSettings,
    CacheSettings,
    "device",
    "gpus",
    "tensor_parallel",
    "fork_workers",
    "run_dir",
    "adapter",
    "allow_image_urls",
    "phase_timeout_seconds",
)
def serve_command(
    context: typer.Context,
    target: options.Target = None,
    recipe: options.Recipe = None,
    step: options.Step = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=1, max=65535, help="The port to listen on.")] = 8000,
    name: Annotated[str, typer.Option(metavar="TEXT", help="The model's name in requests.")] = "mmgrpo",
    vllm: Annotated[str, typer.Option(metavar="FLAGS", help="More flags for vLLM, in one quoted string.")] = "",
    **flags: object,
) -> None:
    """Serve a model through vLLM's OpenAI-compatible API, until stopped.

    A run's settings replace the defaults. With a run and --model, that model gets the run's limits.
    """
    from mmgrpo.inference.serve import serve

    try:
        extra = shlex.split(vllm)
    except ValueError as error:
        raise InputError(f"Can't split --vllm: {error}.", "Write it as --vllm='--max-model-len 8192'.") from error
    serve(options.target_from(context, target, recipe, step), host, port, name, extra, options.printer())
