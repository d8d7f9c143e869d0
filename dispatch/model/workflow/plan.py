"""A compiled run, as the store takes it."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any

from pydantic import BaseModel, GetPydanticSchema

from dispatch.model.contract.role import Role
from dispatch.model.states import Mode
from dispatch.model.values import FileContent, RemoteValue
from dispatch.model.workflow.groups import inner_stages
from dispatch.model.workflow.spec import SPEC_VERSION, WRAPPER_WORKERS, Spec


class Stage(BaseModel):
    id: str
    # A key of `Plan.roles`.
    role: str
    depends_on: list[str]
    priority: int
    # pydantic treats it as a plain dict, which it neither checks nor reorders.
    spec: Annotated[Spec, GetPydanticSchema(lambda _, handler: handler(dict[str, Any]))]
    # For a group's card that is stored together with its stages.
    children: list["Stage"] = []


class Registered(BaseModel):
    """The registered workflow that a run was started from."""

    name: str
    version: int
    # For its key, digests of what the start asked for: as it was given, and with the defaults filled in.
    request: str
    filled_request: str | None = None

    def is_same_request(self, other: "Registered") -> bool:
        """Either digest will do, since a default may have been spelt out, or changed by a later version."""
        return self.request == other.request or self.filled_request == other.filled_request


class Origin(BaseModel):
    """Where a run came from, for `retry --refresh`. The files are None when dicts were submitted."""

    workflow_file: str | None
    map_files: list[str] | None
    mode: Mode | None
    # Digests of the workflow and of each role as written, for `--key`. Older runs have none.
    workflow_digest: str | None = None
    role_digests: dict[str, str] = {}
    spec_version: int = SPEC_VERSION
    # The value of each parameter, where a file is its path, and the names of those that were given at submit.
    parameters: dict[str, Any] = {}
    given_parameters: list[str] = []
    # Of those, the ones that a token's holder gave, and the blobs of the files that were given as content.
    remote_parameters: list[str] = []
    sent_files: dict[str, str] = {}
    registered: Registered | None = None
    # For a rerun: its RerunReport.
    rerun: dict[str, Any] | None = None

    @property
    def given_values(self) -> dict[str, Any]:
        return {name: self.parameters[name] for name in self.given_parameters}

    def submitted_parameters(self, read_blob: Callable[[str], bytes]) -> dict[str, Any]:
        """As they were given, to compile the run again."""
        given = as_given(self.given_values, self.sent_files, read_blob)
        return given | {name: RemoteValue(given[name]) for name in self.remote_parameters}


def as_given(
    values: dict[str, Any], sent_files: dict[str, str], read_blob: Callable[[str], bytes]
) -> dict[str, Any]:
    """Stored parameters, with the content of the files among them."""
    return values | {name: FileContent(values[name], read_blob(blob)) for name, blob in sent_files.items()}


class Plan(BaseModel):
    workflow_id: str
    goal: str
    roles: dict[str, Role]
    stages: list[Stage]
    origin: Origin
    submitted_by: str | None = None

    def all_stages(self) -> Iterator[Stage]:
        """Each group is followed by its own stages, whose ids are then their names, such as `rows/classify`."""

        def with_inner(stage: Stage) -> Iterator[Stage]:
            yield stage
            for inner in inner_stages(stage.spec):
                yield from with_inner(Stage(**inner).model_copy(update={"id": inner["spec"]["name"]}))

        for stage in self.stages:
            yield from with_inner(stage)


def works_after_synthesized(role: Role) -> bool:
    """A person sees the mark and judges it, a report shows it, and a wrapper leaves it to its children."""
    return role.allow_synthesized or role.worker in ("gate", "manual", "report", *WRAPPER_WORKERS)


def synthesized_refusal(role: Role, origin: str) -> str:
    return (
        f'would run live after "{origin}", whose result is made up by a mock with no fixture.'
        f' Give that mock a fixture, mock the role "{role.name}" too, or set allow_synthesized: true on it.'
    )
