"""What a role's sandbox shows and allows. docs/reference/isolation.md explains each key."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, Field

_DEFAULT_PORTS = {"http": 80, "https": 443}


def host_and_port(address: str) -> tuple[str, int]:
    """Of a URL, of "host:port", or of a bare host, which means port 443. Raises ValueError."""
    parts = urlsplit(address if "://" in address else f"https://{address}")
    port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
    host = parts.hostname or ""
    if not host or not port or " " in host or "*" in host.removeprefix("*.") or parts.username:
        raise ValueError('should be a host, such as "example.org", "*.example.org" or "localhost:8000"')
    return host, port


def _checked_address(address: str) -> str:
    host_and_port(address)
    return address


class Sandbox(BaseModel):
    network: Literal["none", "host"] = "none"
    allow: list[Annotated[str, AfterValidator(_checked_address)]] = Field(
        [], description="With no network: the hosts that can still be reached, as HOST or HOST:PORT."
    )
    read: list[str] = Field([], description="Files and folders of the node to show, read-only.")
    write: list[str] = Field([], description="The same, writable. All cards share them.")
    hide: list[str] = Field([], description="Paths within those to keep hidden.")
    memory_mb: int | None = Field(None, ge=64, le=100_000_000)
    inherit_env: bool = Field(
        False, description="Whether it gets the variables that it would without a sandbox."
    )
    models: list[Any] = Field([], description="Models that its code may call through Dispatch's client.")
    required: bool = Field(True, description="If false, a node that has no sandbox runs the role without.")


@dataclass
class SandboxNeeds:
    """What a worker adds to its role's sandbox on one node. Paths that are missing are left out."""

    # Names on PATH, or paths. Each is shown together with its installation and its interpreter.
    programs: list[str] = field(default_factory=list)
    read: list[Path] = field(default_factory=list)
    write: list[Path] = field(default_factory=list)
    hide: list[Path] = field(default_factory=list)
    # URLs or hosts, as in `allow`.
    allow: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
