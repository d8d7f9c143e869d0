"""The roles that a node has been asked to serve, and whether it can."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from dispatch import disks
from dispatch.fleet.environments import FALLBACK, Environment, KeptEnvironments
from dispatch.fleet.roles.blob_cache import BlobCache
from dispatch.fleet.roles.prepared_roles import PreparedRole
from dispatch.model import bounds
from dispatch.model.errors import DispatchError, Interrupted, StoreUnavailable
from dispatch.model.names import run_role_key
from dispatch.runner.pools import RunnerPools
from dispatch.store import fleet_state
from dispatch.store.blobs import stream_blob
from dispatch.store.moves import upgrades
from dispatch.store.queries import run_queries
from dispatch.store.rows import CardGroup
from dispatch.store.store import Store

log = logging.getLogger(__name__)

_RECHECK_SECONDS = 5
_UNUSED_SECONDS = 600
# A run that has no work keeps its roles this long, in case a person approves or retries it at once.
_RUN_IDLE_SECONDS = 3
_RUNS_PER_READ = 1000
# Each run has its own copies of its snapshots, and any number of runs may be waiting for a slot.
_DISK_BYTES = 2048 * bounds.MB


@dataclass(eq=False)
class _Entry:
    run_id: str
    # The version of the run's kept environment, which changes when the run is retried with other variables.
    version: object
    # None if there are problems.
    prepared: PreparedRole | None = None
    problems: list[str] = field(default_factory=list)
    checked_at: float = field(default_factory=time.monotonic)
    used_at: float = field(default_factory=time.monotonic)


class RoleCache:
    def __init__(
        self,
        store: Store,
        pools: RunnerPools,
        environments: Environment | KeptEnvironments,
        on_change: Callable[[bool], None],
    ) -> None:
        """A node has one environment for all runs, or on the local fleet each run's own."""
        self._store = store
        self._blobs = BlobCache(partial(stream_blob, store))
        self._pools = pools
        self._environments = environments
        # Called after each preparation, with whether it found problems.
        self._on_change = on_change
        self._entries: dict[str, _Entry] = {}
        # Their runs have been retried with other variables. Each goes once its last call has ended.
        self._replaced: list[_Entry] = []
        # A claim may still be on its way to a role that a failed check has since replaced.
        self._last_ready: WeakValueDictionary[str, PreparedRole] = WeakValueDictionary()
        self._preparing: set[str] = set()
        self._lock = threading.Lock()
        self._preparing_limit = threading.Semaphore(4)

    def is_ready(self, group: CardGroup) -> bool:
        """Whether the group's role is known to work here. If not, it is prepared in the background."""
        key = run_role_key(group.run_id, group.role_digest)
        version = self._version(group.run_id)
        with self._lock:
            known = self._entries.get(key)
            if known and known.version == version:
                known.used_at = time.monotonic()
                if known.prepared:
                    self._last_ready[key] = known.prepared
                    return True
                if known.checked_at > time.monotonic() - _RECHECK_SECONDS:
                    return False
            if key not in self._preparing:
                self._preparing.add(key)
                threading.Thread(target=self._prepare, args=[group, key], name="prepare", daemon=True).start()
        return False

    def get(self, group: CardGroup) -> PreparedRole:
        """For a group that `is_ready` has just passed."""
        with self._lock:
            return self._last_ready[run_role_key(group.run_id, group.role_digest)]

    def unfit(self) -> dict[str, str]:
        with self._lock:
            return {key: "; ".join(each.problems) for key, each in self._entries.items() if each.problems}

    def forget_unused(self, in_use: Collection[PreparedRole]) -> None:
        now = time.monotonic()
        with self._lock:
            idle = [each for each in self._entries.values() if each.used_at < now - _RUN_IDLE_SECONDS]
        busy_runs = self._runs_with_work(list({each.run_id for each in idle}))

        def is_unused(each: _Entry, seconds: float) -> bool:
            if each.prepared in in_use:
                each.used_at = now
            return each.used_at < now - seconds

        with self._lock:
            unused = [each for each in self._replaced if is_unused(each, _RUN_IDLE_SECONDS)]
            self._replaced = [each for each in self._replaced if each not in unused]
            for key, each in list(self._entries.items()):
                if is_unused(each, _UNUSED_SECONDS if each.run_id in busy_runs else _RUN_IDLE_SECONDS):
                    unused.append(self._entries.pop(key))
        for each in unused:
            if each.prepared:
                each.prepared.remove()
        self._limit_disk_use()

    def _runs_with_work(self, among: list[str]) -> set[str]:
        found: set[str] = set()
        for start in range(0, len(among), _RUNS_PER_READ):
            with self._store.read() as connection:
                found |= fleet_state.runs_with_work(connection, among[start : start + _RUNS_PER_READ])
        return found

    def _limit_disk_use(self) -> None:
        with self._lock:
            unpacked = [
                each.prepared for each in self._entries.values() if each.prepared and each.prepared.disk_bytes
            ]
        used = 0
        for prepared in sorted(unpacked, key=lambda prepared: -prepared.called_at):
            used += prepared.disk_bytes
            if used > _DISK_BYTES:
                prepared.free_disk()

    def _prepare(self, group: CardGroup, key: str) -> None:
        try:
            entry = self._make_entry(group)
            if entry is None:
                return
            with self._lock:
                earlier = self._entries.get(key)
                self._entries[key] = entry
                if earlier and earlier.prepared:
                    earlier.used_at = time.monotonic()
                    self._replaced.append(earlier)
            if entry.problems and not (earlier and earlier.problems == entry.problems):
                labels = {"run": group.run_id, "role": group.role, "problems": entry.problems}
                log.warning("role_unfit", extra=labels)
        except (StoreUnavailable, Interrupted):
            # The next look at the group tries again.
            return
        finally:
            self._preparing.discard(key)
        # This goes through every entry, so small snapshots wait for the next clean-up.
        if entry.prepared and entry.prepared.disk_bytes > _DISK_BYTES / 2000:
            self._limit_disk_use()
        self._on_change(bool(entry.problems))

    def _make_entry(self, group: CardGroup) -> _Entry | None:
        upgrades.upgrade_run(self._store, group.run_id)
        with self._store.read() as connection:
            roles = run_queries.roles_of(connection, group.run_id)
        # The run may have been refreshed or pruned meanwhile.
        if group.role not in roles or roles[group.role].digest != group.role_digest:
            return None
        version = self._version(group.run_id)
        try:
            environment = self._environment(group.run_id, version)
        except DispatchError as error:
            return _Entry(group.run_id, version, problems=[str(error)])
        with self._preparing_limit:
            role = roles[group.role]
            try:
                prepared = PreparedRole(role, roles.values(), self._blobs.get, self._pools, environment)
            except OSError as error:
                problem = disks.why_failed(error, disks.temporary_folder()) or str(error)
                return _Entry(group.run_id, version, problems=[problem])
        if prepared.problems:
            prepared.remove()
            return _Entry(group.run_id, version, problems=prepared.problems)
        return _Entry(group.run_id, version, prepared)

    def _version(self, run_id: str) -> object:
        if isinstance(self._environments, Environment):
            return None
        return self._environments.version(run_id)

    def _environment(self, run_id: str, version: object) -> Environment:
        if isinstance(self._environments, Environment):
            return self._environments
        return self._environments.load(run_id if version else FALLBACK)
