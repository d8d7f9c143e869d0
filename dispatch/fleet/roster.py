"""The roles that a node has been asked to serve, and whether it can."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from dispatch.fleet.environments import FALLBACK, Environment, KeptEnvironments
from dispatch.fleet.prepared_roles import PreparedRole
from dispatch.model import bounds
from dispatch.model.errors import DispatchError, Interrupted, StoreUnavailable
from dispatch.model.role import site_key
from dispatch.runner.pools import RunnerPools
from dispatch.store import fleet_state, queries, upgrades
from dispatch.store.blobs import read_blob
from dispatch.store.rows import LineRow
from dispatch.store.store import Store

log = logging.getLogger(__name__)

_RECHECK_SECONDS = 5
_UNUSED_SECONDS = 600
# Long enough for a run that a person sends on at once, or retries.
_AT_REST_SECONDS = 3
# Each run has its own copies of its snapshots, and any number of runs may be waiting for a slot.
_DISK_BYTES = 2048 * bounds.MB


@dataclass(eq=False)
class _Prepared:
    run_id: str
    # Of the run's kept environment.
    version: object
    site: PreparedRole | None = None
    problems: list[str] = field(default_factory=list)
    checked_at: float = field(default_factory=time.monotonic)
    used_at: float = field(default_factory=time.monotonic)


class Roster:
    def __init__(
        self,
        store: Store,
        pools: RunnerPools,
        environments: Environment | KeptEnvironments,
        on_change: Callable[[bool], None],
    ) -> None:
        """A node has one environment for all runs, or on the local fleet each run's own."""
        self._store = store
        self._pools = pools
        self._environments = environments
        self._on_change = on_change
        self._prepared: dict[str, _Prepared] = {}
        # Their runs have been retried with other variables. Each goes once its last call has ended.
        self._replaced: list[_Prepared] = []
        # A claim may still be on its way to a site that a failed check has since replaced.
        self._last_ready: WeakValueDictionary[str, PreparedRole] = WeakValueDictionary()
        self._preparing: set[str] = set()
        self._lock = threading.Lock()
        self._few_at_once = threading.Semaphore(4)

    def is_ready(self, line: LineRow) -> bool:
        """Whether the line's site is known to work. If not, it is prepared in the background."""
        key, version = site_key(line.run_id, line.role_digest), self._version(line.run_id)
        with self._lock:
            known = self._prepared.get(key)
            if known and known.version == version:
                known.used_at = time.monotonic()
                if known.site:
                    self._last_ready[key] = known.site
                    return True
                if known.checked_at > time.monotonic() - _RECHECK_SECONDS:
                    return False
            if key not in self._preparing:
                self._preparing.add(key)
                threading.Thread(target=self._prepare, args=[line, key], name="prepare", daemon=True).start()
        return False

    def site(self, line: LineRow) -> PreparedRole:
        """For a line that `is_ready` has just passed."""
        with self._lock:
            return self._last_ready[site_key(line.run_id, line.role_digest)]

    def unfit(self) -> dict[str, str]:
        with self._lock:
            return {key: "; ".join(each.problems) for key, each in self._prepared.items() if each.problems}

    def forget_unused(self, in_use: Collection[PreparedRole]) -> None:
        if not (self._prepared or self._replaced):
            return
        now = time.monotonic()
        with self._store.read() as connection:
            busy_runs = fleet_state.runs_with_work(connection)

        def is_unused(each: _Prepared, patience: float) -> bool:
            if each.site in in_use:
                each.used_at = now
            return each.used_at < now - patience

        with self._lock:
            unused = [each for each in self._replaced if is_unused(each, _AT_REST_SECONDS)]
            self._replaced = [each for each in self._replaced if each not in unused]
            for key, each in list(self._prepared.items()):
                if is_unused(each, _UNUSED_SECONDS if each.run_id in busy_runs else _AT_REST_SECONDS):
                    unused.append(self._prepared.pop(key))
        for site in filter(None, (each.site for each in unused)):
            site.remove()
        self._limit_disk_use()

    def _limit_disk_use(self) -> None:
        with self._lock:
            sites = [each.site for each in self._prepared.values() if each.site and each.site.disk_bytes]
        used = 0
        for site in sorted(sites, key=lambda site: -site.called_at):
            used += site.disk_bytes
            if used > _DISK_BYTES:
                site.free_disk()

    def _prepare(self, line: LineRow, key: str) -> None:
        try:
            if (prepared := self._try_site(line)) is None:
                return
            with self._lock:
                earlier, self._prepared[key] = self._prepared.get(key), prepared
                if earlier and earlier.site:
                    earlier.used_at = time.monotonic()
                    self._replaced.append(earlier)
            if prepared.problems and not (earlier and earlier.problems == prepared.problems):
                labels = {"run": line.run_id, "role": line.role, "problems": prepared.problems}
                log.warning("role_unfit", extra=labels)
        except (StoreUnavailable, Interrupted):
            # The next look at the line tries again.
            return
        finally:
            self._preparing.discard(key)
        self._limit_disk_use()
        self._on_change(bool(prepared.problems))

    def _try_site(self, line: LineRow) -> _Prepared | None:
        upgrades.upgrade_run(self._store, line.run_id)
        with self._store.read() as connection:
            roles = queries.roles_of(connection, line.run_id)
        # The run may have been refreshed or pruned meanwhile.
        if line.role not in roles or roles[line.role].digest != line.role_digest:
            return None
        version = self._version(line.run_id)
        try:
            environment = self._environment(line.run_id, version)
        except DispatchError as error:
            return _Prepared(line.run_id, version, problems=[str(error)])
        with self._few_at_once:
            get_blob = partial(read_blob, self._store)
            site = PreparedRole(roles[line.role], roles.values(), get_blob, self._pools, environment)
        if site.problems:
            site.remove()
            return _Prepared(line.run_id, version, problems=site.problems)
        return _Prepared(line.run_id, version, site)

    def _version(self, run_id: str) -> object:
        if isinstance(self._environments, Environment):
            return None
        return self._environments.version(run_id)

    def _environment(self, run_id: str, version: object) -> Environment:
        if isinstance(self._environments, Environment):
            return self._environments
        return self._environments.load(run_id if version else FALLBACK)
