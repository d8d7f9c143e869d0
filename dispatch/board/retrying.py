"""`Run.retry`: noticing changed files, and reopening cards."""

from typing import TYPE_CHECKING

from dispatch.board.submitting import store_bundle
from dispatch.compiler.compile import Compiled, compile_run, retake_snapshots
from dispatch.model.errors import BadInput, Refused
from dispatch.model.states import SUCCEEDED
from dispatch.model.values import amount
from dispatch.store import queries, refresh, retries, upgrades
from dispatch.store.ledger import Ledger
from dispatch.store.tables import cards

if TYPE_CHECKING:
    from dispatch.board.run import Run


def retry(run: "Run", stage: str | None, *, take_files: bool, errors: bool, budget_usd: float | None) -> int:
    if budget_usd is not None:
        amount(budget_usd, "the budget")
    upgrades.upgrade_run(run._store, run.id)
    today, warnings = None, []
    if take_files:
        today = _compile_again(run)
        warnings = [*map(str, today.warnings), *run._board._local_checks.run(today)]
        store_bundle(today, run._store)
    elif _files_have_changed(run):
        warnings = [
            "the run's files have changed since it was submitted. It keeps the old ones; --refresh takes the new."
        ]
    waker = run._board._waker
    named = {name for role in run._roles() for name in (*role.env, *role.secrets)}
    run._board._settings.check_env_files()
    waker.replace_stale_fleet()
    with run._store.write() as ledger:
        card = None if stage is None else ledger.card(queries.find_card(ledger.connection, run.id, stage))
        reopened = retries.retry(ledger, run.id, card, errors=errors)
        edits = _refresh(ledger, run.id, today) if today else refresh.Edits()
        # Before the commit, so that no reopened card starts with the old values.
        has_work = reopened or ledger.run(run.id).finished_at is None
        if has_work and waker.renew_environment(run.id, named, is_reopened=reopened > 0):
            edits.applied.append("today's variables")
        if budget_usd is not None:
            retries.set_budget(ledger, run.id, budget_usd)
        if budget_usd is not None or edits.applied:
            reopened += retries.release_budget_waits(ledger, run.id)
        elif not reopened:
            what = f'"{stage}" is {card.state}' if card else f"the run is {ledger.run(run.id).status}"
            if today:
                what += ", and there is no edit that it can take"
            hint = "" if errors else _hint(ledger.run(run.id).counts)
            raise Refused("\n".join([f"nothing to retry: {what}{hint}", *_not_applied(edits)]))
    run.applied_edits = edits.applied
    warnings += _not_applied(edits)
    run.warnings = warnings + waker.wake(ledger.woken_queues)
    return reopened


def _refresh(ledger: Ledger, run_id: str, today: Compiled) -> refresh.Edits:
    edits = refresh.refresh(ledger, run_id, today.plan, today.bundle.blobs)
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
        return ". Raise its budget with --budget-usd N."
    return ". --errors also redoes failures that count as results." if counts.get("failed") else ""


def _compile_again(run: "Run") -> Compiled:
    with run._store.read() as connection:
        origin, roles = queries.origin_of(connection, run.id), queries.roles_of(connection, run.id)
    settings = run._board._settings
    if origin.workflow_file is None or origin.map_files is None:
        return retake_snapshots(roles, origin, settings)
    return compile_run(
        origin.workflow_file, origin.map_files, goal=run.summary().goal, mode=origin.mode, settings=settings
    )


def _files_have_changed(run: "Run") -> bool:
    try:
        plan = _compile_again(run).plan
    except (BadInput, OSError):
        return True
    with run._store.read() as connection:
        roles = queries.roles_of(connection, run.id)
        stages = queries.card_rows(connection, cards.c.run_id == run.id, cards.c.parent_id == 0)
    unfinished = {row.path: row.spec for row in stages if row.state not in SUCCEEDED}
    if any(key not in roles or refresh.role_edits(roles[key], role) for key, role in plan.roles.items()):
        return True
    return any(
        refresh.stage_edits(unfinished[stage.id], stage.spec)
        for stage in plan.stages
        if stage.id in unfinished
    )
