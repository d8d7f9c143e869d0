"""`Run.retry`: noticing changed files, and reopening cards."""

from dataclasses import dataclass, replace
from functools import partial

from dispatch.board.backend import Backend
from dispatch.board.moves import starting
from dispatch.board.moves.signals import refuse_if_answered
from dispatch.compiler.compilation import Compiled, compile_run, retake_snapshots
from dispatch.fleet.registered import RegisteredWorkflow
from dispatch.model.budgets import BudgetNeed
from dispatch.model.errors import BadInput, Refused
from dispatch.model.security.callers import Author, name_of
from dispatch.model.states import SUCCEEDED
from dispatch.model.values import amount
from dispatch.model.wording.advice import Advice, Option
from dispatch.model.wording.money import format_budget, format_usd, rounded_up_usd
from dispatch.model.workflow.edits import role_edits, stage_edits
from dispatch.store import budgets
from dispatch.store.blobs import put_spooled, read_blob
from dispatch.store.moves import chunks, refresh, retries, upgrades
from dispatch.store.queries import card_queries, run_queries
from dispatch.store.registry import workflows
from dispatch.store.transaction import Transaction

_BUDGET = Option("budget_usd", "--budget-usd N")
_ERRORS = Option("errors", "--errors")
_FILES_HAVE_CHANGED = Advice(
    "the run's files have changed since it was submitted. It keeps the old ones; ",
    Option("refresh", "--refresh"),
    " takes the new.",
)


@dataclass(frozen=True)
class RetryReport:
    reopened: int
    applied_edits: list[str]
    warnings: list[str]


def retry(
    backend: Backend,
    run_id: str,
    stage: str | None,
    *,
    take_files: bool,
    errors: bool,
    budget_usd: float | None,
    by: Author,
    question_id: int | None,
) -> RetryReport:
    if budget_usd is not None:
        amount(budget_usd, "the budget")
    upgrades.upgrade_run(backend.store, run_id)
    today, warnings = _todays_files(backend, run_id, take_files, by)
    variables = _named_variables(backend, run_id)
    backend.settings.check_env_files()
    backend.waker.replace_stale_fleet()
    chunks.finish(backend.store, run_id)
    with backend.store.read() as connection:
        workflow = run_queries.run_summary(connection, run_id).registered_as
        card_id = None if stage is None else card_queries.find_card(connection, run_id, stage)
        forecast = retries.forecast(connection, run_id, card_id, errors=errors)
        work = refresh.open_work(connection, run_id, forecast) if today else None
        need = None if budget_usd is None else budgets.need_of(connection, run_id)
    with chunks.write_after_moves(backend.store, run_id) as transaction:
        if stage is not None:
            refuse_if_answered(
                transaction, card_queries.card_at(transaction.connection, run_id, stage), question_id
            )
        card = None if card_id is None else transaction.card(card_id)
        reopened = retries.retry(transaction, run_id, card, errors=errors) if forecast.cards else 0
        if transaction.run(run_id).is_moving:
            reopened = forecast.cards
        edits = _refresh(transaction, run_id, today, work) if today and work else refresh.Edits()
        is_only_budget = not reopened and not edits.applied and transaction.run(run_id).counts.get("budget")
        if budget_usd is not None and is_only_budget and need and not need.starts_a_card(budget_usd):
            raise Refused(f"{_starts_no_card(budget_usd, need)} The budget of {run_id} is unchanged.")
        # The variables are renewed before the commit, so that no reopened card starts with the old values.
        has_work = reopened or transaction.run(run_id).finished_at is None
        if has_work and backend.environments.renew(
            run_id, variables, is_reopened=reopened > 0, workflow=workflow, by=by
        ):
            edits.applied.append("today's variables")
        if budget_usd is not None:
            retries.set_budget(transaction, run_id, budget_usd, name_of(by))
        if budget_usd is not None or edits.applied:
            reopened += retries.release_budget_waits(transaction, run_id)
        elif not reopened:
            run = transaction.run(run_id)
            cause = f'"{stage}" is {card.state}' if card else f"the run is {run.status}"
            if today:
                cause += ", and there is no edit that it can take"
            hint = "" if errors else _hint(run.counts)
            raise Refused(
                Advice(f"nothing to retry: {cause}", hint, *(f"\n{each}" for each in _not_applied(edits)))
            )
    warnings += _not_applied(edits)
    warnings += backend.finish_moves(run_id, transaction)
    run = transaction.run(run_id)
    warnings += _budget_warnings(backend, run_id, run.budget_usd, run.cost_usd)
    return RetryReport(reopened, edits.applied, warnings)


def _budget_warnings(backend: Backend, run_id: str, budget_usd: float | None, spent_usd: float) -> list[str]:
    """Cards that were reopened may yet have to wait. `spent_usd` is from before any of them could start."""
    if budget_usd is None:
        return []
    with backend.store.read() as connection:
        need = budgets.need_of(connection, run_id)
    if need and not replace(need, spent_usd=spent_usd).starts_a_card(budget_usd):
        return [_starts_no_card(budget_usd, need)]
    if need and not need.covers_all(budget_usd):
        whole = format_usd(need.whole_budget_usd)
        return [
            f"{format_budget(budget_usd)} may not last: the cards that are left to start may need a budget of {whole}."
        ]
    return []


def _starts_no_card(budget_usd: float, need: BudgetNeed) -> str:
    cause = f"a budget of {format_budget(budget_usd)} lets no further card start: {format_usd(need.spent_usd)} is spent"
    if need.cheapest_usd is None:
        return f"{cause}. It must be more than that."
    least = format_usd(rounded_up_usd(need.least_budget_usd))
    return f"{cause}, and a card may cost {format_usd(need.cheapest_usd)}. It must be at least {least}."


def _todays_files(
    backend: Backend, run_id: str, take_files: bool, by: Author
) -> tuple[Compiled | None, list[str]]:
    """The run compiled again, if its files are to be taken, and warnings."""
    if not take_files:
        return None, [_FILES_HAVE_CHANGED] if _files_have_changed(backend, run_id) else []
    today = _compile_again(backend, run_id, by)
    warnings = starting.check_here(backend, today)
    put_spooled(backend.store, today.bundle.blobs)
    return today, warnings


def _named_variables(backend: Backend, run_id: str) -> set[str]:
    with backend.store.read() as connection:
        roles = run_queries.roles_of(connection, run_id)
    return {name for role in roles.values() for name in (*role.env, *role.secrets)}


def _refresh(transaction: Transaction, run_id: str, today: Compiled, work: refresh.OpenWork) -> refresh.Edits:
    edits = refresh.refresh(transaction, run_id, today.plan, today.bundle.blobs.read, work)
    if not today.plan.stages:
        edits.not_applied.append(
            "any edit to the run's settings (they did not come from a workflow file and map files,"
            " so only the files that they name were read again)"
        )
    return edits


def _not_applied(edits: refresh.Edits) -> list[str]:
    return [f"not applied: {edit}" for edit in edits.not_applied]


def _hint(counts: dict[str, int]) -> str:
    if counts.get("budget"):
        return Advice(". Raise its budget with ", _BUDGET, ".")
    if counts.get("failed"):
        return Advice(". ", _ERRORS, " also redoes failures that count as results.")
    return ""


def _compile_again(backend: Backend, run_id: str, by: Author = None) -> Compiled:
    with backend.store.read() as connection:
        origin = run_queries.origin_of(connection, run_id)
        roles = run_queries.roles_of(connection, run_id)
        goal = run_queries.run_summary(connection, run_id).goal
    parameters = origin.submitted_parameters(partial(read_blob, backend.store))
    if origin.registered:
        workflow = RegisteredWorkflow.latest(backend.store, origin.registered.name)
        today = starting.compile_registered(backend, workflow, parameters, goal, by)
        # Its key still stands for the request that started it.
        today.plan.origin.registered = origin.registered.model_copy(update={"version": workflow.view.version})
        return today
    if origin.workflow_file is None or origin.map_files is None:
        return retake_snapshots(roles, origin, backend.settings)
    return compile_run(
        origin.workflow_file,
        origin.map_files,
        goal=goal,
        mode=origin.mode,
        settings=backend.settings,
        parameters=parameters,
    )


def _files_have_changed(backend: Backend, run_id: str) -> bool:
    with backend.store.read() as connection:
        run = run_queries.run_summary(connection, run_id)
        if run.registered_as:
            latest = {each.name: each.version for each in workflows.all_views(connection)}
            return latest.get(run.registered_as, run.version) != run.version
    try:
        plan = _compile_again(backend, run_id).plan
    except (BadInput, OSError):
        return True
    with backend.store.read() as connection:
        roles = run_queries.roles_of(connection, run_id)
        stages = card_queries.stage_rows(connection, run_id)
    unfinished = {row.path: row.spec for row in stages if row.state not in SUCCEEDED}
    if any(key not in roles or role_edits(roles[key], role) for key, role in plan.roles.items()):
        return True
    return any(
        stage_edits(unfinished[stage.id], stage.spec) for stage in plan.stages if stage.id in unfinished
    )
