"""The roles that a node has been asked to serve, and whether it can."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from functools import partial

from dispatch.fleet.sites import Site
from dispatch.model.errors import Interrupted, StoreUnavailable
from dispatch.runner.pool import RunnerPool
from dispatch.settings import Settings
from dispatch.store import queries
from dispatch.store.blobs import read_blob
from dispatch.store.rows import LineRow
from dispatch.store.store import Store

log = logging.getLogger(__name__)

_RECHECK_SECONDS = 5
_UNUSED_SECONDS = 600


class Roster:
    def __init__(
        self, store: Store, pool: RunnerPool, settings: Settings, on_change: Callable[[Site], None]
    ) -> None:
        self._store = store
        self._pool = pool
        self._settings = settings
        self._on_change = on_change
        self._sites: dict[str, Site] = {}
        self._preparing: set[str] = set()
        self._lock = threading.Lock()
        self._few_at_once = threading.Semaphore(4)

    def ready_site(self, line: LineRow) -> Site | None:
        """The site for a line's cards. If it is not known to work, it is prepared in the background."""
        with self._lock:
            site = self._sites.get(line.role_digest)
            if site:
                site.used_at = time.monotonic()
                if not site.problems:
                    return site
            is_due = site is None or site.checked_at < time.monotonic() - _RECHECK_SECONDS
            if is_due and line.role_digest not in self._preparing:
                self._preparing.add(line.role_digest)
                threading.Thread(target=self._prepare, args=[line], name="prepare", daemon=True).start()
        return None

    def site(self, line: LineRow) -> Site:
        return self._sites[line.role_digest]

    def unfit(self) -> dict[str, str]:
        with self._lock:
            return {digest: "; ".join(site.problems) for digest, site in self._sites.items() if site.problems}

    def forget_unused(self, in_use: Collection[Site]) -> None:
        with self._lock:
            for digest, site in list(self._sites.items()):
                if site in in_use:
                    site.used_at = time.monotonic()
                elif site.used_at < time.monotonic() - _UNUSED_SECONDS:
                    self._sites.pop(digest).remove()

    def _prepare(self, line: LineRow) -> None:
        try:
            with self._store.read() as connection:
                role = queries.roles_of(connection, line.run_id).get(line.role)
            # The run may have been refreshed or pruned meanwhile.
            if role is None or role.digest != line.role_digest:
                return
            with self._few_at_once:
                site = Site(role, partial(read_blob, self._store), self._pool, self._settings)
            site.checked_at = time.monotonic()
            with self._lock:
                earlier, self._sites[line.role_digest] = self._sites.get(line.role_digest), site
            if site.problems:
                site.remove()
            if site.problems and not (earlier and earlier.problems == site.problems):
                log.warning(
                    "role_unfit", extra={"run": line.run_id, "role": role.name, "problems": site.problems}
                )
        except (StoreUnavailable, Interrupted):
            # The next look at the line tries again.
            return
        finally:
            self._preparing.discard(line.role_digest)
        self._on_change(site)
