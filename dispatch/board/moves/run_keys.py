"""A run's `key`: a request that is repeated with the same key gets the same run."""

from dispatch.compiler.bundle import Bundle
from dispatch.model import bounds
from dispatch.model.errors import BadInput
from dispatch.model.wording.money import format_budget
from dispatch.model.workflow.plan import Plan
from dispatch.store.queries import card_queries, run_queries
from dispatch.store.sql.database import Connection
from dispatch.store.store import Store


def find_run(store: Store, key: str, bundle: Bundle) -> str | None:
    """The id of the run that has this key. Raises BadInput if no run may have it."""
    if not key or not key.isprintable() or len(key) > bounds.PATH_CHARS:
        raise BadInput(f"a key must be one line of 1 to {bounds.PATH_CHARS} characters")
    if bundle.holds_credential(key):
        raise BadInput(
            "the key holds a credential, which must not be stored."
            " A key only names the request, as in nightly-2031-05-17."
        )
    with store.read() as connection:
        return run_queries.run_with_key(connection, key)


def check_repeat(store: Store, key: str, run_id: str, plan: Plan, budget_usd: float | None) -> list[str]:
    """Raises BadInput unless the run that has the key was asked what the plan asks. Returns warnings."""
    with store.read() as connection:
        difference = _difference(connection, run_id, plan)
        kept = run_queries.run_summary(connection, run_id).budget_usd
    if difference:
        raise BadInput(
            f'the key "{key}" belongs to {run_id}, which has {difference}.'
            f" Use a new key, or go on with that run: dispatch poll {run_id}"
        )
    # Only a warning, as a request that is repeated after a retry raised the budget is still the same one.
    if budget_usd in (None, kept):
        return []
    has = "no budget" if kept is None else f"a budget of {format_budget(kept)}"
    return [f"the key belongs to {run_id}, which has {has}. {format_budget(budget_usd)} was not applied."]


def _difference(connection: Connection, run_id: str, plan: Plan) -> str | None:
    run = run_queries.run_summary(connection, run_id)
    origin = run_queries.origin_of(connection, run_id)
    if origin.registered and plan.origin.registered:
        # Which version is the latest may have changed since, which does not make it another request.
        if origin.registered.name != plan.origin.registered.name:
            return f'the workflow "{origin.registered.name}"'
        if origin.registered.is_same_request(plan.origin.registered):
            return None
        is_only_goal = run.goal != plan.goal and origin.parameters == plan.origin.parameters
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
