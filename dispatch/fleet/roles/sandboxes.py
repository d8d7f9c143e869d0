"""A role's sandbox on this machine: what it shows, and the folders of the cards that are in one."""

import re
import shutil
import site
import sys
import tempfile
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from dispatch import plugins
from dispatch.jail import Jail
from dispatch.model.contract.context import RunnerFunction
from dispatch.model.contract.sandbox import Sandbox, SandboxNeeds, host_and_port
from dispatch.model.contract.worker import NodeCheck
from dispatch.model.errors import BadInput, CodeFailed
from dispatch.model.security.environment import SANDBOX_VARIABLE, base_environment
from dispatch.runner.pool import RunnerPool, RunnerSpec
from dispatch.runner.sandbox import visible
from dispatch.runner.sandbox.gateway import Address, listening_addresses, proxy_variables
from dispatch.runner.sandbox.spec import HOME, ROOT_LINK, TEMPORARY, SandboxSpec
from dispatch.runner.scratch import empty_folder, remove_folder

_INTERPRETER_PATHS = RunnerFunction[None, list[str]]("dispatch.runner.sandbox.visible:interpreter_paths")
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
# The sandbox has its own of these.
_OWN_PATHS = (*TEMPORARY, Path("/"), Path("/dev"), Path("/proc"), HOME.parent)
# Nothing in a sandbox may listen on a lower one.
_LOWEST_FREE_PORT = 1024
# How code fails when a file, a package, a variable or a server is out of its reach. A command gives no reason.
_OUT_OF_REACH = re.compile(
    r"No such file or directory|FileNotFoundError|Read-only file system|No module named"
    r"|KeyError: '[A-Z][A-Z0-9_]+'|api_key client option"
    r"|Connect(ion)?Error|Connection refused|Network is unreachable|name resolution|Not in sandbox\.allow"
    r"|exited with code \d+\. Its output"
)


class NoSandbox(BadInput):
    """This machine cannot give any."""


class RoleSandboxes:
    """A sandbox's mounts are fixed when it starts. So it stays warm with one folder, which serves card after card."""

    def __init__(
        self,
        sandbox: Sandbox,
        needs: SandboxNeeds,
        private_paths: Iterable[Path],
        named_variables: Iterable[str],
        plain_spec: RunnerSpec,
        pool: RunnerPool,
    ) -> None:
        """Starts the first sandbox. Raises BadInput, which is a NoSandbox if the machine is the cause."""
        self.settings = sandbox
        self._pool = pool
        bubblewrap = find_bubblewrap(pool.environment)
        _check_paths(sandbox)
        allowed = [] if sandbox.network == "host" else [*sandbox.allow, *needs.allow]
        addresses = tuple(dict.fromkeys(map(host_and_port, allowed)))
        _check_ports(addresses)
        self.variables = _variables(sandbox, pool.runners_environment, named_variables)
        self.variables |= needs.variables | proxy_variables(addresses)
        interpreter = _interpreter_paths(plain_spec, pool)
        jail = _jail(sandbox, needs, private_paths, interpreter, self.variables)
        self._sandbox_spec = SandboxSpec(
            bubblewrap, jail, tuple(self.variables.items()), addresses, sandbox.memory_mb
        )
        self._plain_spec = replace(plain_spec, python=interpreter[0])
        self._lock = threading.Lock()
        self._specs: dict[Path, RunnerSpec] = {}
        self._free: list[Path] = []
        folder = self.take_folder()
        # For checks, which come before any card.
        self.check_spec = self._specs[folder]
        self.give_back(folder)
        self._try_one()

    def take_folder(self) -> Path:
        """An empty folder, for one card."""
        with self._lock:
            if self._free:
                return self._free.pop()
            folder = Path(tempfile.mkdtemp(prefix="sandbox-", dir=self._pool.scratch))
            jail = self._sandbox_spec.jail
            sandbox_spec = replace(self._sandbox_spec, jail=replace(jail, write=(*jail.write, folder)))
            self._specs[folder] = replace(self._plain_spec, sandbox=sandbox_spec)
            return folder

    def runner_spec(self, folder: Path) -> RunnerSpec:
        """Of the runners that see this folder."""
        return self._specs[folder]

    def give_back(self, folder: Path) -> None:
        is_empty = empty_folder(folder)
        with self._lock:
            if is_empty:
                self._free.append(folder)
            elif spec := self._specs.pop(folder, None):
                self._pool.forget(spec)

    def end_idle(self) -> None:
        with self._lock:
            for spec in self._specs.values():
                self._pool.forget(spec)

    def remove(self) -> None:
        self.end_idle()
        for folder in self._specs:
            remove_folder(folder)

    def _try_one(self) -> None:
        """Containers often forbid what bubblewrap needs, so it counts only once a sandbox has started."""
        try:
            _INTERPRETER_PATHS(_check(self._pool, self.check_spec), None)
        except CodeFailed as error:
            self.remove()
            said = str(error)
            if "bwrap: " not in said:
                raise BadInput(f"its sandbox does not start: {said}") from None
            raise NoSandbox(
                f"bubblewrap cannot start here ({said.partition('bwrap: ')[2]}). Allow user namespaces"
                " and, in a container, a new /proc"
            ) from None


def with_sandbox_advice(message: str) -> str:
    """For the failure of sandboxed code. Its user may see the very file that is said to be missing."""
    if not _OUT_OF_REACH.search(message):
        return message
    return (
        f"{message} (its sandbox has only the files, variables and hosts that `read`, `env` and `allow` name)"
    )


def find_bubblewrap(environment: Mapping[str, str]) -> str:
    if sys.platform != "linux":
        raise NoSandbox("bubblewrap works only on Linux. Run the role on a Linux node")
    if program := shutil.which("bwrap", path=environment.get("PATH")):
        return program
    raise NoSandbox("bubblewrap is not installed. Install it, as with: apt install bubblewrap")


def _check(pool: RunnerPool, spec: RunnerSpec) -> NodeCheck:
    return NodeCheck(pool.port_without_card(spec), problem=lambda _: None, warn=lambda _: None)


def _check_paths(sandbox: Sandbox) -> None:
    for key, paths in (("read", sandbox.read), ("write", sandbox.write)):
        for path in map(Path, paths):
            if not path.exists():
                raise BadInput(f"sandbox.{key}: there is nothing at {path}")
            if path.resolve() in _OWN_PATHS:
                raise BadInput(f"sandbox.{key}: a sandbox has its own {path}. Name a folder below it.")


def _check_ports(allowed: Iterable[Address]) -> None:
    for _, port in listening_addresses(allowed):
        if port < _LOWEST_FREE_PORT:
            raise BadInput(
                f"a sandbox without a network cannot reach port {port} of this machine, or any below"
                f" {_LOWEST_FREE_PORT}. Use a higher one, or sandbox: {{network: host}}."
            )


def _interpreter_paths(plain_spec: RunnerSpec, pool: RunnerPool) -> list[str]:
    if plain_spec.python is None:
        return visible.interpreter_paths()
    spec = RunnerSpec(pool.scratch, python=plain_spec.python)
    try:
        return _INTERPRETER_PATHS(_check(pool, spec), None)
    finally:
        pool.forget(spec)


def _variables(sandbox: Sandbox, environment: Mapping[str, str], named: Iterable[str]) -> dict[str, str]:
    variables = dict(environment) if sandbox.inherit_env else base_environment(environment)
    for name in list(variables):
        # These name folders and servers that are not there. A proxy's address may also hold a password.
        if name.startswith("XDG_") or (sandbox.network == "none" and name.lower().endswith("_proxy")):
            del variables[name]
    # Python looks for the packages of `pip install --user` below the home folder.
    if site.ENABLE_USER_SITE and Path(site.getusersitepackages()).is_dir():
        variables["PYTHONUSERBASE"] = site.getuserbase()
    variables |= {"HOME": str(HOME), "TMPDIR": "/tmp"}
    variables |= {name: environment[name] for name in named if name in environment}
    return variables | {SANDBOX_VARIABLE: sandbox.network}


def _jail(
    sandbox: Sandbox,
    needs: SandboxNeeds,
    private: Iterable[Path],
    interpreter: list[str],
    variables: Mapping[str, str],
) -> Jail:
    read = [*visible.SYSTEM, *map(Path, interpreter), *sorted(plugins.packages()), *needs.read]
    read += [Path(variables[name]).absolute() for name in _CERTIFICATE_VARIABLES if variables.get(name)]
    for program in needs.programs:
        read += visible.program_paths(program, variables.get("PATH"))
    read += map(Path, sandbox.read)
    write = [*needs.write, *map(Path, sandbox.write)]
    named = {path.resolve() for path in (*read, *write)}
    hide = [*needs.hide, *map(Path, sandbox.hide), *(path for path in private if path.resolve() not in named)]
    return Jail(
        read=tuple(read),
        write=tuple(write),
        hide=tuple(hide),
        temporary=TEMPORARY,
        links=((ROOT_LINK, "/"),),
        has_proc=True,
        has_network=sandbox.network == "host",
    )
