"""In a stage that a rerun could not take over whole, a card keeps its earlier result if it is asked the same."""

import json
from typing import Any

from sqlalchemy import Connection

from dispatch.fleet.calls.call import Call
from dispatch.model.contract.card import Card
from dispatch.model.contract.outcomes import Completed, Outcome, Waiting
from dispatch.model.workflow.spec import Spec
from dispatch.store import shared_results
from dispatch.store.dataflow import inputs, results
from dispatch.store.queries import card_queries
from dispatch.store.rows import AnyRow


def of_work(call: Call, card: Card) -> Completed | None:
    if call.prepared.role.traits.coordinates:
        return None
    return _earlier(call, card, None)


def of_gate(call: Call, card: Card, outcome: Outcome) -> Completed | None:
    """An approval stands if the gate asks about the same. One that revises starts again from the first try."""
    if not isinstance(outcome, Waiting) or outcome.reason != "approval" or "revise" in card.stage:
        return None
    # What comes after it may be asked something other than what its approvers let through.
    if "approvers" in card.stage:
        return None
    return _earlier(call, card, outcome.subject) if outcome.subject else None


def _earlier(call: Call, card: Card, subject: str | None) -> Completed | None:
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
        then = inputs.card_fields(connection, run_id, row.spec, strict=False)
        if _asked(then, spec, run_id) != _asked(vars(card), spec, card.run_id):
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


def _asked(fields: dict[str, Any], spec: Spec, run_id: str) -> str:
    """Parameters count only where they come from a result or an item. A change to the others is reported as an edit."""
    handed = {name: fields["parameters"].get(name) for name in spec.get("takes_parameters", {})}
    asked = [fields[name] for name in ("instruction", "params", "inputs", "folders", "item", "stage")]
    return json.dumps([asked, handed], sort_keys=True).replace(run_id, "RUN_ID")
