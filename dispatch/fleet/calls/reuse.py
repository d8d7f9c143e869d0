"""The keys under which a result may answer for a card of a later run. Only what is known to be the same is reused.

A prepared role's fingerprint covers its config, snapshot, variables and mounts. Which code outside
the snapshot it uses is known only once it has run, so each result's key also covers a list of that code with
its hashes. The lists are kept as records, and a later card tries the keys of those that still match the disk.
"""

from dataclasses import replace
from functools import partial

from dispatch.fleet.calls.call import Call
from dispatch.model.contract.card import Card, Result, asked_of, digest, input_hash
from dispatch.model.contract.outcomes import Completed, Failed
from dispatch.model.workflow.spec import WRAPPER_WORKERS
from dispatch.plugins import worker_packages
from dispatch.store import records
from dispatch.store.dataflow import results
from dispatch.store.moves import leases, redoing

_NAMESPACE = "dispatch.used-code"
_WHOLE_STORE = ""


def earlier_outcome(call: Call, card: Card) -> Completed | Failed | None:
    """An earlier result that may answer for this card."""
    is_work = card.mode == "live" and not call.prepared.role.traits.coordinates
    if is_work and (own := _result_if_asked_the_same(call, card)):
        return Completed(own.summary, own.output, own.artifacts)
    reuse = call.lease.spec.get("reuse")
    if reuse == "nothing" or not _may_be_reused(call, card):
        return None
    keys = [_key(call, card, code_digest) for code_digest in (*_matching_code_lists(call), card.run_id)]
    # A later attempt is there to redo a failure.
    with_findings = reuse == "findings" and card.attempt == 1
    found = call.read(partial(results.cached_result, cache_keys=keys, with_findings=with_findings))
    if found is None:
        return None
    call.reused_key, result = found
    if result.state == "completed":
        return Completed(result.summary, result.output, result.artifacts)
    assert result.error is not None
    code, message = result.error["code"], result.error["message"]
    return Failed(
        code, message, is_result=True, output=result.output, artifacts=result.artifacts, cost_usd=0.0
    )


def hash_for_redo(call: Call, card: Card) -> str | None:
    """For a card that a retry of an earlier failure may reopen: its result stands while this stays the same."""
    is_wrapper = call.prepared.role.worker in WRAPPER_WORKERS
    return input_hash(card) if call.lease.spec.get("may_be_redone") and not is_wrapper else None


def settle_old_records(call: Call, card: Card) -> None:
    """Before a card that is being redone first uses its records. It keeps them only if it is asked the same."""
    # A stop belongs to the attempt from before.
    if call.lease.spec.get("has_old_records") and call.lease.call != "stop":
        keep = _result_if_asked_the_same(call, card) is not None
        call.write(
            lambda transaction: redoing.settle_old_records(
                transaction, leases.running_card(transaction, call.lease), keep=keep
            )
        )
        del call.lease.spec["has_old_records"]


def key_for_result(call: Call, card: Card) -> str | None:
    """The key to store this call's result under, or None if no other card may reuse it."""
    if call.reused_key:
        return call.reused_key
    if not _may_be_reused(call, card):
        return None
    if call.lease.call == "poll" and not call.prepared.role.traits.coordinates:
        # The work was done elsewhere, by code that we cannot see, so only this run may reuse it.
        return _key(call, card, card.run_id)
    return _key(call, card, _record_code_list(call))


def _result_if_asked_the_same(call: Call, card: Card) -> Result | None:
    if card.attempt == 1 or (asked := hash_for_redo(call, card)) is None:
        return None
    return call.read(partial(results.last_result, card_id=call.lease.card_id, input_hash=asked))


def _may_be_reused(call: Call, card: Card) -> bool:
    return card.mode == "live" and bool(call.lease.spec.get("cache_key"))


def _key(call: Call, card: Card, code_digest: str) -> str:
    if call.lease.spec.get("key_covers_item"):
        card = replace(card, item=None)
    return digest([call.lease.spec["cache_key"], call.prepared.fingerprint, code_digest, asked_of(card)])


def _matching_code_lists(call: Call) -> list[str]:
    """The digests of the role's recorded lists of code that still match the disk."""
    hashes = call.prepared.code_hashes
    with hashes.lock:
        scan = partial(
            records.scan_records, scope=_WHOLE_STORE, namespace=_NAMESPACE, prefix=call.prepared.fingerprint
        )
        while page := call.read(partial(scan, after=hashes.read_up_to)):
            hashes.read_up_to = page[-1][0]
            hashes.matching_lists |= {digest(code) for _, _, code in page if code == hashes.of(code)}
        return list(hashes.matching_lists)


def _record_code_list(call: Call) -> str:
    """Record which code outside the snapshot this call used, and return the digest of that list."""
    scratch = f"{call.prepared.pool.scratch}/"
    outside = frozenset(path for path in call.used_code if not path.startswith(scratch))
    hashes = call.prepared.code_hashes
    with hashes.lock:
        if outside in hashes.recorded:
            return hashes.recorded[outside]
        code = hashes.of({*outside, *map(str, worker_packages())})
        code_digest = digest(code)
        if code_digest not in hashes.matching_lists:
            name = f"{call.prepared.fingerprint}/{code_digest}"
            call.write(
                lambda transaction: records.put_record(
                    transaction.connection, _WHOLE_STORE, _NAMESPACE, name, code, call.lease.run_id
                )
            )
            hashes.matching_lists.add(code_digest)
        hashes.recorded[outside] = code_digest
    return code_digest
