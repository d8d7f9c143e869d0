"""Runs a page of the manual as its reader would: from top to bottom, in one shell.

- `sh` blocks run, and `shell` blocks do not.
- A command that does not exit 0 says so in a comment at its end: `# exits 3: a person is needed`.
- A `text` block right after an `sh` block is what that prints, apart from ids, times, spacing and
  lines of progress. A line `...` stands for any number of lines.
- A block is saved as a file if its first line is a comment with just the file's name, or if the line
  before it ends in "`NAME`:".

It needs only the standard library, so it can also try an installed Dispatch, in the current folder:

    python tests/support/pages.py PAGE [--before HEADING] [--update]
"""

import argparse
import difflib
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import textwrap
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

BLOCK = re.compile(r"^(?P<indent> *)```(?P<language>\w*)\n(?P<text>.*?)^\1```$", re.MULTILINE | re.DOTALL)
_FILE_NAME = r"([\w./-]*\.[a-z]\w*)"
_NAME_INSIDE = re.compile(rf"# {_FILE_NAME}\n")
_NAME_BEFORE = re.compile(rf"`{_FILE_NAME}`:\s*\Z")
_EXIT_COMMENT = re.compile(r" +# exits (\d+)\b.*")
_LEFT_OUT = "..."
# How a page shows the folder that it runs in.
_SHOWN_FOLDER = "/home/you/project"
# What differs between two runs of a page.
_VARYING = re.compile(
    r"""
      (?<![a-z0-9])run_\w+                                             # a run's id
    | \b(?=[a-f]*\d)[0-9a-f]{8,}\b                                     # a hash
    | \bt_[0-9a-f]{8}\b                                                # a Hermes card's id
    | \b\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|\ UTC)?         # a time
    | \b\d\d:\d\d:\d\d\b
    | \b\d+(\.\d+)?\ ?(ms|s)\b                                         # a duration
    | (?<=127\.0\.0\.1:)\d+                                            # a port
    """,
    re.VERBOSE,
)
# How many of these a command prints depends on when it happens to look at its run.
_PROGRESS = re.compile(r"^[\w/-]+: (ready|running|waiting|completed)\b.*\n", re.MULTILINE)
# Its later digits depend on the processor and on NumPy's version, so only two count.
_LONG_DECIMAL = re.compile(r"\d+\.\d{4,}")


class PageError(AssertionError):
    """The page does not do what it says."""


@dataclass
class Block:
    language: str
    text: str
    line: int
    indent: str
    # Where its text is in the page.
    span: tuple[int, int]
    file_name: str | None = None
    output: "Block | None" = None


def read_blocks(markdown):
    """A page's blocks. Those that show output are not listed, but belong to their commands."""
    blocks = []
    previous_end = 0
    for found in BLOCK.finditer(markdown):
        prose = markdown[previous_end : found.start()]
        previous_end = found.end()
        line = markdown.count("\n", 0, found.start()) + 1
        text = textwrap.dedent(found["text"]) if found["indent"] else found["text"]
        block = Block(found["language"], text, line, found["indent"], found.span("text"))
        follows_commands = blocks and blocks[-1].language == "sh" and not prose.strip()
        if block.language == "text" and follows_commands and not blocks[-1].output:
            blocks[-1].output = block
            continue
        name = _NAME_INSIDE.match(text) or _NAME_BEFORE.search(prose)
        if name and block.language not in ("sh", "shell"):
            block.file_name = name[1]
        blocks.append(block)
    return blocks


def run_page(page, folder, env, *, save_files=True, before=None, update=False):
    """Raises PageError unless the page is true. With `update`, output that differs is rewritten instead.

    `before` is a heading at which to stop.
    """
    markdown = page.read_text()
    end = markdown.index(f"# {before}\n") if before else len(markdown)
    blocks = read_blocks(markdown[:end])
    steps = [block for block in blocks if block.language == "sh" or (save_files and block.file_name)]
    printed = _run_steps(page, steps, folder, env)
    stale = [
        (step.output, text)
        for step, text in zip(steps, printed, strict=True)
        if step.output and not shows(step.output.text, text)
    ]
    if stale and update:
        page.write_text(_with_real_output(markdown, stale))
    elif stale:
        raise PageError("\n".join(_describe_difference(page, shown, text) for shown, text in stale))


def shows(shown, printed):
    """Whether an output block is true of what was printed."""
    pattern = "".join(
        r"(?:.*\n)*?" if line == _LEFT_OUT else re.escape(f"{line}\n") for line in _comparable_lines(shown)
    )
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in _comparable_lines(printed))))


def _comparable_lines(text):
    masked = _VARYING.sub("*", _LONG_DECIMAL.sub(lambda number: f"{float(number[0]):.2g}", text))
    return [" ".join(line.split()) for line in masked.strip("\n").splitlines()]


def _run_steps(page, steps, folder, env):
    """What each step printed, on both streams."""
    with tempfile.TemporaryDirectory() as scratch:
        logs = [Path(scratch, str(step.line)) for step in steps]
        script = ["set -e", """trap 'echo "$BASH_COMMAND: exited $?"' ERR"""]
        for step, log in zip(steps, logs, strict=True):
            script += [f"exec >{shlex.quote(str(log))} 2>&1", _as_shell(step)]
        code = _run_shell("\n".join(script), folder, env)
        printed = [log.read_text() for log in logs if log.exists()]
    if code != 0 or len(printed) < len(steps):
        raise PageError(f"{page}:{steps[len(printed) - 1].line}: the block failed:\n{printed[-1][-4000:]}")
    return [_PROGRESS.sub("", text).replace(str(folder.resolve()), _SHOWN_FOLDER) for text in printed]


def _as_shell(step):
    if step.file_name:
        name = shlex.quote(step.file_name)
        return f'mkdir -p "$(dirname {name})"; printf %s {shlex.quote(step.text)} >{name}'
    check = r' && code=0 || code=$?; [ $code = \1 ] || { echo "exited $code, not \1"; exit 1; }'
    return _EXIT_COMMENT.sub(check, step.text)


def _run_shell(script, folder, env):
    shell = subprocess.Popen(
        ["bash", "-c", script], cwd=folder, env=env, stdin=subprocess.DEVNULL, start_new_session=True
    )
    try:
        return shell.wait()
    finally:
        # Ends what the page started with `&`.
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)


def _refreshed(shown, printed):
    """What was printed, with the same lines left out as before where that can be told."""
    real = printed.strip("\n").splitlines()
    old = _comparable_lines(shown.text)
    matcher = difflib.SequenceMatcher(None, old, _comparable_lines(printed), autojunk=False)
    lines = []
    for _, old_start, old_end, start, end in matcher.get_opcodes():
        lines += [_LEFT_OUT] if old[old_start:old_end] == [_LEFT_OUT] else real[start:end]
    return "".join(f"{line.rstrip()}\n" for line in lines)


def _with_real_output(markdown, stale):
    for shown, printed in reversed(stale):
        start, end = shown.span
        text = textwrap.indent(_refreshed(shown, printed), shown.indent)
        markdown = markdown[:start] + text + markdown[end:]
    return markdown


def _describe_difference(page, shown, printed):
    return f"{page}:{shown.line}: the page shows:\n{shown.text}\nbut the commands printed:\n{printed}"


def main():
    parser = argparse.ArgumentParser(description="Run a page of the manual in the current folder.")
    parser.add_argument("page", type=Path)
    parser.add_argument("--before", metavar="HEADING", help="stop at this heading")
    parser.add_argument("--update", action="store_true", help="rewrite output that differs")
    arguments = parser.parse_args()
    try:
        run_page(arguments.page, Path.cwd(), os.environ, before=arguments.before, update=arguments.update)
    except PageError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
