"""The runner of the manual's pages notices a page that is not true."""

import os

import pytest

from tests.support.pages import PageError, run_page, shows


@pytest.fixture
def run(tmp_path):
    def run(markdown, **options):
        page = tmp_path / "page.md"
        page.write_text(markdown.replace("~~~", "```"))
        run_page(page, tmp_path, os.environ, **options)
        return page.read_text().replace("```", "~~~")

    return run


def test_files_are_saved_and_blocks_share_a_shell(run, tmp_path):
    run(
        "~~~sh\nmkdir inner && cd inner\nname=one\n~~~\n"
        "~~~yaml\n# a/one.yaml\nit's: $HOME\n~~~\n"
        "Save this as `two.md`:\n\n~~~text\nTwo\n~~~\n"
        "~~~shell\nfalse\n~~~\n"
        "~~~sh\ncat a/$name.yaml two.md\n(exit 3)  # exits 3: as it should\n~~~\n"
        "~~~text\n...\nit's: $HOME\nTwo\n~~~\n"
    )
    assert (tmp_path / "inner/two.md").read_text() == "Two\n"


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        ("false\ntrue", "false: exited 1"),
        ("true  # exits 3: it does not", "exited 0, not 3"),
        ("(exit 2)  # exits 3: it does not\ntrue", "exited 2, not 3"),
    ],
)
def test_a_wrong_exit_code_fails(run, commands, message):
    with pytest.raises(PageError, match=f"page.md:4: the block failed:\n{message}"):
        run(f"~~~sh\ntrue\n~~~\n~~~sh\n{commands}\n~~~\n~~~sh\ntrue\n~~~\n")


def test_a_wrong_line_of_output_fails_and_can_be_rewritten(run):
    page = "~~~sh\nseq 5\n~~~\n\n~~~text\n...\n4\n{}\n~~~\nThe end.\n"
    with pytest.raises(PageError, match=r"page\.md:5: the page shows"):
        run(page.format(6))
    assert run(page.format(6), update=True) == page.format(5)


def test_only_ids_times_and_spacing_may_differ():
    shown = "run_a1  took 0.5 s\nscore 0.75\n"
    assert shows(shown, "run_b2 took 12.0 s\nscore   0.75\n")
    assert not shows(shown, "run_a1  took 0.5 s\nscore 0.76\n")
    assert not shows(shown, f"{shown}and more\n")
    assert not shows(shown, "score 0.75\n")
    assert shows("3.14159", "3.14160") and not shows("3.14159", "3.24159")
