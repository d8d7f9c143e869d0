"""How calls write to the store while they run."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from dispatch.fleet.group_commit import GroupCommit
from dispatch.model.errors import Interrupted, StoreUnavailable
from dispatch.store.rows import Lease
from dispatch.store.shared_transaction import NeedsWholeRun
from dispatch.store.store import Store
from dispatch.store.transaction import Transaction

T = TypeVar("T")

# Calls that wait for a lock must leave connections for the node's own commits and renewals.
_MOST_AT_ONCE = 3


@dataclass(eq=False)
class _Save:
    lease: Lease
    move: Callable[[Transaction], None]
    error: BaseException | None = None


class CallWriter:
    def __init__(self, store: Store, node_id: str) -> None:
        self._store = store
        self._node_id = node_id
        self._saves = GroupCommit(self._commit)
        self._turns = threading.Semaphore(_MOST_AT_ONCE)

    def save(self, lease: Lease, move: Callable[[Transaction], None]) -> None:
        """A checkpoint or a charge. Those that calls make at the same time share a transaction."""
        save = _Save(lease, move)
        self._saves.submit(save)
        if save.error:
            raise save.error

    def write(self, lease: Lease, move: Callable[[Transaction], T]) -> T:
        """Any other move, in a transaction of its own."""
        with self._turns:
            try:
                return self._store.write_shared(move, [lease.run_id], writer=lease.token, node=self._node_id)
            except NeedsWholeRun:
                with self._store.write(lease.run_id, node=self._node_id) as transaction:
                    return move(transaction)

    def _commit(self, saves: list[_Save]) -> None:
        def save_all(transaction: Transaction) -> None:
            transaction.leased_cards([save.lease for save in saves])
            for save in saves:
                try:
                    save.move(transaction)
                except Interrupted as error:
                    save.error = error

        run_ids = {save.lease.run_id for save in saves}
        try:
            self._store.write_shared(save_all, run_ids, writer=f"{self._node_id} saves", node=self._node_id)
        except Exception as error:
            if len(saves) > 1 and not isinstance(error, StoreUnavailable):
                # Whatever is wrong with one save must not fail the other cards.
                for save in saves:
                    self._commit([save])
                return
            for save in saves:
                save.error = error
