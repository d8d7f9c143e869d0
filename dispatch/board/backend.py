"""What a Board shares with its runs: the settings, the store, and the means to start work."""

from functools import cached_property
from typing import TYPE_CHECKING

from dispatch.board.explanations import Explainer
from dispatch.board.waker import Waker
from dispatch.settings import Settings
from dispatch.store.sql.database import Connection
from dispatch.store.store import Store, database_for
from dispatch.store.transaction import Transaction

if TYPE_CHECKING:
    from dispatch.board.async_waits import AsyncWaits
    from dispatch.board.environments import RunEnvironments
    from dispatch.board.local_checks import LocalChecks


class Backend:
    """Each part is opened on first use, so that a command such as `check` creates no store."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @cached_property
    def store(self) -> Store:
        return Store(database_for(self.settings))

    @cached_property
    def waker(self) -> Waker:
        return Waker(self.settings, self.store)

    @cached_property
    def environments(self) -> "RunEnvironments":
        from dispatch.board.environments import RunEnvironments

        return RunEnvironments(self.settings)

    @cached_property
    def local_checks(self) -> "LocalChecks":
        # This imports the compiler, which a command that only reads should not wait for.
        from dispatch.board.local_checks import LocalChecks

        return LocalChecks(self.settings)

    @cached_property
    def async_waits(self) -> "AsyncWaits":
        from dispatch.board.async_waits import AsyncWaits

        return AsyncWaits()

    def explainer(self, connection: Connection) -> Explainer:
        return Explainer(connection, self.store.now(connection), self.waker)

    def finish_moves(self, run_id: str, committed: Transaction) -> list[str]:
        """Make the chunks that a transaction has left for later, and wake the nodes. Returns warnings."""
        from dispatch.store.moves import chunks

        queues = committed.woken_queues
        if committed.run(run_id).is_moving:
            # Nodes stop outside work meanwhile, and take over if this process dies.
            self.waker.ensure_fleet()
            queues |= chunks.finish(self.store, run_id)
        return self.waker.wake(queues)

    def close(self) -> None:
        opened = vars(self)
        if "local_checks" in opened:
            self.local_checks.close()
        if "waker" in opened:
            self.waker.close()
        if "store" in opened:
            self.store.database.close()
