"""The steps between a compiled plan and a stored run."""

import secrets
import time

from dispatch.compiler.compile import Compiled
from dispatch.fleet.environments import Environment
from dispatch.fleet.prepared_roles import PreparedRole
from dispatch.model.errors import BadInput
from dispatch.runner.pools import RunnerPools
from dispatch.settings import Settings
from dispatch.store.blobs import BlobWriter
from dispatch.store.store import Store


def new_run_id() -> str:
    """In SDTK's form. The random part comes first, so that a short prefix is unique."""
    return f"run_{secrets.token_hex(4)}_{int(time.time()):x}"


class LocalChecks:
    """The local fleet is this machine, so its nodes' checks can refuse a run at once."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Kept between submits, as starting a fork server takes longer than most checks.
        self._pools = RunnerPools()

    def run(self, compiled: Compiled) -> list[str]:
        """Raises BadInput for problems, and returns warnings."""
        roles = [role for key, role in compiled.plan.roles.items() if role.really_runs and key == role.name]
        if not self._settings.embedded or not roles:
            return []
        environment, get_blob = Environment.here(self._settings), compiled.bundle.blobs.__getitem__
        sites = []
        for role in roles:
            sites.append(PreparedRole(role, compiled.plan.roles.values(), get_blob, self._pools, environment))
            sites[-1].remove()
        self._pools.trim(0)
        if problems := [compiled.problem_of(site.role, each) for site in sites for each in site.problems]:
            raise BadInput(*problems)
        return [str(compiled.problem_of(site.role, each)) for site in sites for each in site.warnings]

    def close(self) -> None:
        self._pools.close()


def store_bundle(compiled: Compiled, store: Store) -> None:
    writer = BlobWriter(store)
    for reference, content in compiled.bundle.blobs.items():
        writer.put(reference, content)
    writer.flush()
