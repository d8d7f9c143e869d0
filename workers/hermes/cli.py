"""The `kanban-cli` backend. A failed call can exit 0, so only the output is believed."""

import json
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dispatch import CodeFailed, Context, NodeCheck, base_environment
from workers.hermes.config import KANBAN_VARIABLES, WRITE_FENCE, HermesConfig
from workers.hermes.kanban import (
    LOG_TAIL_BYTES,
    Assignee,
    Attachment,
    Declined,
    Detail,
    HermesError,
    KanbanTask,
    NoSuchTask,
    Verb,
    parse_answer,
)
from workers.hermes.payload import Payload

_STATUSES = ("triage", "todo", "scheduled", "ready", "running", "review", "blocked", "done", "archived")
_TEMPORARY_ERRORS = ("kanban: board", "kanban: could not initialize")


class _TooLong(HermesError):
    """The program printed more than a runner hands back."""


class CliKanban:
    most_to_show = 2

    def __init__(
        self,
        config: HermesConfig,
        inherited: Mapping[str, str],
        caller: Context | NodeCheck,
        timeout: float,
        named: Collection[str] = (),
    ) -> None:
        self._config = config
        self._caller = caller
        self._timeout = timeout
        self._env = _environment(config, inherited, named)

    def assignees(self) -> list[Assignee]:
        return parse_answer(list[Assignee], self._json("assignees"))

    def has_gateway(self) -> bool:
        # It has no JSON form: a tick marks each profile whose gateway is running.
        return "✓" in self._run("gateway", "list")[0]

    def create(self, payload: Payload) -> KanbanTask:
        options = {
            "assignee": payload.assignee,
            "body": payload.body,
            "idempotency-key": payload.idempotency_key,
            "workspace": payload.workspace,
            "max-runtime": payload.max_runtime_seconds,
            "max-retries": payload.max_retries,
            "created-by": "dispatch",
        }
        # Each text is joined to its option by "=", or comes after "--", so that none can be taken for an option.
        flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
        return parse_answer(KanbanTask, self._json("create", *flags, "--", payload.title))

    def show(self, task_id: str) -> Detail:
        return parse_answer(Detail, self._json("show", task_id))

    def tasks_in(self, statuses: Collection[str]) -> list[KanbanTask]:
        if not set(statuses) <= set(_STATUSES):
            return self._list()
        # Each status is listed by itself, because a whole listing has the body of every card ever finished.
        tasks = []
        for status in _STATUSES:
            if status in statuses:
                with suppress(_TooLong):
                    tasks += self._list(f"--status={status}")
        return tasks

    def all_tasks(self) -> list[KanbanTask]:
        try:
            return self._list("--archived")
        except _TooLong:
            return self.tasks_in(_STATUSES)

    def move(self, task_id: str, verb: Verb, reason: str) -> None:
        if verb == "archive":
            self._kanban(verb, task_id)
        elif verb == "reclaim":
            self._kanban(verb, task_id, f"--reason={reason}")
        else:
            self._kanban(verb, task_id, reason)

    def reassign(self, task_id: str, profile: str, reason: str) -> None:
        self._kanban("reassign", task_id, profile, "--reclaim", f"--reason={reason}")

    def log_tail(self, task_id: str) -> str:
        return self._kanban("log", task_id, f"--tail={LOG_TAIL_BYTES}")[0]

    def attachments(self, task_id: str) -> list[Attachment]:
        return parse_answer(list[Attachment], self._json("attachments", task_id))

    def download(self, attachment: Attachment) -> Path:
        file = Path(attachment.stored_path).resolve()
        if not (file.is_relative_to(self._config.hermes_home.resolve()) and file.is_file()):
            raise Declined("the file is not in Hermes's home")
        return file

    def _list(self, *filters: str) -> list[KanbanTask]:
        return parse_answer(
            list[KanbanTask], self._json("list", f"--assignee={self._config.profile}", *filters)
        )

    def _json(self, verb: str, *arguments: str) -> Any:
        printed, complaint = self._kanban(verb, "--json", *arguments)
        with suppress(ValueError):
            return json.loads(printed)
        if complaint.startswith("no such task"):
            raise NoSuchTask(complaint)
        if complaint.startswith("kanban: ") and not complaint.startswith(_TEMPORARY_ERRORS):
            raise Declined(complaint)
        raise HermesError(
            f"`hermes kanban {verb}` printed no JSON: {complaint or printed[:200] or 'nothing'}"
        )

    def _kanban(self, verb: str, *arguments: str) -> tuple[str, str]:
        return self._run("kanban", f"--board={self._config.board_slug}", verb, *arguments)

    def _run(self, *arguments: str) -> tuple[str, str]:
        """What it printed, and the last line of its errors."""
        # This is checked before every call, since Hermes would start an empty board in a mistyped or unmounted home.
        problem = _program_problem(self._config.hermes_program) or _home_problem(self._config.hermes_home)
        if problem:
            raise HermesError(problem)
        argv = [str(self._config.hermes_program), *arguments]
        try:
            done = self._caller.run_command(argv, env=self._env, timeout=self._timeout)
        except CodeFailed as error:
            kind = _TooLong if error.code == "OUTPUT_INVALID" else HermesError
            raise kind(f"{argv[0]}: {error}") from None
        return done.stdout, done.stderr.strip().rpartition("\n")[2][:500]


def _environment(
    config: HermesConfig, inherited: Mapping[str, str], named: Collection[str]
) -> dict[str, str | None]:
    """For `run_command`. Hermes gets the base set, its own variables and those that the role names."""
    base = base_environment(inherited)

    def is_kept(name: str) -> bool:
        # HERMES_KANBAN_DB, which is set inside every Hermes worker, would win even over --board.
        if name.startswith(KANBAN_VARIABLES):
            return False
        return name in base or name in named or name.startswith("HERMES_")

    # A value of None removes the variable.
    dropped = dict.fromkeys(name for name in inherited if not is_kept(name))
    return dropped | {"PYTHONUTF8": "1", **config.env, "HERMES_HOME": str(config.hermes_home)}


def write_fence_problem(config: HermesConfig, inherited: Mapping[str, str]) -> str | None:
    """Hermes after 0.19 lets no process that one of its workers started write to that worker's boards."""
    # The value is the home whose boards are closed, or "1" for every home.
    fenced = inherited.get(WRITE_FENCE)
    if not fenced:
        return None
    if fenced != "1" and not config.hermes_home.resolve().is_relative_to(Path(fenced).expanduser().resolve()):
        return None
    return (
        f"Dispatch was started by a Hermes worker ({WRITE_FENCE} is set), and Hermes does not let such a"
        " process create cards. Have a person run this from a shell outside Hermes."
    )


def installation_problems(config: HermesConfig) -> list[str]:
    """What can be told without starting Hermes, which writes to whatever home it is given."""
    home = config.hermes_home
    profile = str(config.profile)
    profile_home = home if profile == "default" else home / "profiles" / profile
    settings = profile_home / "config.yaml"
    in_home = _home_problem(home)
    if not in_home and not os.access(settings, os.R_OK):
        in_home = (
            f'Hermes has no profile "{profile}": there is no {settings}. Check that HERMES_HOME is the '
            f"dispatcher's home, or run `hermes profile create {profile} --clone`."
        )
    return [problem for problem in (_program_problem(config.hermes_program), in_home) if problem]


def _program_problem(program: Path) -> str | None:
    if not (os.access(program, os.X_OK) and program.is_file()):
        return f"hermes_bin: there is no program to run at {program}"
    return None


def _home_problem(home: Path) -> str | None:
    if home.parent.name == "profiles":
        return f"HERMES_HOME: {home} is a profile's home. Use the dispatcher's, {home.parent.parent}"
    if not any(os.access(home / sign, os.R_OK) for sign in ("config.yaml", "kanban.db", "profiles")):
        return f"HERMES_HOME: {home} is not a Hermes home: it has no config.yaml, kanban.db or profiles"
    return None
