"""The manual is true: its examples run, and what it names exists."""

import json
import os
import re
import sys
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from dispatch import files
from dispatch.compiler.schemas import schemas
from tests.support.commands import every_command
from tests.support.pages import BLOCK, read_blocks, run_page

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/README.md")])
# They need servers, and test_guides.py runs them.
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))


def name_of(page):
    return str(page.relative_to(ROOT))


def has_commands(page):
    return any(block.language == "sh" for block in read_blocks(page.read_text()))


def follow(page, project, **options):
    """With DISPATCH_TEST_UPDATE=1, output that differs is rewritten in the page."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{project.env['PATH']}"
    update = bool(os.environ.get("DISPATCH_TEST_UPDATE"))
    run_page(page, project.folder, project.env | {"PATH": path}, update=update, **options)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in GUIDES and has_commands(page)], ids=name_of
)
def test_a_pages_commands_run(project, page):
    if page.parent.parent == ROOT / "examples":
        project.run("init", "--example", page.parent.name)
    follow(page, project, save_files=page == ROOT / "README.md")


def unknown_words(line, commands):
    """In a line that starts after `dispatch `."""
    words = re.split(r"\s(?:\||\|\||&&|#|>)\s", line)[0].split()
    if words[:1] == ["--home"]:
        words = words[2:]
    path = ""
    while words and hasattr(commands[path], "commands") and re.fullmatch(r"[a-z][a-z-]*", words[0]):
        path = f"{path} {words.pop(0)}".strip()
        if path not in commands:
            return [path]
    flags = {
        "--help",
        *(flag for each in commands[path].params for flag in (*each.opts, *each.secondary_opts)),
    }
    return [
        f"{path} {flag}"
        for flag in re.findall(r"(?<![\w-])--[a-z][\w-]*", " ".join(words))
        if flag not in flags
    ]


def test_no_page_example_or_help_names_a_command_or_flag_that_is_gone():
    commands = every_command()
    assert unknown_words("poll last --gone", commands) + unknown_words("gone", commands) == [
        "poll --gone",
        "gone",
    ]
    texts = {name_of(file): file.read_text() for file in [*PAGES, *ROOT.glob("examples/**/*.yaml")]}
    texts |= {f"{words} --help": command.help for words, command in commands.items()}
    for file in ROOT.glob("deploy/*.yaml"):
        lines = re.findall(r"(?:command|args): (\[(?!redis).*\])", file.read_text())
        texts[name_of(file)] = "\n".join(" ".join(["dispatch", *YAML().load(line)]) for line in lines)
    mention = re.compile(r"(?:^[ #$]*|`|/bin/)dispatch ([^`\n]+)", re.MULTILINE)
    unknown = [
        (name, word)
        for name, text in texts.items()
        for line in mention.findall(text)
        for word in unknown_words(line, commands)
    ]
    assert unknown == []

    every_flag = {"--help"} | {
        flag
        for command in commands.values()
        for each in command.params
        for flag in (*each.opts, *each.secondary_opts)
    }
    ours = [page for page in PAGES if page.parent == ROOT / "docs/reference"]
    assert {flag for page in ours for flag in re.findall(r"`(--[a-z][\w-]*)", page.read_text())} <= every_flag


def test_links_lead_somewhere():
    def anchors(page):
        return {
            re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
            for title in re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
        }

    for page in PAGES:
        prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            file = page.parent / target if target else page
            assert file.exists(), (name_of(page), target)
            assert not anchor or anchor in anchors(file), (name_of(page), target, anchor)


def test_the_published_schemas_are_current_and_accept_every_example():
    assert {file.name: file.read_text() for file in ROOT.glob("schemas/*")} == schemas(), "run: make schemas"
    for kind in ("workflow", "runtime-map"):
        schema = json.loads(schemas()[f"{kind}.schema.json"])
        written = [
            *ROOT.glob(f"examples/**/{kind}.yaml"),
            *ROOT.glob(f"tests/engine/samples/*/{kind}*.json*"),
        ]
        assert len(written) > 5
        for file in written:
            jsonschema.validate(files.read_document(file), schema)
