"""The manual builds, is up to date, and names only what exists."""

import re
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import typer
import yaml

import mmgrpo
from manual.reference import current_pages, visible_commands
from mmgrpo.cli.main import app
from mmgrpo.settings.schema import Settings, variable_name
from tests.support import ROOT, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
FLAGS_BY_COMMAND = {
    name: {"--help", *(flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts))}
    for name, command in visible_commands("mmgrpo", typer.main.get_command(app))
}
FLAGS_BY_COMMAND["mmgrpo job"] = FLAGS_BY_COMMAND["mmgrpo train"]  # It is hidden, since only job specs call it.
OTHER_PROJECTS_NAMES = {"math_dapo", "math_reward", "mm_device_do_normalize", "reward_function_kwargs", "reward_kwargs"}
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
COMPOSE_RUN = re.compile(r"docker compose run --rm (?:train|cpu)")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def blocks(page, language):
    return [code for its_language, code in BLOCK.findall(page.read_text()) if its_language == language]


def code_spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", BLOCK.sub("", page.read_text()))]


def as_mmgrpo_command(line):
    """Returns the words of the line's mmgrpo command, however it is started, or none."""
    line = COMPOSE_RUN.sub("mmgrpo", line).replace("scripts/demo", "mmgrpo train")
    line = re.sub(r"mmgrpo (?=-(?!-help)|\S+\.yaml)", "mmgrpo train ", line)  # The container's default command.
    found = re.match(r"\s*(?:\w+=\S+ )*(?:\S*bin/)?(mmgrpo [a-z].*)", line)
    return shlex.split(found[1].partition(" | ")[0], comments=True) if found else []


def unknown_in_command(words):
    name = next((name for name in FLAGS_BY_COMMAND if words[: len(name.split())] == name.split()), None)
    if name is None:
        return [" ".join(words[:2])]
    flags = [word.partition("=")[0] for word in words if word.startswith("--")]
    return [f"{name} {flag}" for flag in flags if flag not in FLAGS_BY_COMMAND[name]]


@pytest.fixture(scope="module")
def words_in_the_code():
    tracked = run("git", "ls-files", cwd=ROOT, check=True).stdout.splitlines()
    code = [name for name in tracked if Path(name).suffix not in (".md", ".png", ".jpg") and "locks/" not in name]
    code.remove("tests/test_manual.py")
    texts = [(ROOT / name).read_text(errors="replace") for name in code if (ROOT / name).is_file()]
    return set(re.findall(r"--[\w-]+|\w+", " ".join([*code, *texts])))


def test_the_site_builds_without_a_warning_and_can_be_searched(tmp_path):
    run(sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path, cwd=ROOT, timeout=120, check=True)
    assert len([page for page in tmp_path.rglob("*.html") if page.name != "404.html"]) == len(PAGES)
    assert "lora_rank" in (tmp_path / "search/search_index.json").read_text()


def test_the_generated_pages_are_up_to_date():
    for path, content in current_pages().items():
        assert path.read_text() == content, "Run scripts/site."


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), anchor


@each_page
def test_each_command_exists_and_takes_its_flags(page):
    lines = [line for code in blocks(page, "sh") for line in code.replace("\\\n", " ").splitlines()]
    commands = filter(None, map(as_mmgrpo_command, [*lines, *code_spans(page)]))
    assert [unknown for words in commands for unknown in unknown_in_command(words)] == []


@pytest.mark.parametrize(
    ("line", "unknown"),
    [
        ("mmgrpo trian recipe.yaml", ["mmgrpo trian"]),
        ("A=b .venv/bin/mmgrpo data check rows.csv --steps=3 --seed 1  # not --this", ["mmgrpo data check --steps"]),
        ("docker compose run --rm train recipe.yaml --rows 3", ["mmgrpo train --rows"]),
    ],
)
def test_that_check_notices_what_does_not_exist(line, unknown):
    assert unknown_in_command(as_mmgrpo_command(line)) == unknown


@each_page
def test_each_recipe_is_valid(page):
    for recipe in map(yaml.safe_load, blocks(page, "yaml")):
        assert Settings(**recipe)


@each_page
def test_each_variable_script_and_function_exists(page, words_in_the_code):
    text = page.read_text()
    variables = {*map(variable_name, Settings.model_fields), *words_in_the_code}
    assert [name for name in re.findall(r"MMGRPO_[A-Z_]+", text) if name not in variables] == []
    assert [name for name in re.findall(r"scripts/[\w-]+", text) if not (ROOT / name).exists()] == []
    names = re.findall(r"(?<![\w/-])mmgrpo\.(?!sif)(\w+)", text)
    assert [name for name in names if name not in mmgrpo.__all__ and not find_spec(f"mmgrpo.{name}")] == []


@each_page
def test_each_name_and_flag_in_a_sentence_is_known_to_the_code(page, words_in_the_code):
    """A sentence does not say whether `a_name` is a setting, a metric or a key, so any use in the code counts."""
    known = words_in_the_code.union(OTHER_PROJECTS_NAMES, *FLAGS_BY_COMMAND.values())
    starts = [re.match(r"(--[a-z][\w-]+|[a-z]+(?:_[a-z]+)+)(?:$|[:= ])", span) for span in code_spans(page)]
    assert [start[1] for start in starts if start and start[1] not in known] == []


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in (ROOT / "README.md").read_text() for page in ROOT.glob("docs/*.md"))


def test_the_entrypoint_knows_every_command():
    patterns = " ".join(re.findall(r"^  (.*?)\) ", (ROOT / "docker/entrypoint.sh").read_text(), re.MULTILINE))
    shown = {name for name, command in typer.main.get_command(app).commands.items() if not command.hidden}
    assert shown <= {*patterns.split()}
