"""The keys under which a result may answer for a card of a later run. Only what is known to be the same is reused.

A prepared role's fingerprint covers its config, snapshot, variables and mounts. Which code outside
the snapshot it uses is known only once it has run, so each result's key also covers a list of that code with
its hashes. The lists are kept as records, and a later card tries the keys of those that still match the disk.
"""

from dataclasses import replace
from functools import partial

from dispatch.fleet.calls.call import Call
from dispatch.model.contract.card import Card, asked_of, digest
from dispatch.model.contract.outcomes import Completed, Failed
from dispatch.plugins import worker_packages
from dispatch.store import records
from dispatch.store.dataflow import results

_NAMESPACE = "dispatch.used-code"
_WHOLE_STORE = ""


def cached_outcome(call: Call, card: Card) -> Completed | Failed | None:
    """An earlier result that may answer for this card."""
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


def key_for_result(call: Call, card: Card, source: str) -> str | None:
    """The key to store this call's result under, or None if no other card may reuse it."""
    if call.reused_key:
        return call.reused_key
    # A result that was kept from before may have been made by other code than today's key stands for.
    if source != "run" or not _may_be_reused(call, card):
        return None
    if call.lease.call == "poll" and not call.prepared.role.traits.coordinates:
        # The work was done elsewhere, by code that we cannot see, so only this run may reuse it.
        return _key(call, card, card.run_id)
    return _key(call, card, _record_code_list(call))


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
