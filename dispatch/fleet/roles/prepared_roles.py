"""A run's role made ready on this machine: its snapshot laid out, its worker built, its checks run.

Each run has its own, so what one does to its files or its runners cannot reach another.
"""

import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dispatch import disks
from dispatch.fleet.environments import Environment
from dispatch.fleet.roles.fingerprints import CodeHashes, deciding_variables, role_fingerprint
from dispatch.fleet.roles.sandboxes import NoSandbox, RoleSandboxes, with_sandbox_advice
from dispatch.model.contract.role import Role
from dispatch.model.contract.worker import Config, NodeCheck, Worker, sandbox_of, worker_from_stored
from dispatch.model.errors import DispatchError, StoreUnavailable
from dispatch.plugins import load_extension
from dispatch.runner.own_workers import WorkerProxy
from dispatch.runner.pool import RunnerSpec
from dispatch.runner.pools import RunnerPools
from dispatch.runner.sandbox.preloads import imports_of
from dispatch.runner.scratch import disk_use, remove_folder
from dispatch.snapshots import folders
from dispatch.snapshots.snapshot import SnapshotPaths


class PreparedRole:
    """`problems` says why this machine cannot serve the role. Without any, `worker` is ready."""

    worker: Worker[Any]

    def __init__(
        self,
        role: Role,
        run_roles: Collection[Role],
        get_blob: folders.Get,
        pools: RunnerPools,
        environment: Environment,
    ) -> None:
        self.role = role
        self.environment = environment
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self.scrubber = environment.scrubber(run_roles)
        self.code_hashes = CodeHashes()
        # What its copy of the snapshot takes now, and when a call last needed it.
        self.disk_bytes = 0
        self.called_at = 0.0
        # None if its cards run unconfined.
        self.sandboxes: RoleSandboxes | None = None
        self._get_blob = get_blob
        self._is_unpacked = False
        self._calls = 0
        self._files_lock = threading.Lock()
        self._pools = pools
        self.pool = pools.acquire(environment.variables_of(role))
        self._folder = Path(tempfile.mkdtemp(prefix="role-", dir=self.pool.scratch))
        # The root keeps its name, as it may be a package.
        root = Path(role.snapshot.root if role.snapshot else role.base)
        self.paths = SnapshotPaths(role, self._folder / (root.name or "root"))
        code_folders = tuple(map(self.paths, role.snapshot.code_folders if role.snapshot else ()))
        preload = (*role.traits.preload, *environment.preload)
        self._own_runner_spec = RunnerSpec(
            self.paths(role.home_folder), code_folders, self._python(), preload
        )
        # A worker that shares its runners among runs gets another in `_prepare`.
        self.runner_spec = self._own_runner_spec
        try:
            self._prepare()
        except BaseException:
            self.remove()
            raise
        self.problems = [self._readable(problem) for problem in self.problems]
        self.warnings = [self._readable(warning) for warning in self.warnings]

    @cached_property
    def fingerprint(self) -> str:
        """Covers all that is known to decide a result before the role has run."""
        variables = deciding_variables(
            self.role, self.pool.runners_environment, self.environment.written, self.paths.folder
        )
        return role_fingerprint(self.role, variables, {name: self.mounted(name) for name in self.role.mounts})

    def remove(self) -> None:
        if self.sandboxes:
            self.sandboxes.remove()
        self.pool.forget(self._own_runner_spec)
        remove_folder(self._folder)
        self._pools.release(self.pool)

    def begin_call(self) -> None:
        """Its files are in place from now until `end_call`."""
        with self._files_lock:
            if not self._is_unpacked:
                remove_folder(self.paths.folder)
                self._unpack_snapshot()
            self._calls += 1
            self.called_at = time.monotonic()

    def end_call(self) -> None:
        with self._files_lock:
            self._calls -= 1

    def free_disk(self) -> None:
        """Delete its copy of the snapshot, unless a call needs it. The next call lays it out again."""
        with self._files_lock:
            if not self._calls:
                if self.sandboxes:
                    self.sandboxes.end_idle()
                self.pool.forget(self._own_runner_spec)
                remove_folder(self.paths.folder)
                self._is_unpacked = False
                self.disk_bytes = 0

    def mounted(self, name: str) -> Path:
        """Where this machine has a mount's data."""
        return Path(self.environment.mounts.get(name, self.role.mounts[name]))

    def _python(self) -> str | None:
        if self.role.python and (self.role.really_runs or self.role.module):
            return self.role.python
        # Another project may have started this node.
        return None if self.environment.python_prefix == sys.prefix else self.environment.python

    def _prepare(self) -> None:
        try:
            self._unpack_snapshot()
            self.worker = self._build_worker()
            self.worker.environment = self.pool.environment
            if self.worker.shares_runners:
                self.runner_spec = replace(self._own_runner_spec, folder=self.pool.scratch, import_path=())
            if self.role.really_runs:
                self._check()
        except StoreUnavailable:
            raise
        except Exception as error:
            said = str(error) if isinstance(error, DispatchError) else repr(error)
            self.problems.append(disks.why_failed(error, disks.temporary_folder()) or said)

    def _unpack_snapshot(self) -> None:
        if snapshot := self.role.snapshot:
            folders.unpack(snapshot.reference, self._get_blob, self.paths.folder)
            # A folder that the role names is there even if all its files were left out.
            for folder in map(self.paths, snapshot.folders):
                folder.mkdir(parents=True, exist_ok=True)
        self._own_runner_spec.folder.mkdir(parents=True, exist_ok=True)
        if self.role.really_runs:
            for name in self.role.mounts:
                for folder in {self._own_runner_spec.folder, *self._own_runner_spec.import_path}:
                    (folder / name).symlink_to(self.mounted(name))
        self._is_unpacked = True
        self.disk_bytes = disk_use(self.paths.folder)

    def _build_worker(self) -> Worker[Any]:
        if self.role.module:
            return WorkerProxy(
                self.role, Config.model_validate(self.role.config, context=self.paths), self.paths
            )
        worker_class: type[Worker[Any]] = load_extension("dispatch.workers", self.role.worker)
        return worker_from_stored(worker_class, self.role, self.paths)

    def _check(self) -> None:
        variables = self.pool.environment
        self.problems += [
            f"the variable {name} is not set" for name in self.role.env if not variables.get(name)
        ]
        if self.role.python and not shutil.which(self.role.python, path=variables.get("PATH")):
            self.problems.append(f"there is no interpreter at {self.role.python}")
        for name in self.role.mounts:
            data = self.mounted(name)
            if not data.exists():
                self.problems.append(
                    f'the mount "{name}" is not at {data}. A node can say where it is: --mount {name}=PATH'
                )
        if not self.problems and self.role.mode == "live":
            self._start_sandbox()
        if not self.problems:
            port = self.pool.port_without_card(
                self.sandboxes.check_spec if self.sandboxes else self.runner_spec
            )
            self.worker.preflight_node(NodeCheck(port, self.problems.append, self.warnings.append))
            if self.sandboxes:
                self.problems = list(map(with_sandbox_advice, self.problems))

    def _start_sandbox(self) -> None:
        sandbox = sandbox_of(self.worker)
        if sandbox is None or self.worker.has_own_sandbox:
            return
        needs = self.worker.sandbox_needs()
        needs.read += [self.paths.folder, *map(self.mounted, self.role.mounts)]
        # Any of these may lie within what is shown, as a project in /usr/src does.
        private = [*self.environment.private_paths, *self.environment.env_files, self.role.base]
        private_paths = [*map(Path, private), Path.home(), self.pool.scratch]
        named = map(self.paths, self.role.snapshot.named if self.role.snapshot else ())
        spec = replace(self._own_runner_spec, preload=self._own_runner_spec.preload + imports_of(named))
        try:
            self.sandboxes = RoleSandboxes(sandbox, needs, private_paths, self.role.env, spec, self.pool)
        except NoSandbox as error:
            if sandbox.required:
                self.problems.append(f"it needs a sandbox, and {error}. To run it without: sandbox: false")
            else:
                self.warnings.append(f"it runs without a sandbox, because {error}")

    def _readable(self, message: str) -> str:
        return self.scrubber.prose(message.replace(f"{self.paths.folder}/", ""))
