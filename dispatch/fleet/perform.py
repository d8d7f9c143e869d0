"""Making a call: from a lease to an ending that the store can record."""

import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from dispatch import folders
from dispatch.fleet import modes
from dispatch.fleet.calls import Call
from dispatch.fleet.services import Services
from dispatch.fleet.spawning import spawn
from dispatch.model.card import is_safe_relative_path
from dispatch.model.context import Context, context_from_json
from dispatch.model.errors import BadInput, BudgetExhausted, CodeFailed, DispatchError, Interrupted, Retryable
from dispatch.model.evidence import contract_problems, failed_validation
from dispatch.model.outcomes import Completed, Failed, Outcome, Spawned, Stopped, Waiting
from dispatch.model.scrub import REPLACED, replaced_in_result
from dispatch.model.takes import InputMissing
from dispatch.model.values import amount, storable, to_json
from dispatch.store import inputs, records, results
from dispatch.store.endings import Ending, GivenBack

_MESSAGE_CHARS = 10_000
_NEVER_RETRIED = ("OUTPUT_INVALID", "ACCESS_REFUSED")


def perform(calls: Sequence[Call]) -> list[Ending]:
    """Several calls are polls of one role, which its worker may answer together."""
    role = calls[0].site.role
    if len(calls) > 1 and role.really_runs and role.traits.polls_many:
        return _poll_together(calls)
    return [_ending(call, _stop if call.lease.call == "stop" else _work) for call in calls]


def _work(call: Call) -> Ending:
    card = _context(call)
    outcome, source = _outcome(call, card)
    return _checked(call, card, outcome, source)


def _outcome(call: Call, card: Context) -> modes.Sourced:
    worker, traits = call.site.worker, call.site.role.traits
    if card.mode == "dry-run" and not traits.spawns_in_dry_run:
        return modes.dry_run(worker, card)
    if card.mode == "mock" and not traits.coordinates:
        return modes.mock(worker, card)
    if call.lease.call == "poll":
        return worker.poll(card), "run"
    if refusal := modes.refuse_synthesized(call.site.role, card, call.lease.spec):
        return refusal, "run"
    for key in call.site.reuse.keys_to_try(call, card) if _may_be_reused(call, card) else ():
        if hit := call.read(partial(results.cached_result, cache_key=key)):
            call.reused_key = key
            return Completed(hit.summary, hit.output, hit.artifacts), "cache"
    return worker.submit(card), "run"


def _may_be_reused(call: Call, card: Context) -> bool:
    return card.mode == "live" and bool(call.lease.spec.get("cache_key"))


def _cache_key(call: Call, card: Context) -> str | None:
    if call.reused_key or not _may_be_reused(call, card):
        return call.reused_key
    return call.site.reuse.key_of_result(call, card)


def _stop(call: Call) -> Ending:
    # A `cancel` that returns nothing has still done its work.
    stopped = call.site.worker.cancel(_context(call)) or Stopped("stopped")
    return Ending(call.lease, replace(stopped, message=_prose(call, stopped.message)))


def _poll_together(calls: Sequence[Call]) -> list[Ending]:
    try:
        cards = [_context(call) for call in calls]
        outcomes = list(calls[0].site.worker.poll_many(cards))
        answered = list(zip(calls, cards, outcomes, strict=True))
    except (Exception, Interrupted, BudgetExhausted):
        # One card's fault or cancel must not decide for the others.
        return [_ending(call, _work) for call in calls]
    return [
        _ending(call, partial(_checked, card=card, outcome=outcome, source="run"))
        for call, card, outcome in answered
    ]


def _context(call: Call) -> Context:
    call.raise_if_interrupted()
    call.begin()
    lease, services = call.lease, Services(call)
    if inputs.takes_anything(lease.spec):
        strict = lease.call != "stop"
        fields = call.read(
            lambda connection: inputs.card_fields(connection, lease.run_id, lease.spec, strict=strict)
        )
    else:
        fields = inputs.card_fields(None, lease.run_id, lease.spec, strict=True)
    identity = {
        "run_id": lease.run_id,
        "path": lease.path,
        "role": call.site.role.name,
        "mode": lease.mode,
        "attempt": lease.attempt,
    }
    progress = {"handle": lease.handle, "checkpointed": lease.checkpoint, "signal": lease.signal}
    services.context = context_from_json(identity | fields | progress, services)
    return services.context


def _ending(call: Call, make: Callable[[Call], Ending]) -> Ending:
    try:
        ending = make(call)
        _note_replaced_secrets(call)
    except Interrupted:
        if not call.interrupted:
            # Its runner was lost, or could not start. A passing cause must not use up the card's losses at once.
            time.sleep(1)
        ending = Ending(call.lease, GivenBack(call.interrupted or "lost"))
    except BudgetExhausted:
        ending = Ending(call.lease, GivenBack("budget"))
    except BaseException as error:
        failure = _failure(call, error)
        ending = Ending(
            call.lease, Stopped(failure.message, try_again=True) if call.lease.call == "stop" else failure
        )
    # A failure that we caused by stopping the call is not the card's.
    if call.interrupted and isinstance(ending.outcome, Failed) and not ending.outcome.cost_usd:
        ending = Ending(call.lease, GivenBack(call.interrupted))
    # A service manager sends TERM to the runners along with their node.
    elif call.equipment.draining.is_set() and getattr(ending.outcome, "code", "") == "RUNNER_CRASHED":
        ending = Ending(call.lease, GivenBack("drained"))
    ending.log = call.log.take(final=True)
    call.clean_up()
    return ending


def _note_replaced_secrets(call: Call) -> None:
    if not (variables := sorted(call.scrubber.replaced)):
        return
    call.log.write(f"warning: {replaced_in_result(call.lease.path, variables)}\n")
    run_id, path = call.lease.run_id, call.lease.path
    call.write(lambda ledger: records.put_record(ledger.connection, run_id, REPLACED, path, variables))


def _failure(call: Call, error: BaseException) -> Failed:
    failed = Failed("WORKER_ERROR", _prose(call, str(error)), artifacts=call.artifacts)
    match error:
        case Retryable():
            wait = error.retry_after
            return replace(
                failed,
                code="RETRYABLE",
                retryable=True,
                retry_after=wait if isinstance(wait, int | float) and 0 < wait < 1e6 else None,
            )
        case CodeFailed():
            call.log.write(error.traceback)
            return replace(failed, code=error.code, retryable=error.code not in _NEVER_RETRIED)
        case InputMissing():
            return replace(failed, code="INPUT_MISSING")
        case DispatchError():
            return replace(failed, code="BAD_INPUT")
    call.log.write("".join(traceback.format_exception(error)))
    return replace(failed, message=_prose(call, f"{type(error).__name__}: {error}"), retryable=True)


def _checked(call: Call, card: Context, outcome: Outcome, source: str) -> Ending:
    """The outcome, scrubbed and known to be storable. It is spawned here, if it has children."""
    scrubber = call.scrubber
    match outcome:
        case Completed() | Failed():
            return _result(call, card, outcome, source)
        case Waiting(reason="approval" | "evidence" | "external"):
            handle, details = storable(scrubber.data([outcome.handle, outcome.details]), "the wait")
            poll_after = amount(outcome.poll_after, "poll_after")
            return Ending(
                call.lease,
                replace(
                    outcome,
                    handle=handle,
                    details=details,
                    poll_after=poll_after,
                    message=_prose(call, outcome.message),
                ),
            )
        case Spawned():
            handle = storable(scrubber.data(outcome.handle), "the handle")
            added = spawn(call, outcome.children)
            if (
                not added
                and call.lease.call == "poll"
                and handle == call.lease.handle
                and _has_nothing_to_wait_for(call)
            ):
                raise BadInput("the parent waits for children, but all have settled and it spawned no more")
            return Ending(call.lease, Spawned((), handle, outcome.wake))
    raise BadInput(f"the worker returned {outcome!r:.200}, not Completed, Failed, Waiting or Spawned")


def _has_nothing_to_wait_for(call: Call) -> bool:
    return call.read(lambda connection: results.is_without_news(connection, call.lease.card_id))


def _result(call: Call, card: Context, outcome: Completed | Failed, source: str) -> Ending:
    scrubber = call.scrubber
    if outcome.cost_usd is not None:
        amount(outcome.cost_usd, "cost_usd")
    artifacts = call.artifacts | dict(outcome.artifacts)
    for name, reference in artifacts.items():
        if not is_safe_relative_path(name) or not folders.REFERENCE_WITH_MODE.fullmatch(reference):
            raise BadInput(
                f"the artifact {name!r} needs a relative path as its name and a reference from save()"
            )
    kept: dict[str, Any] = {
        "artifacts": artifacts,
        "external_id": outcome.external_id,
        "cost_usd": outcome.cost_usd,
    }
    try:
        output = None if outcome.output is None else to_json(scrubber.data(outcome.output), "the output")
        summary = storable(scrubber.text(str(getattr(outcome, "summary", ""))), "the summary")
    except (BadInput, RecursionError) as error:
        return Ending(call.lease, Failed("OUTPUT_INVALID", str(error), **kept))
    if isinstance(outcome, Failed):
        retry_after = outcome.retry_after and amount(outcome.retry_after, "retry_after")
        return Ending(
            call.lease,
            replace(
                outcome,
                code=str(outcome.code),
                message=_prose(call, outcome.message),
                retry_after=retry_after,
                **kept,
            ),
            output,
            source,
        )
    is_held_to_contract = source not in ("plan", "synthesized") and not call.site.role.traits.coordinates
    if is_held_to_contract and (reason := failed_validation(outcome.output)):
        failure = Failed("VALIDATION_FAILED", _prose(call, reason), retryable=True, **kept)
        return Ending(call.lease, failure, output, source)
    if is_held_to_contract and (problems := contract_problems(card, outcome.summary, outcome.output)):
        return Ending(
            call.lease,
            Failed("EVIDENCE_CONTRACT", "; ".join(problems), retryable=True, **kept),
            output,
            source,
        )
    return Ending(
        call.lease, replace(outcome, summary=summary, **kept), output, source, _cache_key(call, card)
    )


def _prose(call: Call, text: str) -> str:
    scrubbed = call.scrubber.prose(str(text)[: 10 * _MESSAGE_CHARS])
    return scrubbed if len(scrubbed) <= _MESSAGE_CHARS else f"{scrubbed[:_MESSAGE_CHARS]} [cut]"
