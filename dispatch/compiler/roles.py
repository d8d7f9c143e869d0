"""Turns role definitions into Roles: finds each one's worker, checks its config, and runs its preflight."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from dispatch.compiler.documents import RoleDocument, salvage
from dispatch.compiler.maps import Definition, RuntimeMap
from dispatch.compiler.preflight import RolePreflight
from dispatch.files.spelling import spellings_of
from dispatch.model.contract.card import Card
from dispatch.model.contract.container import RoleContainer
from dispatch.model.contract.context import RunnerFunction, card_to_json
from dispatch.model.contract.role import Role, Traits
from dispatch.model.contract.sandbox import Sandbox
from dispatch.model.contract.worker import (
    CodeRef,
    NodeCheck,
    Worker,
    settle_sandbox,
    stored_config,
    traits_of,
    written_part,
)
from dispatch.model.errors import BadInput, DispatchError
from dispatch.model.states import Mode
from dispatch.plugins import load_extension
from dispatch.runner.own_workers import PreflightReply, PreflightRequest
from dispatch.runner.pool import RunnerPool, RunnerSpec
from dispatch.settings import Settings
from dispatch.validation import Findings

# The first takes the worker's `module:Class`, and returns its Traits as JSON.
_DESCRIBE = RunnerFunction[str, dict[str, Any]]("dispatch.runner.own_workers:describe")
_PREFLIGHT = RunnerFunction[PreflightRequest, PreflightReply | None]("dispatch.runner.own_workers:preflight")


@dataclass
class CompiledRole:
    role: Role
    check: RolePreflight


@dataclass
class RoleCompiler:
    runtime_map: RuntimeMap
    cards: Mapping[str, Sequence[Card]]
    mode: Mode | None
    settings: Settings
    findings: Findings
    _faulty_roles: set[str] = field(default_factory=set)

    def compile_all(self) -> dict[str, CompiledRole]:
        compiled: dict[str, CompiledRole] = {}
        definitions = dict(self.runtime_map.roles)
        # An entry with no worker may only override a role that some worker adds, so it goes last.
        pending = sorted(definitions, key=lambda name: (not definitions[name].names_a_worker, "." in name))
        while pending:
            name = pending.pop(0)
            earlier_problems = len(self.findings.problems)
            done = self._compile(name, definitions[name])
            if len(self.findings.problems) > earlier_problems:
                self._faulty_roles.add(name)
            if done is None:
                continue
            compiled[name] = done
            for added, definition in done.check.added_roles.items():
                entries = self._entries_for(added)
                definitions[added] = reduce(Definition.overridden_by, entries.values(), definition)
                applied = {added, *(name for name, entry in entries.items() if not entry.names_a_worker)}
                pending = [added, *(each for each in pending if each not in applied)]
        return compiled

    def _entries_for(self, added: str) -> dict[str, Definition]:
        """The map's entries that override a role that a worker adds: for NAME@VARIANT, that of NAME comes first."""
        roles = self.runtime_map.roles
        return {name: roles[name] for name in (added.partition("@")[0], added) if name in roles}

    def _compile(self, name: str, definition: Definition) -> CompiledRole | None:
        if (document := salvage(RoleDocument, definition.content)) is None:
            return None
        check = RolePreflight(
            name, definition, self.cards.get(name, ()), self.runtime_map, self.settings, self.findings
        )
        try:
            if definition.names_own_worker:
                role = self._own_role(document, check)
            else:
                role = self._installed_role(document, check)
        except DispatchError as error:
            problems = error.problems if isinstance(error, BadInput) else [error]
            for problem in problems:
                check.problem(str(problem))
            return None
        if role is None:
            return None
        # A mount's data stays out of the snapshot, also where it lies beside the code under the mount's name.
        for mount, path in role.mounts.items():
            check.excluded += [
                Path(path),
                definition.base / mount,
                *(folder / mount for folder in check.code_folders),
            ]
        if role.sandbox:
            # The snapshot's copy would be at another path, which is not hidden.
            check.excluded += [path for path in map(Path, role.sandbox.hide) if path not in check.named]
        return CompiledRole(role, check)

    def _installed_role(self, document: RoleDocument, check: RolePreflight) -> Role | None:
        findings = check.role_findings
        if document.adapter is None:
            if not self._has_earlier_problem(check.name):
                findings.problem("is required: the name of a worker, such as function", place=("adapter",))
            return None
        try:
            worker_class: type[Worker[Any]] = load_extension("dispatch.workers", document.adapter)
        except BadInput as error:
            message = str(error)
            if ":" in document.adapter:
                message = (
                    f'names an installed worker. For a class of your own, write module: "{document.adapter}"'
                )
            findings.problem(message, place=("adapter",))
            return None
        role = self._role(document, check, traits_of(worker_class))
        role.container = _container(document, check, is_taken=worker_class.takes_container)
        written = written_part(worker_class, check.definition.content.get("config", {}))
        config = findings.validate(worker_class.config_type, written, place=("config",), context=check.locate)
        if config is None:
            return None
        worker = worker_class(role, config, check.resolve)
        worker.environment = self.settings.environment()
        settle_sandbox(worker, check)
        worker.preflight(check)
        role.traits.paid = worker.paid
        role.config = stored_config(worker)
        return role

    def _has_earlier_problem(self, name: str) -> bool:
        """Whether a problem that is already reported may be why the role has no worker.

        That is a misspelt key or a bad `use` in the role itself, or any problem in the role that would add it.
        """
        parent = name.partition(".")[0]
        if parent in self._faulty_roles:
            return True
        return any(self.findings.has_problem_within(("roles", each)) for each in (name, parent))

    def _own_role(self, document: RoleDocument, check: RolePreflight) -> Role | None:
        try:
            module = TypeAdapter(CodeRef).validate_python(
                check.definition.content["module"], context=check.locate
            )
        except ValidationError as error:
            raise BadInput(f"module: {error.errors()[0]['ctx']['error']}") from None
        runner_spec = RunnerSpec(check.definition.base, tuple(check.code_folders), _interpreter(check))
        with RunnerPool(self.settings.environment()) as pool:
            # The worker's `preflight` calls the methods of `check` by name, from its runner.
            port = pool.port_without_card(
                runner_spec, lambda method, *arguments: getattr(check, method)(*arguments)
            )
            runner = NodeCheck(port, check.problem, check.warn)
            traits = Traits.model_validate(_DESCRIBE(runner, module))
            role = self._role(document, check, traits)
            role.container = _container(document, check, is_taken=False)
            role.module = module
            role.config = document.config
            request = PreflightRequest(
                role=role.model_dump(mode="json"),
                spellings=spellings_of(check.definition.content.get("config", {})),
                cards=[card_to_json(card) for card in check.cards],
            )
            checked = _PREFLIGHT(runner, request)
        if checked is None:
            return None
        role.config = checked["config"]
        role.traits.paid = checked["paid"]
        if checked["sandbox"] is not None:
            role.sandbox = Sandbox.model_validate(checked["sandbox"])
        return role

    def _role(self, document: RoleDocument, check: RolePreflight, traits: Traits) -> Role:
        written_mounts = check.definition.content.get("mounts", {})
        return Role(
            name=check.name,
            worker=document.adapter or "own",
            queue=document.queue or traits.queue,
            mode=self.mode or document.mode or traits.default_mode,
            allow_synthesized=document.allow_synthesized,
            base=str(check.definition.base),
            limits=document.limits,
            cost_per_card_usd=document.cost_per_card_usd,
            env=document.env,
            python=_interpreter(check),
            mounts={name: str(check.resolve(written_mounts[name])) for name in document.mounts},
            sandbox=_sandbox(document, check),
            traits=traits,
        )


def coordinator_role(worker: str, serving: Role | None, mode: Mode | None) -> Role:
    """The role behind a gate or a report, or behind the parent card of a role's fan-out or revise loop."""
    traits = traits_of(load_extension("dispatch.workers", worker))
    if serving is None:
        return Role(name=None, worker=worker, queue=traits.queue, mode=mode or "live", traits=traits)
    return Role(name=serving.name, worker=worker, queue=serving.queue, mode=serving.mode, traits=traits)


def _sandbox(document: RoleDocument, check: RolePreflight) -> Sandbox | Literal[False] | None:
    if document.sandbox is True:
        return Sandbox()
    if not document.sandbox:
        return document.sandbox
    # As they were written, the paths know which file held them.
    written = check.definition.content["sandbox"]
    paths = {
        key: [str(check.resolve(path)) for path in written.get(key, ())] for key in ("read", "write", "hide")
    }
    for path in map(Path, paths["hide"]):
        if not path.exists():
            check.role_findings.warn(f"there is nothing at {path} to hide", place=("sandbox", "hide"))
    return document.sandbox.model_copy(update=paths)


def _container(document: RoleDocument, check: RolePreflight, *, is_taken: bool) -> RoleContainer | None:
    if document.container is None:
        return None
    problem = partial(check.role_findings.problem, place=("container",))
    if not is_taken:
        problem("is not for this worker. A command can run in one.")
    elif document.sandbox:
        problem("takes the place of a sandbox. Keep one of the two.")
    if document.container.build is None:
        return document.container
    # As it was written, the path knows which file held it.
    folder = check.resolve(check.definition.content["container"]["build"])
    if (folder / "Dockerfile").is_file():
        check.ship(folder)
    else:
        problem(f"there is no Dockerfile in {document.container.build}")
    return document.container.model_copy(update={"build": str(folder)})


def _interpreter(check: RolePreflight) -> str | None:
    python = check.definition.content.get("python")
    if not isinstance(python, str):
        return None
    # A bare name is looked up on the node's PATH.
    return str(check.resolve(python)) if "/" in python else str(python)
