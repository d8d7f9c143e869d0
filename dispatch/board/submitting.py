"""The steps between a compiled plan and a stored run."""

import secrets
import time

from dispatch.compiler.compile import Compiled
from dispatch.fleet.sites import Site
from dispatch.model.errors import BadInput, Problem
from dispatch.runner.pool import RunnerPool
from dispatch.settings import Settings
from dispatch.store.blobs import BlobWriter
from dispatch.store.store import Store


def new_run_id() -> str:
    """In SDTK's form. The random part comes first, so that a short prefix is unique."""
    return f"run_{secrets.token_hex(4)}_{int(time.time()):x}"


def check_on_this_machine(compiled: Compiled, settings: Settings) -> list[str]:
    """The local fleet is this machine, so its nodes' checks can refuse a run at once. Returns warnings."""
    roles = [role for key, role in compiled.plan.roles.items() if role.really_runs and key == role.name]
    if not settings.embedded or not roles:
        return []
    with RunnerPool(settings.environment()) as pool:
        sites = [Site(role, compiled.cargo.blobs.__getitem__, pool, settings) for role in roles]
    file = (compiled.plan.origin.map_files or ["runtime map"])[-1]
    if problems := [
        Problem(problem, file, f"roles.{site.role.name}") for site in sites for problem in site.problems
    ]:
        raise BadInput(*problems)
    return [
        str(Problem(warning, file, f"roles.{site.role.name}")) for site in sites for warning in site.warnings
    ]


def store_cargo(compiled: Compiled, store: Store) -> None:
    writer = BlobWriter(store)
    for reference, content in compiled.cargo.blobs.items():
        writer.put(reference, content)
    writer.flush()
