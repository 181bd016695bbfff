"""Writes docs/commands.md and docs/api.md from the code. Run by scripts/site."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

import typer
from typer._click import Command, Context, Parameter
from typer.core import TyperGroup

import mmgrpo
from mmgrpo.cli.help_page import help_row
from mmgrpo.cli.main import app
from mmgrpo.settings.schema import Settings

DOCS = Path(__file__).resolve().parent.parent / "docs"
GENERATED = "<!-- scripts/site writes this page from the code. Change the code, not the page. -->"
COMMANDS_INTRODUCTION = """\
This page lists every command with its own arguments and flags. `mmgrpo COMMAND --help` prints the same text.
Many commands also take [settings](settings.md) as flags: the setting `lora_rank` is the flag `--lora-rank`."""
API_INTRODUCTION = """\
This page lists every name that `import mmgrpo` offers. [The Python API](python.md) shows how they work together.
`PathLike` is a path as text, a `Path` or a `Run`. `Say` is a function that takes one line of text."""
DOCSTRING_SECTION = re.compile(r"^(Args|Raises|Returns|Yields|Attributes):\n", re.MULTILINE)


def commands_page() -> str:
    """Returns a page with a section for each command."""
    blocks = ["# Commands", GENERATED, COMMANDS_INTRODUCTION]
    for name, command in visible_commands("mmgrpo", typer.main.get_command(app)):
        blocks += _command_section(name, command)
    return "\n\n".join(blocks) + "\n"


def visible_commands(name: str, command: Command) -> Iterator[tuple[str, Command]]:
    """Yields each command below `command` that --help shows, with its full name, such as `mmgrpo data check`."""
    if isinstance(command, TyperGroup):
        for own_name, member in command.commands.items():
            yield from visible_commands(f"{name} {own_name}", member)
    elif not command.hidden:
        yield name, command


def _command_section(name: str, command: Command) -> list[str]:
    context = Context(command, info_name=name)
    usage = " ".join([name, *command.collect_usage_pieces(context)])
    blocks = [f"## `{name}`", _escaped(inspect.cleandoc(command.help or "")), f"```text\n{usage}\n```"]
    settings = [parameter.name for parameter in command.params if parameter.name in Settings.model_fields]
    own_parameters = [parameter for parameter in command.params if parameter.name not in settings]
    rows = list(_parameter_rows(own_parameters, context))
    if rows:
        blocks.append("\n".join(["| Argument or flag | Meaning |", "|---|---|", *rows]))
    if len(settings) == len(Settings.model_fields):
        blocks.append("It takes every [setting](settings.md) as a flag.")
    elif settings:
        names = ", ".join(f"`{setting}`" for setting in settings)
        blocks.append(textwrap.fill(f"It takes these [settings](settings.md) as flags: {names}.", 120))
    return blocks


def _parameter_rows(parameters: list[Parameter], context: Context) -> Iterator[str]:
    for parameter in parameters:
        record = help_row(parameter, context)
        if record:
            flag, meaning = (" ".join(text.split()) for text in record)
            yield f"| `{flag.replace('|', ' or ')}` | {_escaped(meaning)} |"


def _escaped(text: str) -> str:
    """Returns help text in which nothing outside backticks is taken for a link, a tag or a table's border."""
    text = text.replace("\\[", "[")
    return re.sub(r"(`[^`]*`)|[\[|<*]", lambda found: found[1] or f"&#{ord(found[0])};", text)


def api_page() -> str:
    """Returns a page with a section for each function and class of the Python API."""
    members = {name: getattr(mmgrpo, name) for name in mmgrpo.__all__}
    blocks = ["# API reference", GENERATED, API_INTRODUCTION, "## Functions"]
    for name, member in members.items():
        if not inspect.isclass(member):
            blocks += [f"### `mmgrpo.{name}`", *_function_section(member)]
    blocks.append("## Classes")
    for name, member in members.items():
        if inspect.isclass(member):
            blocks += [f"### `mmgrpo.{name}`", *_class_section(member)]
    return "\n\n".join(blocks) + "\n"


def _function_section(function: Callable[..., object]) -> list[str]:
    definition = ast.parse(inspect.getsource(function)).body[0]
    assert isinstance(definition, ast.FunctionDef)
    signature = textwrap.fill(_signature(definition), 80, subsequent_indent="    ", break_on_hyphens=False)
    return [f"```python\n{signature}\n```", *_docstring_blocks(ast.get_docstring(definition) or "")]


def _class_section(cls: type) -> list[str]:
    definition = ast.parse(inspect.getsource(cls)).body[0]
    assert isinstance(definition, ast.ClassDef)
    blocks = _docstring_blocks(ast.get_docstring(definition) or "")
    if cls is Settings:
        return [*blocks, "Its fields are the [settings](settings.md)."]
    members = [f"- `{name}`" + (f": {text}" if text else "") for name, text in _public_members(definition)]
    return [*blocks, "\n".join(members)] if members else blocks


def _public_members(definition: ast.ClassDef) -> Iterator[tuple[str, str]]:
    """Yields each public field, property and method, with its description on one line."""
    for node, following in zip(definition.body, [*definition.body[1:], None], strict=True):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            name, text = _signature(node), ast.get_docstring(node) or ""
        elif isinstance(node, ast.AnnAssign):
            name = f"{ast.unparse(node.target)}: {ast.unparse(node.annotation)}"
            text = ast.literal_eval(following.value) if isinstance(following, ast.Expr) else ""
        else:
            continue
        if not name.startswith("_"):
            yield name, _escaped(" ".join(text.split()))


def _signature(definition: ast.FunctionDef | ast.AsyncFunctionDef) -> str:
    returned = ast.unparse(definition.returns) if definition.returns else "None"
    if "property" in map(ast.unparse, definition.decorator_list):
        return f"{definition.name}: {returned}"
    arguments = re.sub(r"^self(, )?", "", ast.unparse(definition.args))
    return f"{definition.name}({arguments}) -> {returned}"


def _docstring_blocks(docstring: str) -> list[str]:
    """Returns a docstring as Markdown, with a list for each section such as `Args:`."""
    summary, *sections = DOCSTRING_SECTION.split(docstring)
    blocks = [_escaped(summary.strip())]
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        entries = re.split(r"\n(?=\S)", textwrap.dedent(body).strip())
        items = [re.sub(r"^(\w+):", r"`\1`:", _escaped(" ".join(entry.split()))) for entry in entries]
        blocks += ["Arguments:" if heading == "Args" else f"{heading}:", "\n".join(f"- {item}" for item in items)]
    return blocks


def current_pages() -> dict[Path, str]:
    """Returns the text that each generated page should have."""
    return {DOCS / "commands.md": commands_page(), DOCS / "api.md": api_page()}


if __name__ == "__main__":
    for path, content in current_pages().items():
        path.write_text(content)
