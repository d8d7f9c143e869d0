"""Hands the local fleet the variables of the command that submits, registers or retries."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from dispatch.fleet.environments import Environment, KeptEnvironments, workflow_key
from dispatch.fleet.supervision.local import LocalFleet
from dispatch.model.errors import DispatchError
from dispatch.model.security.callers import Author, Caller
from dispatch.settings import Settings

if TYPE_CHECKING:
    from dispatch.fleet.registered import RegisteredWorkflow


class RunEnvironments:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._environments = KeptEnvironments(settings)

    def keep(self, run_id: str, environment: Environment | None = None) -> None:
        """Give a run these variables on the local fleet, or this command's, unless it has its own.

        Call before the commit.
        """
        if self._has_local_fleet() and not self._environments.version(run_id):
            self._environments.keep(run_id, environment or Environment.here(self._settings))

    def renew(
        self, run_id: str, named: Collection[str], *, is_reopened: bool, workflow: str | None, by: Author
    ) -> bool:
        """For a retry. Returns whether the run's .env, its mounts or a variable that its roles name, has changed.

        `workflow` is the registered one that it was started from.
        """
        if not (self._has_local_fleet() or self._environments.version(run_id)):
            return False
        try:
            before = self._environments.load(run_id)
        except DispatchError:
            today = self.for_start(workflow, by) if workflow else Environment.here(self._settings)
            self._environments.keep(run_id, today)
            return True
        today = self.for_start(workflow, by, before) if workflow else before.renewed(self._settings)
        names = {*named, *before.written, *today.written}
        has_changed = any(before.variables.get(name) != today.variables.get(name) for name in names)
        has_changed |= before.mounts != today.mounts
        # A retry that has nothing to do is refused, and so must change nothing.
        if has_changed or (is_reopened and today != before):
            self._environments.keep(run_id, today)
        return has_changed

    def forget(self, run_id: str) -> None:
        self._environments.forget(run_id)

    def keep_for_workflow(self, name: str) -> None:
        if self._has_local_fleet() or self._environments.version(workflow_key(name)):
            self._environments.keep(workflow_key(name), Environment.here(self._settings))

    def forget_workflow(self, name: str) -> None:
        self._environments.forget(workflow_key(name))

    def for_start(self, workflow: str, by: Author, otherwise: Environment | None = None) -> Environment:
        """Those that the workflow was registered with on this machine. A command's own shell wins over them."""
        here = Environment.here(self._settings)
        registered = self._environments.of_workflow(workflow) or otherwise
        if registered is None:
            return here
        return registered if isinstance(by, Caller) else registered.under_shell_of(here)

    def for_schedule(self, workflow: "RegisteredWorkflow") -> Environment:
        """What its ticks will have. If it was registered elsewhere, this command's variables are kept for them."""
        registered = self._environments.of_workflow(workflow.view.name)
        environment = registered or Environment.here(self._settings)
        self.require(workflow, environment)
        if registered is None:
            self.keep_for_workflow(workflow.view.name)
        return environment

    def require(self, workflow: "RegisteredWorkflow", environment: Environment) -> None:
        """Nodes that were started by hand have their own variables, and say if they lack one."""
        if self._settings.embedded:
            workflow.require_variables(environment)

    def _has_local_fleet(self) -> bool:
        return self._settings.embedded or LocalFleet(self._settings).read().is_running
