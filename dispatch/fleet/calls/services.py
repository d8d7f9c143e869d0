"""The node's side of a Context: each method answers the request of the same name."""

import base64
import random
import secrets
from functools import partial
from pathlib import Path
from typing import Any

from dispatch.fleet.calls import earlier_results, git_folders
from dispatch.fleet.calls.call import Call
from dispatch.fleet.calls.sandbox_services import run_in_sandbox
from dispatch.model import bounds
from dispatch.model.contract.card import is_safe_relative_path
from dispatch.model.contract.checkout import is_checkout
from dispatch.model.contract.context import Context, card_to_json
from dispatch.model.contract.services import ResultJson, Services
from dispatch.model.errors import BadInput, BudgetExhausted, unknown_name
from dispatch.model.values import amount, storable
from dispatch.model.views.runs import RunSummary
from dispatch.model.wording.money import ROUNDING_USD
from dispatch.model.workflow.spec import Spec
from dispatch.runner import wire
from dispatch.runner.scratch import remove_folder
from dispatch.snapshots import folders, references
from dispatch.snapshots.git import checkouts
from dispatch.store import records, shared_results
from dispatch.store.blobs import stream_blob
from dispatch.store.dataflow import results
from dispatch.store.moves import leases, lifecycle, pacing
from dispatch.store.queries import run_queries
from dispatch.store.transaction import Transaction

_LONGEST_HOLD_SECONDS = 3600
_MODEL_NAME_CHARS = 200
_CANCELS_PER_TRANSACTION = 500


class NodeServices(Services):
    context: Context

    def __init__(self, call: Call) -> None:
        self._call = call
        self._lease = call.lease
        self._scrubber = call.scrubber
        self._store = call.node.store

    def __call__(self, service: str, *arguments: Any) -> Any:
        return getattr(self, service)(*arguments)

    def run(self, target: str, payload: Any, timeout: float | None) -> Any:
        request = wire.CallRequest(target=target, payload=payload, card=card_to_json(self.context))
        if self._call.prepared.sandboxes:
            return run_in_sandbox(self._call, self.context, self, request, timeout)
        return self._call.run(request, self, timeout)

    def goal(self) -> str:
        return self._run_summary().goal

    def environment(self) -> dict[str, str]:
        return self._call.prepared.pool.runners_environment

    def named_variables(self) -> list[str]:
        return self._call.prepared.role.env

    def log(self, text: str) -> None:
        self._call.log.write(text)

    def sleep(self, seconds: float) -> None:
        self._call.sleep(seconds)

    def checkpoint(self, state: Any) -> None:
        state = storable(self._scrubber.data(state), "the checkpoint")
        self._call.save(lambda transaction: leases.checkpoint(transaction, self._lease, state))
        self.context.checkpointed = state

    def _run_summary(self) -> RunSummary:
        return self._call.read(partial(run_queries.run_summary, run_id=self._lease.run_id))

    # Money and limits

    def charge(self, usd: float | None, model: str | None) -> None:
        cost = None if usd is None else amount(usd, "a charge")
        receipt = secrets.token_hex(8)
        name = _model_name(self._scrubber.text(model)) if model else None
        self._call.save(lambda transaction: leases.charge(transaction, self._lease, cost, receipt, name))

    def budget(self) -> tuple[float | None, float]:
        run = self._run_summary()
        return run.budget_usd, run.cost_usd or 0.0

    def throttle(self, name: str | None, per_minute: float | None) -> None:
        group = self._lease.group
        if name in (None, group.limit_name):
            per_minute = per_minute or group.per_minute
        limit = name or group.limit_name
        self._call.raise_if_interrupted()
        self._wait_for_turn(limit, per_minute)
        limit_usd, spent_usd = self.budget()
        if limit_usd is not None and spent_usd >= limit_usd - ROUNDING_USD and self._lease.call != "stop":
            raise BudgetExhausted

    def _wait_for_turn(self, limit: str, per_minute: float | None) -> None:
        while True:
            if per_minute:
                seconds = self._call.write(partial(pacing.book_request, name=limit, per_minute=per_minute))
                self._call.sleep(seconds())
            held = self._call.read(
                lambda connection: pacing.held_until(connection, limit) - self._store.now(connection)
            )
            if held <= 0:
                return
            # Jitter keeps the fleet from returning all at once.
            self._call.sleep(held * random.uniform(1, 1.1))

    def back_off(self, seconds: float, name: str | None) -> None:
        seconds = min(amount(seconds, "a back-off"), _LONGEST_HOLD_SECONDS)
        self._call.write(
            lambda transaction: pacing.hold(transaction, name or self._lease.group.limit_name, seconds)
        )

    # Files

    def workdir(self) -> str:
        folder = self._call.folder("work")
        folder.mkdir(exist_ok=True)
        return str(folder)

    def run_folder(self) -> str:
        folder = self._call.node.settings.private_folder("runs") / self._lease.run_id
        folder.mkdir(parents=True, exist_ok=True)
        return str(folder)

    def save_bytes(self, encoded: str) -> str:
        content = base64.b64decode(encoded)
        return self._call.save_blobs(lambda put: folders.pack_chunks(self._scrubber.content([content]), put))

    def save_path(self, path: str, copy_of: str | None = None) -> str:
        handed = self.context.folders
        origin = (
            handed[copy_of] if copy_of else git_folders.origin_of(self._call, Path(path), handed.values())
        )
        if origin and is_checkout(origin):
            return self._call.save_blobs(partial(git_folders.save, self._call, Path(path), origin, self._get))
        return self._call.save_blobs(
            lambda put: folders.pack_path(Path(path), put, lambda _, chunks: self._scrubber.content(chunks))
        )

    def attach(self, name: str, reference: str) -> None:
        if not is_safe_relative_path(name):
            raise BadInput(f"{name!r} cannot name an artifact: use a relative path such as plots/fit.svg")
        self._call.artifacts[name] = reference

    def attach_checkouts(self) -> None:
        fetched = {reference for reference, _ in self._call.fetched}
        for name, reference in self.context.folders.items():
            if is_checkout(reference) and name not in self._call.artifacts:
                is_used = reference in fetched
                self.attach(
                    name, self.save_path(str(self.context.folder(name)), name) if is_used else reference
                )

    def checkout(self, reference: str) -> dict[str, Any]:
        return vars(self._call.retry_while_store_is_down(lambda: checkouts.read(reference, self._get)))

    def fetch(self, reference: str, copy: str = "") -> str:
        if (reference, copy) not in self._call.fetched:
            target = self._call.folder(f"fetched-{secrets.token_hex(4)}")
            self.unpack(reference, target)
            self._call.fetched[reference, copy] = str(target)
        return self._call.fetched[reference, copy]

    def unpack(self, reference: str, target: Path) -> None:
        def attempt() -> None:
            # An outage of the store may have cut the last attempt short.
            if target.is_dir():
                remove_folder(target)
            references.unpack(reference, self._get, target)

        if folders.REFERENCE_WITH_MODE.fullmatch(reference):
            self._call.retry_while_store_is_down(attempt)
        elif reference.startswith("<"):
            # A rehearsal's placeholder stands for a folder that nobody made.
            target.mkdir()
        else:
            raise BadInput(f"{reference!r:.100} is not a reference to a saved file or folder")

    def _get(self, reference: str) -> folders.Chunks:
        return stream_blob(self._store, reference)

    # Other cards

    def results(
        self, run_id: str | None, parent: str | None, prefix: str, state: str | None, after: int
    ) -> list[tuple[int, ResultJson]]:
        page = self._call.read(
            lambda connection: results.results_below(
                connection, run_id or self._lease.run_id, parent, prefix, state, after, self._seen_by(run_id)
            )
        )
        return [(cursor, vars(result)) for cursor, result in page]

    def result(self, run_id: str | None, path: str) -> ResultJson | None:
        if run_id and not self._call.read(lambda connection: shared_results.is_whole(connection, run_id)):
            return None
        found = self._call.read(
            lambda connection: results.results_at(
                connection, run_id or self._lease.run_id, [path], self._seen_by(run_id)
            )
        )
        return vars(found[path]) if found else None

    def _seen_by(self, run_id: str | None) -> Spec | None:
        """Within its own run, a card sees the tries of revised stages that it is part of."""
        return self._lease.spec if run_id in (None, self._lease.run_id) else None

    def child_counts(self) -> dict[str, int]:
        if counts := self._call.batch.child_counts(self._lease, self._call.read):
            return counts
        run_id, card_id = self._lease.run_id, self._lease.card_id
        by_parent = self._call.read(lambda connection: results.child_counts(connection, run_id, [card_id]))
        return by_parent[card_id]

    def cancel_children(self, keys: list[str]) -> None:
        def cancel(transaction: Transaction, chunk: list[str]) -> None:
            parent = leases.running_card(transaction, self._lease)
            error = {"code": "CANCELLED", "message": f"{parent.path} no longer needs it"}
            # Dependents come later and go first, so that they are dropped rather than blocked.
            ids = (
                results.card_id_at(transaction.connection, parent.run_id, f"{parent.path}/{key}")
                for key in chunk
            )
            for card_id in sorted(filter(None, ids), reverse=True):
                lifecycle.cancel(transaction, transaction.card(card_id), error, "dropped")

        for start in range(0, len(keys), _CANCELS_PER_TRANSACTION):
            self._call.write(partial(cancel, chunk=keys[start : start + _CANCELS_PER_TRANSACTION]))

    def fingerprint(self, role: str) -> str:
        roles = self._call.read(lambda connection: run_queries.roles_of(connection, self._lease.run_id))
        if role not in roles:
            raise BadInput(unknown_name("role", role, roles))
        return roles[role].fingerprint

    # Records

    def get_record(self, namespace: str, shared: bool, key: str) -> Any:
        scope = self._scope(shared)
        return self._call.read(lambda connection: records.get_record(connection, scope, namespace, key))

    def put_record(self, namespace: str, shared: bool, key: str, value: Any) -> Any:
        if not (namespace + key).isprintable() or len(namespace + key) > bounds.PATH_CHARS:
            raise BadInput(
                f"a record's namespace and key must be printable, and at most {bounds.PATH_CHARS} characters"
            )
        value = storable(self._scrubber.data(value), "the record")
        scope = self._scope(shared)

        def put(transaction: Transaction) -> Any:
            leases.running_card(transaction, self._lease)
            return records.put_record(
                transaction.connection,
                scope,
                namespace,
                self._scrubber.text(key),
                value,
                self._lease.run_id if shared else self._lease.path,
            )

        return self._call.write(put)

    def scan_records(
        self, namespace: str, shared: bool, prefix: str, after: int
    ) -> list[tuple[int, str, Any]]:
        scope = self._scope(shared)
        return self._call.read(
            lambda connection: records.scan_records(connection, scope, namespace, prefix, after)
        )

    def _scope(self, shared: bool) -> str:
        """Every use of a record begins here, so that a card which is being redone sees none of its old ones."""
        if shared:
            return ""
        earlier_results.settle_old_records(self._call, self.context)
        return self._lease.run_id


def _model_name(given: str) -> str:
    """One short line. The money is spent already, so an odd name must not have its charge refused."""
    if len(given) > _MODEL_NAME_CHARS:
        given = given[: _MODEL_NAME_CHARS - 3] + "..."
    return "".join(character if character.isprintable() else "?" for character in given)
