"""Puts a git folder on a branch of a repository: once, and never by force."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from shutil import which
from typing import Any

from pydantic import Field

from dispatch import (
    BadInput,
    Card,
    Checkout,
    CodeFailed,
    Completed,
    Config,
    Context,
    Failed,
    NodeCheck,
    Outcome,
    Preflight,
    Worker,
    digest,
    has_credentials,
    is_git_url,
)

_SETTINGS = ("repo", "branch", "message")
# The rules of `git check-ref-format --branch`. A name that starts with "refs/" is allowed there, but is never meant.
_BAD_BRANCH = re.compile(
    r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|^[-/]|[/.]$|^(HEAD|@)?$|^refs/"
)


class GitPushConfig(Config):
    # A stage's input or param of the same name wins over each of these three.
    repo: str | None = None
    branch: str | None = None
    # For the commit that takes what is not committed.
    message: str | None = None
    author_name: str = "Dispatch"
    author_email: str = "dispatch@localhost"
    # The variable that holds a token for an https:// URL.
    token_env: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")


@dataclass(frozen=True)
class Target:
    repo: str
    branch: str
    message: str


class GitPushWorker(Worker[GitPushConfig]):
    config_type = GitPushConfig
    paid = False
    location_inputs = ("repo",)

    def preflight(self, check: Preflight) -> None:
        config = self.config
        if config.token_env:
            check.secret(config.token_env)
        if config.repo:
            config.repo = self._located(config.repo)
        for key, problem in _problems(config.model_dump()):
            check.problem(problem, key)
        for card in check.cards:
            if len(card.folders) != 1:
                check.problem(f'"{card.path}" needs exactly one folder to push, as in folders: {{code: ...}}')
            given = self._settings(card)
            for key in ("repo", "branch"):
                if given[key] is None:
                    check.problem(f'is required, here or as an input of "{card.path}"', key)
            # What comes from another stage is a placeholder such as <name.output> for now.
            known = {
                key: text
                for key, text in (card.params | card.inputs).items()
                if isinstance(text, str) and not text.startswith("<")
            }
            for key, problem in _problems(known):
                check.problem(f'the {key} of "{card.path}": {problem}')

    def preflight_node(self, check: NodeCheck) -> None:
        if not which("git", path=self.environment.get("PATH")):
            check.problem("git is not installed")
        if self.config.token_env and not self.environment.get(self.config.token_env):
            check.problem(f"the variable {self.config.token_env} is not set")

    @classmethod
    def diagnose(cls) -> Iterator[tuple[str, bool, str]]:
        program = which("git")
        yield "git", program is not None, program or "not installed; git folders and git-push need it"

    def plan(self, card: Context) -> Any:
        return {"push": list(card.folders), **self._settings(card)}

    def submit(self, card: Context) -> Outcome:
        target = self._target(card)
        (name,) = card.folders
        checkout = card.checkout(name)
        if checkout is None:
            raise BadInput(f'"{name}" is no git folder. It must come from folders: {{{name}: {{git: ...}}}}.')
        git = _Git(card, card.folder(name), self.config)
        commit = git.commit_all(checkout, target.message)
        tip = git.fetch_branch(target)
        if tip and git.contains(tip, commit):
            return _pushed(target, checkout, commit, is_new=False)
        if tip and not git.contains(commit, tip):
            # Another run has pushed the same work, and only the time of its last commit differs.
            if git.contains(tip, checkout.head) and git.tree_of(tip) == checkout.tree:
                return _pushed(target, checkout, tip, is_new=False)
            return Failed(
                "PUSH_REJECTED",
                f'the branch "{target.branch}" has commits that this folder lacks, and is never overwritten.'
                " Push to another branch, or delete that one and retry.",
            )
        git.push(commit, target)
        return _pushed(target, checkout, commit, is_new=True)

    def _settings(self, card: Card) -> dict[str, Any]:
        given = self.config.model_dump() | card.params | card.inputs
        return {key: given[key] for key in _SETTINGS}

    def _target(self, card: Context) -> Target:
        given = self._settings(card)
        given["message"] = given["message"] or card.instruction or f"Changes from {card.run_id}"
        problems = [f"{key}: should be text" for key, value in given.items() if not isinstance(value, str)]
        if problems := problems or [f"{key}: {problem}" for key, problem in _problems(given)]:
            raise BadInput(*problems)
        return Target(self._located(given["repo"]), given["branch"], given["message"])

    def _located(self, repo: str) -> str:
        """A path starts at the file that holds it, as it did where the run was submitted."""
        if is_git_url(repo):
            return repo
        base = getattr(repo, "base", self.role.base)
        return os.path.normpath(Path(base) / Path(repo).expanduser())


def _problems(given: Mapping[str, str | None]) -> Iterator[tuple[str, str]]:
    if has_credentials(given.get("repo") or ""):
        yield (
            "repo",
            "holds a user or a password, which must not be stored. Name a token's variable in token_env.",
        )
    if (branch := given.get("branch")) is not None and _BAD_BRANCH.search(branch):
        yield "branch", f"{branch!r} cannot name a branch"


def _pushed(target: Target, checkout: Checkout, commit: str, *, is_new: bool) -> Completed:
    summary = (
        f"Pushed {commit:.12} to {target.branch}" if is_new else f"{commit:.12} is on {target.branch} already"
    )
    is_changed = checkout.diff is not None
    output = {
        "repo": target.repo,
        "branch": target.branch,
        "commit": commit,
        "base": checkout.base,
        "changed": is_changed,
    }
    return Completed(summary if is_changed else f"{summary}. It does not differ from its base.", output)


class _Git:
    """Git in a new checkout, with the settings of the node's user, which hold their credentials."""

    def __init__(self, card: Context, folder: Path, config: GitPushConfig) -> None:
        self._card = card
        self._config = config
        # The user's own hooks may run programs that the working files name, and a model wrote those.
        self._argv = [
            "git",
            f"--git-dir={folder / '.git'}",
            "--no-replace-objects",
            "-c",
            f"core.hooksPath={os.devnull}",
        ]
        if config.token_env:
            # The shell reads the variable, so the token is on no command line.
            helper = f"!f() {{ echo username=x-access-token; printf 'password=%s\\n' \"${config.token_env}\"; }}; f"
            self._argv += ["-c", "credential.helper=", "-c", f"credential.helper={helper}"]

    def commit_all(self, checkout: Checkout, message: str) -> str:
        """The commit that has all the folder's work. Each attempt of the card makes the very same one."""
        if self.tree_of(checkout.head) == checkout.tree:
            return checkout.head
        seconds = self._card.records("git-push").put(digest(self._card.path), int(time.time()))
        identity = {
            "NAME": self._config.author_name,
            "EMAIL": self._config.author_email,
            "DATE": f"{seconds} +0000",
        }
        env = {
            f"GIT_{who}_{key}": value for who in ("AUTHOR", "COMMITTER") for key, value in identity.items()
        }
        arguments = ["commit-tree", "--no-gpg-sign", "-p", checkout.head, checkout.tree]
        return self._run(*arguments, env=env, stdin=f"{message.strip()}\n")

    def fetch_branch(self, target: Target) -> str | None:
        """The commit that the branch is at, or None if there is no such branch."""
        ref = f"refs/heads/{target.branch}"
        listing = self._run("ls-remote", "--", target.repo, ref)
        if not any(line.endswith(f"\t{ref}") for line in listing.splitlines()):
            return None
        self._run("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--", target.repo, ref)
        return self._run("rev-parse", "FETCH_HEAD")

    def contains(self, commit: str, ancestor: str) -> bool:
        return not self._run("rev-list", "--max-count=1", ancestor, f"^{commit}", "--")

    def tree_of(self, commit: str) -> str:
        return self._run("rev-parse", f"{commit}^{{tree}}")

    def push(self, commit: str, target: Target) -> None:
        options = ["--quiet", "--no-follow-tags", "--recurse-submodules=no"]
        self._run("push", *options, "--", target.repo, f"{commit}:refs/heads/{target.branch}")

    def _run(self, *arguments: str, env: Mapping[str, str] = {}, stdin: str = "") -> str:
        done = self._card.run_command(
            [*self._argv, *arguments],
            env={"GIT_TERMINAL_PROMPT": "0", **env},
            cwd=self._card.workdir,
            stdin=stdin,
        )
        if done.returncode:
            raise CodeFailed("GIT_FAILED", f"git {arguments[0]}: {' '.join(done.stderr.split())}")
        return done.stdout.strip()
