"""The local fleet is this machine, so its nodes' checks can refuse a run before it is stored."""

from dispatch.compiler.compilation import Compiled
from dispatch.fleet.environments import Environment
from dispatch.fleet.roles.prepared_roles import PreparedRole
from dispatch.model.errors import BadInput
from dispatch.runner.pools import RunnerPools
from dispatch.settings import Settings


class LocalChecks:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # The pools are kept between submits, because starting a fork server takes longer than most checks.
        self._pools = RunnerPools()

    def run(self, compiled: Compiled) -> list[str]:
        """Raises BadInput for problems, and returns warnings."""
        all_roles = compiled.plan.roles
        roles = [role for key, role in all_roles.items() if role.really_runs and key == role.name]
        if not self._settings.embedded or not roles:
            return []
        environment = Environment.here(self._settings)
        get_blob = compiled.bundle.blobs.get
        problems, warnings = [], []
        for role in roles:
            prepared = PreparedRole(role, all_roles.values(), get_blob, self._pools, environment)
            prepared.remove()
            problems += [compiled.problem_of(role, message) for message in prepared.problems]
            warnings += [compiled.problem_of(role, message) for message in prepared.warnings]
        self._pools.trim(0)
        if problems:
            raise BadInput(*problems)
        return [str(warning) for warning in warnings]

    def close(self) -> None:
        self._pools.close()
