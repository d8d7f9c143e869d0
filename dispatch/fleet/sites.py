"""A role made ready on this machine: its snapshot laid out, its worker built, its checks run."""

import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dispatch import folders
from dispatch.model.errors import DispatchError, StoreUnavailable
from dispatch.model.role import Role
from dispatch.model.scrub import Scrubber
from dispatch.model.worker import Config, NodeCheck, Worker
from dispatch.plugins import load_extension
from dispatch.runner.own_workers import StandIn
from dispatch.runner.pool import RunnerPool, Workplace
from dispatch.settings import Settings
from dispatch.snapshots import SnapshotPaths


class Site:
    """`problems` says why this machine cannot serve the role. Without any, `worker` is ready."""

    worker: Worker[Any]

    def __init__(self, role: Role, get_blob: folders.Get, pool: RunnerPool, settings: Settings) -> None:
        self.role = role
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self.checked_at = self.used_at = time.monotonic()
        # Not today's .env: runners have the variables that the node started with.
        environment = pool.environment
        self.scrubber = Scrubber(environment, role.secrets)
        self._paths = SnapshotPaths(role, pool.scratch / f"{role.digest[:12]}-{time.monotonic_ns():x}")
        code_folders = tuple(map(self._paths, role.snapshot.code_folders if role.snapshot else ()))
        python = role.python if role.really_runs or role.module else None
        preload = (*role.traits.preload, *settings.preload)
        self.workplace = Workplace(self._paths(role.home_folder), code_folders, python, preload)
        try:
            self._lay_out(get_blob)
            self.worker = self._build_worker()
            self.worker.environment = environment
            if role.really_runs:
                self._check(environment, settings.mounts, pool)
        except StoreUnavailable:
            raise
        except Exception as error:
            self.problems.append(str(error) if isinstance(error, DispatchError) else repr(error))
        self.problems = [self._readable(problem) for problem in self.problems]
        self.warnings = [self._readable(warning) for warning in self.warnings]

    def remove(self) -> None:
        shutil.rmtree(self._paths.folder, ignore_errors=True)

    def _lay_out(self, get_blob: folders.Get) -> None:
        if snapshot := self.role.snapshot:
            folders.unpack(snapshot.reference, get_blob, self._paths.folder)
            # A manifest lists files only, and a folder that the role names may be empty.
            for folder in map(self._paths, snapshot.folders):
                folder.mkdir(parents=True, exist_ok=True)
        self.workplace.folder.mkdir(parents=True, exist_ok=True)

    def _build_worker(self) -> Worker[Any]:
        if self.role.module:
            return StandIn(
                self.role, Config.model_validate(self.role.config, context=self._paths), self._paths
            )
        worker_class: type[Worker[Any]] = load_extension("dispatch.workers", self.role.worker)
        return worker_class(
            self.role,
            worker_class.config_type.model_validate(self.role.config, context=self._paths),
            self._paths,
        )

    def _check(
        self, environment: Mapping[str, str], own_mounts: Mapping[str, Path], pool: RunnerPool
    ) -> None:
        self.problems += [
            f"the variable {name} is not set" for name in self.role.env if not environment.get(name)
        ]
        if self.role.python and not shutil.which(self.role.python):
            self.problems.append(f"there is no interpreter at {self.role.python}")
        for name, written in self.role.mounts.items():
            if (data := own_mounts.get(name, Path(written))).exists():
                for folder in {self.workplace.folder, *self.workplace.import_path}:
                    (folder / name).symlink_to(data)
            else:
                self.problems.append(
                    f'the mount "{name}" is not at {data}. A node can say where it is: --mount {name}=PATH'
                )
        if not self.problems:
            self.worker.preflight_node(
                NodeCheck(pool.port_without_card(self.workplace), self.problems.append, self.warnings.append)
            )

    def _readable(self, message: str) -> str:
        return self.scrubber.prose(message.replace(f"{self._paths.folder}/", ""))
