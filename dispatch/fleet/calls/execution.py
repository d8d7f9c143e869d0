"""Making a call: from a lease to an ending that the store can record."""

import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from dispatch.fleet.calls import earlier_results, evaluating, git_folders, modes, reuse
from dispatch.fleet.calls.call import Call
from dispatch.fleet.calls.services import NodeServices
from dispatch.fleet.calls.spawning import spawn
from dispatch.fleet.roles.sandboxes import with_sandbox_advice
from dispatch.model.contract.card import is_safe_relative_path
from dispatch.model.contract.context import Context, context_from_json
from dispatch.model.contract.outcomes import Completed, Failed, Outcome, Spawned, Stopped, Waiting
from dispatch.model.errors import BadInput, BudgetExhausted, CodeFailed, DispatchError, Interrupted, Retryable
from dispatch.model.security.scrub import REPLACED, replaced_in_result
from dispatch.model.values import amount, storable, to_json
from dispatch.model.wording.exceptions import describe_exception
from dispatch.model.workflow.evidence import contract_problems, failed_validation
from dispatch.model.workflow.takes import InputMissing
from dispatch.snapshots import folders
from dispatch.store import records
from dispatch.store.dataflow import gathering, inputs, results
from dispatch.store.moves.endings import Ending, GivenBack

_MESSAGE_CHARS = 10_000
_LONGEST_RETRY_AFTER_SECONDS = 1e6
_NEVER_RETRIED = ("OUTPUT_INVALID", "ACCESS_REFUSED")


def execute(calls: Sequence[Call]) -> list[Ending]:
    """Several calls are polls of one role, which its worker may answer together."""
    role = calls[0].prepared.role
    are_all_polls = all(call.lease.call == "poll" for call in calls)
    if len(calls) > 1 and are_all_polls and role.really_runs and role.traits.polls_many:
        return _poll_together(calls)
    return [_ending(call, _make) for call in calls]


def _make(call: Call) -> Ending:
    if call.lease.call == "stop":
        return _stop(call)
    if call.lease.call == "condition":
        return _condition(call)
    return _work(call)


def _condition(call: Call) -> Ending:
    outcome = evaluating.condition(call)
    return Ending(call.lease, _checked_failure(call, outcome) if isinstance(outcome, Failed) else outcome)


def _work(call: Call) -> Ending:
    card = _context(call)
    outcome, source = _outcome(call, card)
    return _checked(call, card, outcome, source)


def _outcome(call: Call, card: Context) -> modes.Sourced:
    worker = call.prepared.worker
    traits = call.prepared.role.traits
    if card.mode == "dry-run" and not traits.spawns_in_dry_run:
        return modes.dry_run(worker, card)
    if card.mode == "mock" and not traits.coordinates:
        return modes.mock(call, card)
    if call.lease.call == "poll":
        return worker.poll(card), "run"
    if refusal := modes.refuse_synthesized(call.prepared.role, card, call.lease.spec):
        return refusal, "run"
    for find in (earlier_results.before_retry, reuse.cached_outcome, earlier_results.before_rerun):
        if earlier := find(call, card):
            return earlier, "cache"
    outcome = worker.submit(card)
    if approved := earlier_results.of_gate(call, card, outcome):
        return approved, "cache"
    return outcome, "run"


def _stop(call: Call) -> Ending:
    # A `cancel` that returns nothing has still done its work.
    stopped = call.prepared.worker.cancel(_context(call)) or Stopped("stopped")
    return Ending(call.lease, replace(stopped, message=_prose(call, stopped.message)))


def _poll_together(calls: Sequence[Call]) -> list[Ending]:
    try:
        cards = [_context(call) for call in calls]
        outcomes = list(calls[0].prepared.worker.poll_many(cards))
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
    lease = call.lease
    services = NodeServices(call)
    strict = lease.call != "stop"
    fields = call.read_taken(partial(inputs.card_fields, run_id=lease.run_id, spec=lease.spec, strict=strict))
    identity = {
        "run_id": lease.run_id,
        "path": lease.path,
        "role": call.prepared.role.name,
        "mode": lease.mode,
        "attempt": lease.attempt,
    }
    progress = {"handle": lease.handle, "checkpointed": lease.checkpoint, "signal": lease.signal}
    services.context = context_from_json(identity | fields | progress, services)
    return services.context


def _ending(call: Call, make: Callable[[Call], Ending]) -> Ending:
    """What `make` returns or, if it raises, what that means for the card. The call is cleaned up either way."""
    try:
        ending = make(call)
        _note_replaced_secrets(call)
    except BaseException as error:
        ending = Ending(call.lease, _outcome_of_error(call, error))
    if isinstance(ending.outcome, Failed) and (given_back := _given_back_instead(call, ending.outcome)):
        ending = Ending(call.lease, given_back)
    if isinstance(ending.outcome, Failed):
        ending.outcome = git_folders.with_unfinished_work(call, ending.outcome)
    if isinstance(ending.outcome, Failed) and call.prepared.sandboxes:
        ending.outcome = replace(ending.outcome, message=with_sandbox_advice(ending.outcome.message))
    ending.log = call.log.take(final=True)
    call.clean_up()
    return ending


def _outcome_of_error(call: Call, error: BaseException) -> Failed | Stopped | GivenBack:
    if isinstance(error, Interrupted):
        if not call.interrupted:
            # Its runner was lost, or could not start. Without a pause, a brief outage would use up all the
            # losses that a card is allowed.
            time.sleep(1)
        return GivenBack(call.interrupted or "lost")
    if isinstance(error, BudgetExhausted):
        return GivenBack("budget")
    failure = _failure(call, error)
    return Stopped(failure.message, try_again=True) if call.lease.call == "stop" else failure


def _given_back_instead(call: Call, failure: Failed) -> GivenBack | None:
    """A failure that came of stopping the call or its node is not the card's, so the card is given back."""
    if call.interrupted and not failure.cost_usd:
        return GivenBack(call.interrupted)
    # A service manager sends TERM to the runners along with their node.
    if call.node.draining.is_set() and failure.code == "RUNNER_CRASHED":
        return GivenBack("drained")
    return None


def _note_replaced_secrets(call: Call) -> None:
    variables = sorted(call.scrubber.replaced)
    if not variables:
        return
    call.log.write(f"warning: {replaced_in_result(call.lease.path, variables)}\n")
    run_id, path = call.lease.run_id, call.lease.path
    call.write(
        lambda transaction: records.put_record(transaction.connection, run_id, REPLACED, path, variables)
    )


def _failure(call: Call, error: BaseException) -> Failed:
    failed = Failed("WORKER_ERROR", _prose(call, str(error)), artifacts=call.artifacts)
    match error:
        case Retryable():
            wait = error.retry_after
            is_usable = isinstance(wait, int | float) and 0 < wait < _LONGEST_RETRY_AFTER_SECONDS
            return replace(failed, code="RETRYABLE", retryable=True, retry_after=wait if is_usable else None)
        case CodeFailed():
            call.log.write(error.traceback)
            return replace(failed, code=error.code, retryable=error.code not in _NEVER_RETRIED)
        case InputMissing():
            return replace(failed, code="INPUT_MISSING")
        case DispatchError():
            return replace(failed, code="BAD_INPUT")
    call.log.write("".join(traceback.format_exception(error)))
    message = describe_exception(error)
    return replace(failed, message=_prose(call, message), retryable=True)


def _checked(call: Call, card: Context, outcome: Outcome, source: str) -> Ending:
    """The outcome, scrubbed and known to be storable. It is spawned here, if it has children."""
    if isinstance(outcome, Completed) and "result" in call.lease.spec.get("group", {}):
        outcome = evaluating.with_result(call, outcome)
    match outcome:
        case Completed(output=None) if not isinstance(outcome.summary, str | None):
            # Later stages would take the null for its output. The failed card keeps the data.
            message = "the summary should be text. Give data as the output: Completed(summary, output)"
            failure = _rejected(outcome, "OUTPUT_INVALID", message, retryable=False)
            return _result(call, card, replace(failure, output=outcome.summary), source)
        case Completed() | Failed():
            return _result(call, card, outcome, source)
        case Waiting(reason="approval" | "evidence" | "external"):
            return Ending(call.lease, _checked_wait(call, outcome))
        case Waiting():
            raise BadInput(
                f'the reason of Waiting should be "external", "approval" or "evidence", not {outcome.reason!r:.200}'
            )
        case Spawned():
            return Ending(call.lease, _spawn_children(call, outcome))
    raise BadInput(f"the worker returned {outcome!r:.200}, not Completed, Failed, Waiting or Spawned")


def _checked_wait(call: Call, wait: Waiting) -> Waiting:
    handle, details = storable(call.scrubber.data([wait.handle, wait.details]), "the wait")
    poll_after = amount(wait.poll_after, "poll_after")
    return replace(
        wait, handle=handle, details=details, poll_after=poll_after, message=_prose(call, wait.message)
    )


def _spawn_children(call: Call, outcome: Spawned) -> Spawned:
    handle = storable(call.scrubber.data(outcome.handle), "the handle")
    added = spawn(call, outcome.children)
    # A poll that changes nothing, with no child left to wait for, would be repeated for ever.
    changed_nothing = call.lease.call == "poll" and not added and handle == call.lease.handle
    if changed_nothing and call.read(partial(results.has_nothing_to_wait_for, parent_id=call.lease.card_id)):
        raise BadInput("the parent waits for children, but all have settled and it spawned no more")
    return Spawned((), handle, outcome.wake)


def _result(call: Call, card: Context, outcome: Completed | Failed, source: str) -> Ending:
    if outcome.cost_usd is not None:
        amount(outcome.cost_usd, "cost_usd")
    outcome = replace(outcome, artifacts=_checked_artifacts(call.artifacts | dict(outcome.artifacts)))
    try:
        output = None if outcome.output is None else to_json(call.scrubber.data(outcome.output), "the output")
        if isinstance(outcome, Completed):
            summary = storable(call.scrubber.text(str(outcome.summary)), "the summary")
    except (BadInput, RecursionError) as error:
        return Ending(call.lease, _rejected(outcome, "OUTPUT_INVALID", str(error), retryable=False))
    if isinstance(outcome, Failed):
        is_finding = outcome.is_result or outcome.code in call.lease.spec.get("result_codes", ())
        cache_key = reuse.key_for_result(call, card, source) if is_finding else None
        return Ending(call.lease, _checked_failure(call, outcome), output, source, cache_key)
    is_held_to_contract = source not in ("plan", "synthesized") and not call.prepared.role.traits.coordinates
    if is_held_to_contract and (breach := _breach_of_contract(call, card, outcome)):
        return Ending(call.lease, breach, output, source)
    ending = Ending(call.lease, replace(outcome, summary=summary), output, source)
    ending.cache_key = reuse.key_for_result(call, card, source)
    ending.input_hash = earlier_results.hash_for_redo(call, card)
    if call.lease.spec.get("may_have_errors"):
        below = partial(gathering.count_errors_below, run_id=card.run_id, parent_id=call.lease.card_id)
        ending.errors = call.read(below)
    return ending


def _checked_artifacts(artifacts: dict[str, str]) -> dict[str, str]:
    for name, reference in artifacts.items():
        if not is_safe_relative_path(name) or not folders.REFERENCE_WITH_MODE.fullmatch(reference):
            raise BadInput(
                f"the artifact {name!r} needs a relative path as its name and a reference from save()"
            )
    return artifacts


def _checked_failure(call: Call, failure: Failed) -> Failed:
    retry_after = amount(failure.retry_after, "retry_after") if failure.retry_after else None
    return replace(
        failure, code=str(failure.code), message=_prose(call, failure.message), retry_after=retry_after
    )


def _breach_of_contract(call: Call, card: Context, outcome: Completed) -> Failed | None:
    if reason := failed_validation(outcome.output):
        return _rejected(outcome, "VALIDATION_FAILED", _prose(call, reason), retryable=True)
    if problems := contract_problems(card, outcome.summary, outcome.output):
        return _rejected(outcome, "EVIDENCE_CONTRACT", "; ".join(problems), retryable=True)
    return None


def _rejected(outcome: Completed | Failed, code: str, message: str, *, retryable: bool) -> Failed:
    """A failure in place of a result that cannot be accepted. What the work made and cost is kept."""
    return Failed(
        code,
        message,
        retryable=retryable,
        artifacts=outcome.artifacts,
        external_id=outcome.external_id,
        cost_usd=outcome.cost_usd,
    )


def _prose(call: Call, text: str) -> str:
    scrubbed = call.scrubber.prose(str(text)[: 10 * _MESSAGE_CHARS])
    return scrubbed if len(scrubbed) <= _MESSAGE_CHARS else f"{scrubbed[:_MESSAGE_CHARS]} [cut]"
