"""The steps between a compiled plan and a stored run."""

from dispatch.compiler.compilation import Compiled
from dispatch.fleet.environments import Environment
from dispatch.fleet.roles.prepared_roles import PreparedRole
from dispatch.model.errors import BadInput
from dispatch.model.workflow.plan import Plan
from dispatch.runner.pools import RunnerPools
from dispatch.settings import Settings
from dispatch.store.queries import card_queries, run_queries
from dispatch.store.sql.database import Connection


class LocalChecks:
    """The local fleet is this machine, so its nodes' checks can refuse a run at once."""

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


def refuse_other_request(connection: Connection, key: str, run_id: str, plan: Plan) -> None:
    """Raises BadInput unless the run that has the key was asked what the plan asks."""
    if difference := _difference(connection, run_id, plan):
        raise BadInput(
            f'the key "{key}" belongs to {run_id}, which has {difference}.'
            f" Use a new key, or go on with that run: dispatch poll {run_id}"
        )


def _difference(connection: Connection, run_id: str, plan: Plan) -> str | None:
    run = run_queries.run_summary(connection, run_id)
    origin = run_queries.origin_of(connection, run_id)
    if origin.registered and plan.origin.registered:
        # Which version is the latest may have changed since, which does not make it another request.
        if origin.registered.name != plan.origin.registered.name:
            return f'the workflow "{origin.registered.name}"'
        if origin.registered.request == plan.origin.registered.request:
            return None
        is_only_goal = run.goal != plan.goal and origin.given_values == plan.origin.given_values
        return "another goal" if is_only_goal else "other parameters"
    if run.goal != plan.goal:
        return "another goal"
    if run.workflow_id != plan.workflow_id:
        return f'the workflow "{run.workflow_id}"'
    if origin.workflow_digest is None:
        # An older release stored no digest, and only these parts of its specs can be compared with today's.
        stages = card_queries.stage_rows(connection, run_id)
        stored = [(row.path, row.role, row.spec.get("params")) for row in stages]
        if stored != [(stage.id, stage.role, stage.spec.get("params")) for stage in plan.stages]:
            return "another workflow"
    elif origin.workflow_digest != plan.origin.workflow_digest:
        return "another workflow, or other files for it"
    roles = run_queries.roles_of(connection, run_id)
    for name, role in plan.roles.items():
        if name in roles and roles[name].mode != role.mode:
            return f'the mode {roles[name].mode} for the role "{role.name or role.worker}"'
    for name, written in origin.role_digests.items():
        if plan.origin.role_digests.get(name) != written:
            return f'other settings for the role "{name}"'
    return None
