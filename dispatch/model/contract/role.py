"""A role after compiling: all that a node needs to work on its cards."""

import os
from functools import cached_property
from pathlib import PurePath
from typing import Any, Literal

from pydantic import BaseModel, Field

from dispatch.model.contract.card import digest
from dispatch.model.contract.container import RoleContainer
from dispatch.model.contract.sandbox import Sandbox
from dispatch.model.states import Mode


class RoleLimits(BaseModel):
    """Fleet-wide. Roles and runs that use one name share the count; without one, it is per run and role."""

    name: str | None = Field(None, min_length=1, max_length=200)
    concurrency: int | None = Field(None, ge=1, le=1_000_000)
    per_minute: float | None = Field(None, gt=0, allow_inf_nan=False)


class Snapshot(BaseModel):
    """A role's files. `root` and `code_folders` are the paths they had where the run was submitted."""

    reference: str
    root: str
    named: list[str]
    # Those of `named` that are folders.
    folders: list[str]
    code_folders: list[str]
    excluded: list[str]


class Traits(BaseModel):
    """What the engine needs to know of a worker class. `Worker` explains each."""

    queue: str = "default"
    default_mode: Mode = "live"
    coordinates: bool = False
    spawns_in_dry_run: bool = False
    paid: bool = True
    cancels: bool = False
    polls_many: bool = False
    preload: list[str] = []
    location_inputs: list[str] = []
    fixed_keys: list[str] = []
    lookup_keys: list[str] = []
    # Modules that only the runners need which make a sandbox's model calls for it.
    preload_outside: list[str] = []


class Role(BaseModel):
    # None for gates and reports, which no runtime map names.
    name: str | None
    worker: str
    module: str | None = None
    queue: str
    mode: Mode
    # Whether it may work live on or after a result that a mock made up.
    allow_synthesized: bool = False
    config: dict[str, Any] = {}
    # The folder of the file that defined the role.
    base: str = "/"
    snapshot: Snapshot | None = None
    limits: RoleLimits = RoleLimits()
    cost_per_card_usd: float | None = None
    env: list[str] = []
    # Variables that its worker declared to hold keys. The role may read them, as it may those in `env`.
    secrets: list[str] = []
    python: str | None = None
    mounts: dict[str, str] = {}
    # None leaves it to the worker, as do the roles that a release without sandboxes has stored.
    sandbox: Sandbox | Literal[False] | None = None
    container: RoleContainer | None = None
    traits: Traits = Traits()

    @property
    def really_runs(self) -> bool:
        return self.mode == "live" or (self.mode == "mock" and self.traits.coordinates)

    @property
    def paid(self) -> bool:
        return self.mode == "live" and self.traits.paid and not self.traits.coordinates

    @property
    def stoppable(self) -> bool:
        return self.really_runs and self.traits.cancels

    @property
    def home_folder(self) -> str:
        """The role's own folder if the snapshot reaches that far up, or else the folder around its code."""
        if self.snapshot is None or PurePath(self.base).is_relative_to(self.snapshot.root):
            return self.base
        return next(iter(self.snapshot.code_folders), self.snapshot.root)

    @cached_property
    def digest(self) -> str:
        # Defaults are left out, so that a field added later leaves stored digests true.
        return digest(self.model_dump(mode="json", exclude_defaults=True))

    @property
    def fingerprint(self) -> str:
        """Covers what decides a result, and not where or how fast it is computed."""
        code = self.snapshot.reference if self.snapshot else None
        config = {key: value for key, value in self.config.items() if key not in self.traits.lookup_keys}
        deciding = [self.worker, self.module, self.mode, config, code, self.python, self.mounts]
        if self.sandbox:
            deciding.append(self.sandbox.model_dump(mode="json", exclude_defaults=True))
        if self.container:
            # The snapshot covers what is built, wherever its folder was.
            deciding.append(self.container.model_dump(mode="json", exclude={"build"}))
            deciding.append(self.container.build and os.path.relpath(self.container.build, self.base))
        return digest(deciding)
