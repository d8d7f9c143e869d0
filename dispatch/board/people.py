"""A person's moves: checked, stored as a signal on the card, and left for its `poll` to interpret."""

import getpass
import os
from contextlib import suppress
from dataclasses import asdict, replace

from dispatch.model.card import Card, Signal
from dispatch.model.errors import BadInput, Problem, Refused
from dispatch.model.plan import role_name
from dispatch.model.scrub import REDACTED, Scrubber
from dispatch.model.values import storable
from dispatch.plugins import load_extension
from dispatch.store import inputs, lifecycle, queries
from dispatch.store.ledger import Ledger
from dispatch.store.tables import cards


def current_user() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return f"user {os.getuid()}"


def send_signal(
    ledger: Ledger, run_id: str, path: str, signal: Signal, scrubber: Scrubber, source: str = ""
) -> list[str]:
    """`source` is the file that the evidence came from, for messages. Returns warnings."""
    card_id = queries.find_card(ledger.connection, run_id, path)
    (row,) = queries.card_rows(ledger.connection, cards.c.id == card_id)
    needed = "evidence" if signal.kind == "complete" else "approval"
    if row.waiting_for != needed:
        state = f"waiting for {row.waiting_for}" if row.waiting_for else row.state
        others = queries.paths_needing_a_person(ledger.connection, run_id)
        hint = f" Waiting for a person: {', '.join(others[:10])}." if others else ""
        raise Refused(f'"{path}" is {state}, not waiting for {needed}.{hint}')
    subject = row.wait["subject"]
    if signal.subject is not None and signal.subject != subject:
        raise Refused(f'"{path}" now asks about something other than what you saw. Look again.')
    written, signal = (
        signal,
        replace(
            signal,
            at=ledger.now,
            subject=subject,
            note=scrubber.instruction(signal.note),
            evidence=scrubber.data(signal.evidence),
        ),
    )
    if not queries.roles_of(ledger.connection, run_id)[row.role].module:
        fields = inputs.card_fields(None, run_id, row.spec, strict=False)
        card = Card(run_id=run_id, path=path, role=role_name(row.role), attempt=row.attempt, **fields)
        card.handle = ledger.connection.scalar(
            cards.select().with_only_columns(cards.c.handle).where(cards.c.id == card_id)
        )
        if problems := list(load_extension("dispatch.workers", row.worker).check_signal(card, signal)):
            raise BadInput(*(Problem(problem, source) for problem in problems))
    detail = {"signal": signal.kind, "by": signal.by, "note": signal.note, "subject": subject}
    lifecycle.wake(
        ledger, ledger.card(card_id), "signalled", detail, signal=storable(asdict(signal), "the evidence")
    )
    if scrubber.replaced or signal.note != written.note:
        return [f"a credential in the note or the evidence is replaced by {REDACTED}."]
    return []
