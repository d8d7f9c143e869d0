"""A card keeps its earlier result if it is asked the same. `input_hash` says what it is asked.

That result is its own if a retry has reopened it, or else that of the run which a rerun could not take over whole.
"""

from dataclasses import replace
from functools import partial

from sqlalchemy import Connection

from dispatch.fleet.calls.call import Call
from dispatch.model.contract.card import Card, input_hash
from dispatch.model.contract.outcomes import Completed, Outcome, Waiting
from dispatch.model.workflow.spec import WRAPPER_WORKERS, Spec
from dispatch.store import shared_results
from dispatch.store.dataflow import inputs, results
from dispatch.store.moves import leases, redoing
from dispatch.store.queries import card_queries
from dispatch.store.rows import AnyRow


def before_retry(call: Call, card: Card) -> Completed | None:
    return _own_result(call, card) if _is_live_work(call, card) else None


def before_rerun(call: Call, card: Card) -> Completed | None:
    return _result_in_earlier_run(call, card, None) if _is_live_work(call, card) else None


def of_gate(call: Call, card: Card, outcome: Outcome) -> Completed | None:
    """An approval stands if the gate asks about the same. One that revises starts again from the first try."""
    if not isinstance(outcome, Waiting) or outcome.reason != "approval" or "revise" in card.stage:
        return None
    # What comes after it may be asked something other than what its approvers let through.
    if "approvers" in card.stage:
        return None
    return _result_in_earlier_run(call, card, outcome.subject) if outcome.subject else None


def hash_for_redo(call: Call, card: Card) -> str | None:
    """For a card that a retry of an earlier failure may reopen: its result stands while this stays the same."""
    is_wrapper = call.prepared.role.worker in WRAPPER_WORKERS
    return input_hash(card) if call.lease.spec.get("may_be_redone") and not is_wrapper else None


def settle_old_records(call: Call, card: Card) -> None:
    """Before a card that is being redone first uses its records. It keeps them only if it is asked the same."""
    # A stop belongs to the attempt from before.
    if call.lease.spec.get("has_old_records") and call.lease.call != "stop":
        keep = _own_result(call, card) is not None
        call.write(
            lambda transaction: redoing.settle_old_records(
                transaction, leases.running_card(transaction, call.lease), keep=keep
            )
        )
        del call.lease.spec["has_old_records"]


def _is_live_work(call: Call, card: Card) -> bool:
    return card.mode == "live" and not call.prepared.role.traits.coordinates


def _own_result(call: Call, card: Card) -> Completed | None:
    if card.attempt == 1 or (asked := hash_for_redo(call, card)) is None:
        return None
    result = call.read(partial(results.last_result, card_id=call.lease.card_id, input_hash=asked))
    return Completed(result.summary, result.output, result.artifacts) if result else None


def _result_in_earlier_run(call: Call, card: Card, subject: str | None) -> Completed | None:
    spec = call.lease.spec
    # A later attempt is asked for because the first one's result would not do.
    if "earlier_run" not in spec or card.mode != "live" or card.attempt > 1:
        return None
    run_id = spec["earlier_run"]["run_id"]

    def find(connection: Connection) -> Completed | None:
        row = _live_result(connection, run_id, card.path)
        if row is None or row.role != call.lease.group.role:
            return None
        if subject and (row.wait or {}).get("subject") != subject:
            return None
        fields = inputs.card_fields(connection, run_id, row.spec, strict=False)
        then = Card(run_id=run_id, path=card.path, **fields)
        if _hash_for_rerun(then, spec) != _hash_for_rerun(card, spec):
            return None
        result = results.own_result(connection, run_id, card.path)
        return Completed(result.summary, result.output, result.artifacts)

    return call.read(find)


def _live_result(connection: Connection, run_id: str, path: str) -> AnyRow | None:
    # The run is not here if the rerun has moved to another store.
    if not shared_results.is_whole(connection, run_id):
        return None
    card_id = results.card_id_at(connection, run_id, path)
    if card_id is None:
        return None
    (row,) = card_queries.cards_with_ids(connection, [card_id])
    # What an outdated card takes has changed since it ran, so it cannot be told what it was asked.
    if row.kept_as == "outdated":
        return None
    is_live = row.state == "completed" and row.result["source"] in ("run", "cache") and not row.children
    return row if is_live and row.mode == "live" and not row.result.get("synthesized_from") else None


def _hash_for_rerun(card: Card, spec: Spec) -> str:
    """Parameters count only where they come from a result or an item. A change to the others is reported as an edit."""
    taken = {name: card.parameters.get(name) for name in spec.get("takes_parameters", {})}
    return input_hash(replace(card, parameters=taken), card.stage)
