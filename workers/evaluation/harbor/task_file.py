"""A task's task.toml, as Harbor 0.26 reads it. docs/reference/containers.md lists the keys."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from workers.evaluation.config.sections import TextWithoutNul

# Harbor fills in only a value that is nothing but this.
_REFERENCE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_SIZE = re.compile(r"(\d+(?:\.\d*)?)\s*([KMG])")
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024}


Seconds = Annotated[float, Field(gt=0, le=10**8)]
Variables = dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], TextWithoutNul]
NetworkMode = Literal["public", "no-network", "allowlist"]
# A key for what Dispatch cannot do. An empty value asks for nothing.
_UNSUPPORTED = object()
Unsupported = Annotated[Any, _UNSUPPORTED]


class _Table(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, allow_inf_nan=False)


class AgentTable(_Table):
    timeout_sec: Seconds | None = None
    user: TextWithoutNul | None = None
    network_mode: NetworkMode | None = None
    allowed_hosts: Unsupported = None


class VerifierTable(_Table):
    timeout_sec: Seconds = 600
    user: TextWithoutNul | None = None
    env: Variables = {}
    network_mode: NetworkMode | None = None
    environment_mode: Literal["shared", "separate"] = "shared"
    environment: Any = None
    allowed_hosts: Unsupported = None
    collect: Unsupported = None


class SolutionTable(_Table):
    env: Variables = {}


class Healthcheck(_Table):
    command: TextWithoutNul
    interval_sec: float = Field(5, ge=0)
    timeout_sec: Seconds = 30
    start_period_sec: float = Field(0, ge=0)
    start_interval_sec: float = Field(5, ge=0)
    retries: int = 3


class EnvironmentTable(_Table):
    # No option of the engine may pass for an image.
    docker_image: str | None = Field(None, pattern=r"^(\w[\w./:@+-]*)?$")
    build_timeout_sec: Seconds = 600
    os: Annotated[str, AfterValidator(str.lower)] = "linux"
    cpus: float | None = Field(None, gt=0)
    memory_mb: int | None = Field(None, gt=0)
    storage_mb: int | None = None
    workdir: TextWithoutNul | None = None
    env: Variables = {}
    network_mode: NetworkMode = "public"
    healthcheck: Healthcheck | None = None
    allowed_hosts: Unsupported = None
    gpus: Unsupported = None
    tpu: Unsupported = None
    mcp_servers: Unsupported = None
    skills_dir: Unsupported = None
    # It means something only beside `gpus`.
    gpu_types: Any = None
    # Older files have these.
    memory: str | None = None
    storage: str | None = None
    allow_internet: bool = True

    @model_validator(mode="after")
    def _from_older_keys(self) -> Self:
        if self.memory:
            size = _megabytes("memory", self.memory)
            if self.memory_mb not in (None, size):
                raise ValueError("memory and memory_mb differ. Keep one.")
            self.memory_mb = size
        if self.storage:
            self.storage_mb = _megabytes("storage", self.storage)
        if not self.allow_internet and "network_mode" not in self.model_fields_set:
            self.network_mode = "no-network"
        return self


def _megabytes(key: str, written: str) -> int:
    size = _SIZE.fullmatch(written.strip().upper())
    if not size:
        raise ValueError(f'{key} should be a size such as "2G" or "512M"')
    return int(float(size[1]) * _MEGABYTES[size[2]])


class Artifact(_Table):
    source: TextWithoutNul
    destination: TextWithoutNul | None = None
    exclude: list[str] = []
    service: str = "main"

    @property
    def kept_as(self) -> str:
        return (self.destination or self.source).strip("/")


class TaskFile(_Table):
    metadata: dict[str, Any] = {}
    agent: AgentTable = AgentTable()
    verifier: VerifierTable = VerifierTable()
    solution: SolutionTable = SolutionTable()
    environment: EnvironmentTable = EnvironmentTable()
    artifacts: list[
        Annotated[
            Artifact, BeforeValidator(lambda value: {"source": value} if isinstance(value, str) else value)
        ]
    ] = []
    steps: Unsupported = None
    # These describe the task, or mean something only beside `steps`.
    schema_version: Any = None
    version: Any = None
    task: Any = None
    source: Any = None
    multi_step_reward_strategy: Any = None

    def unsupported(self) -> Iterator[str]:
        """Each thing that it asks for and Dispatch cannot do, by its key."""
        for prefix, table in self._tables():
            for key, field in type(table).model_fields.items():
                if _UNSUPPORTED in field.metadata and getattr(table, key):
                    yield prefix + key
        environment = self.environment
        if environment.os != "linux":
            yield f'environment.os = "{environment.os}"'
        if environment.network_mode == "allowlist":
            yield 'environment.network_mode = "allowlist"'
        for section, mode in (("agent", self.agent.network_mode), ("verifier", self.verifier.network_mode)):
            if mode not in (None, environment.network_mode):
                yield f"{section}.network_mode other than the environment's"
        if self.verifier.environment_mode == "separate":
            yield 'verifier.environment_mode = "separate"'
        if self.verifier.environment is not None:
            yield "verifier.environment"
        for artifact in self.artifacts:
            if artifact.service != "main":
                yield "artifacts.service"
            if ".." in artifact.kept_as.split("/") or not artifact.kept_as:
                yield f'the artifact "{artifact.source}", kept as "{artifact.kept_as}"'

    def unknown_keys(self) -> list[str]:
        return [prefix + key for prefix, table in self._tables() for key in table.model_extra or ()]

    def _tables(self) -> Iterator[tuple[str, _Table]]:
        yield "", self
        for name in ("agent", "verifier", "solution", "environment"):
            yield f"{name}.", getattr(self, name)


def variables_not_given(variables: Mapping[str, str], given: Collection[str]) -> list[tuple[str, str | None]]:
    """The node's variables that these refer to and that are not given, each with its default."""
    references = filter(None, map(_REFERENCE.fullmatch, variables.values()))
    return [(each[1], each[2]) for each in references if each[1] not in given]


def filled_in(variables: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """`given` holds those of the node's variables that tasks may have."""

    def value_of(written: str) -> str:
        reference = _REFERENCE.fullmatch(written)
        return given.get(reference[1], reference[2] or "") if reference else written

    return {name: value_of(written) for name, written in variables.items()}
