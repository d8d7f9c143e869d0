"""A run's key: the same request gets the same run, and another request is refused."""

from sqlalchemy import Connection

from dispatch.model.errors import BadInput
from dispatch.model.plan import Plan
from dispatch.store import queries
from dispatch.store.tables import cards


def refuse_other_request(connection: Connection, key: str, run_id: str, plan: Plan) -> None:
    """Raises BadInput unless the run that has the key was asked what the plan asks."""
    if difference := _difference(connection, run_id, plan):
        raise BadInput(
            f'the key "{key}" belongs to {run_id}, which has {difference}.'
            f" Use a new key, or go on with that run: dispatch poll {run_id}"
        )


def _difference(connection: Connection, run_id: str, plan: Plan) -> str | None:
    run, origin = queries.run_summary(connection, run_id), queries.origin_of(connection, run_id)
    if run.goal != plan.goal:
        return "another goal"
    if run.workflow_id != plan.workflow_id:
        return f'the workflow "{run.workflow_id}"'
    if origin.workflow_digest is None:
        # An older run: its specs are in another form, but for these parts.
        stages = queries.card_rows(connection, cards.c.run_id == run_id, cards.c.parent_id == 0)
        stored = [(row.path, row.role, row.spec.get("params")) for row in stages]
        if stored != [(stage.id, stage.role, stage.spec.get("params")) for stage in plan.stages]:
            return "another workflow"
    elif origin.workflow_digest != plan.origin.workflow_digest:
        return "another workflow, or other files for it"
    roles = queries.roles_of(connection, run_id)
    for name, role in plan.roles.items():
        if name in roles and roles[name].mode != role.mode:
            return f'the mode {roles[name].mode} for the role "{role.name or role.worker}"'
    for name, written in origin.role_digests.items():
        if plan.origin.role_digests.get(name) != written:
            return f'other settings for the role "{name}"'
    return None
