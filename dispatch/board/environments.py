"""Hands the variables of the command that submits or retries a run to the local fleet."""

from collections.abc import Collection

from dispatch.fleet.environments import Environment, KeptEnvironments
from dispatch.fleet.local import LocalFleet
from dispatch.model.errors import DispatchError
from dispatch.settings import Settings


class RunEnvironments:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._environments = KeptEnvironments(settings)

    def keep(self, run_id: str) -> None:
        """Give a run this command's variables on the local fleet, unless it has its own. Call before the commit."""
        if self._has_local_fleet() and not self._environments.version(run_id):
            self._environments.keep(run_id, Environment.here(self._settings))

    def renew(self, run_id: str, named: Collection[str], *, is_reopened: bool) -> bool:
        """For a retry. Returns whether the run's .env, its mounts or a variable that its roles name, has changed."""
        if not (self._has_local_fleet() or self._environments.version(run_id)):
            return False
        try:
            before = self._environments.load(run_id)
        except DispatchError:
            self._environments.keep(run_id, Environment.here(self._settings))
            return True
        today = before.renewed(self._settings)
        names = {*named, *before.written, *today.written}
        has_changed = any(before.variables.get(name) != today.variables.get(name) for name in names)
        has_changed |= before.mounts != today.mounts
        # A retry that has nothing to do is refused, and so must change nothing.
        if has_changed or (is_reopened and today != before):
            self._environments.keep(run_id, today)
        return has_changed

    def forget(self, run_id: str) -> None:
        self._environments.forget(run_id)

    def _has_local_fleet(self) -> bool:
        return self._settings.embedded or LocalFleet(self._settings).read().is_running
