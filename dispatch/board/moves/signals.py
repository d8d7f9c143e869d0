"""A person's moves: checked, stored as a signal on the card, and left for its `poll` to interpret."""

from dataclasses import asdict, replace

from sqlalchemy import Connection

from dispatch.model.contract.card import Card, Signal
from dispatch.model.errors import BadInput, Forbidden, Problem, Refused, listed
from dispatch.model.names import role_name
from dispatch.model.security.callers import Author, Caller
from dispatch.model.security.scrub import REDACTED, Scrubber
from dispatch.model.values import storable
from dispatch.model.workflow.spec import approvers_of
from dispatch.plugins import load_extension
from dispatch.store.dataflow import inputs
from dispatch.store.queries import answers, card_queries, run_queries
from dispatch.store.rows import AnyRow
from dispatch.store.transaction import Transaction


def send_signal(
    transaction: Transaction,
    run_id: str,
    path: str,
    signal: Signal,
    by: Author,
    scrubber: Scrubber,
    source: str = "",
    question_id: int | None = None,
) -> list[str]:
    """`source` is the file that the evidence came from, for messages. Returns warnings."""
    from dispatch.store.moves import lifecycle

    if isinstance(signal.choice, bool) or not isinstance(signal.choice, int | None):
        raise BadInput(f"a choice is a whole number from 0, not {signal.choice!r:.100}")
    row = card_queries.card_at(transaction.connection, run_id, path)
    refuse_if_answered(transaction, row, question_id)
    _refuse_unless_awaited(transaction, row, signal)
    _refuse_unless_allowed(row, by)
    stored = replace(
        signal,
        at=transaction.now,
        subject=row.wait["subject"],
        note=scrubber.instruction(signal.note),
        evidence=scrubber.data(signal.evidence),
    )
    if problems := workers_objections(transaction.connection, row, stored):
        raise BadInput(*(Problem(problem, source) for problem in problems))
    detail = {"signal": stored.kind, "by": stored.by, "note": stored.note, "subject": stored.subject}
    if stored.choice is not None:
        detail["choice"] = str(stored.choice)
    as_json = storable(asdict(stored), "the evidence")
    lifecycle.wake(transaction, transaction.card(row.id), "signalled", detail, signal=as_json)
    if scrubber.replaced or stored.note != signal.note:
        return [f"a credential in the note or the evidence is replaced by {REDACTED}."]
    return []


def refuse_if_answered(transaction: Transaction, row: AnyRow, question_id: int | None) -> None:
    if question_id is not None and (answer := answers.answer_to(transaction.connection, row, question_id)):
        raise Refused(
            f'in {row.run_id}, "{row.path}" no longer asks this, so nothing was changed. {answer.text}'
        )


def _refuse_unless_awaited(transaction: Transaction, row: AnyRow, signal: Signal) -> None:
    needed = "evidence" if signal.kind == "complete" else "approval"
    if row.waiting_for != needed:
        state = f"waiting for {row.waiting_for}" if row.waiting_for else row.state
        others = card_queries.paths_needing_a_person(transaction.connection, row.run_id)
        hint = f" Waiting for a person: {listed(others, 10)}." if others else ""
        message = f'in {row.run_id}, "{row.path}" is {state}, not waiting for {needed}.{hint}'
        raise Refused(_with_latest_answer(transaction, row, message))
    if signal.subject is not None and signal.subject != row.wait["subject"]:
        message = (
            f'in {row.run_id}, "{row.path}" now asks about something other than what you saw. Look again.'
        )
        raise Refused(_with_latest_answer(transaction, row, message))


def _refuse_unless_allowed(row: AnyRow, by: Author) -> None:
    approvers = approvers_of(row.spec)
    only = f'only {listed(approvers, 10)} can decide at "{row.path}" of {row.run_id}, with their own token'
    if not isinstance(by, Caller):
        if approvers:
            # A user's name proves nothing: anyone can set it.
            raise Forbidden(f"{only}. Give yours with --token-file FILE.")
    elif not by.can("decide"):
        raise Forbidden(f'this needs a token that can decide, and "{by.name}" cannot')
    elif not by.can_decide(approvers):
        raise Forbidden(f'{only}. This one is "{by.name}".')


def _with_latest_answer(transaction: Transaction, row: AnyRow, message: str) -> str:
    answer = answers.latest_answer(transaction.connection, row)
    return f"{message} {answer.text}" if answer else message


def workers_objections(connection: Connection, row: AnyRow, signal: Signal) -> list[str]:
    # A user's own worker class is loaded only in runners, so it cannot be asked here.
    if run_queries.roles_of(connection, row.run_id)[row.role].module:
        return []
    _, handle = card_queries.spec_and_handle(connection, row.id)
    fields = inputs.card_fields(None, row.run_id, row.spec, strict=False)
    # `check_signal` cannot read other cards, so it is given the details of its own wait.
    fields["stage"] = fields["stage"] | {"asked": row.wait.get("details")}
    card = Card(
        run_id=row.run_id,
        path=row.path,
        role=role_name(row.role),
        attempt=row.attempt,
        handle=handle,
        **fields,
    )
    return list(load_extension("dispatch.workers", row.worker).check_signal(card, signal))
