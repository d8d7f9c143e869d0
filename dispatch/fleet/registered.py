"""Makes a run's plan from a registered workflow. Commands, boards and nodes all start one this way."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from dispatch.compiler.bundle import Bundle
from dispatch.compiler.compilation import Compiled
from dispatch.compiler.registration import Definition, compile_start
from dispatch.compiler.workflow.stage_files import DISK
from dispatch.fleet.environments import Environment
from dispatch.model.errors import Refused
from dispatch.model.views.registry import WorkflowView
from dispatch.settings import Settings
from dispatch.store.blobs import read_blob
from dispatch.store.registry import workflows
from dispatch.store.store import Store


@dataclass(frozen=True)
class RegisteredWorkflow:
    view: WorkflowView
    definition: Definition
    read_blob: Callable[[str], bytes]

    @classmethod
    def latest(cls, store: Store, name: str) -> "RegisteredWorkflow":
        """Raises NotFound."""
        with store.read() as connection:
            view = workflows.view_of(connection, name)
            definition = workflows.definition_of(connection, view)
        return cls(view, Definition.model_validate(definition), partial(read_blob, store))

    def compile(
        self,
        settings: Settings,
        environment: Environment,
        parameters: Mapping[str, Any],
        *,
        goal: str | None = None,
        may_read_disk: bool = False,
    ) -> Compiled:
        """`environment` is the run's. With `may_read_disk`, a parameter may be a path on this machine."""
        scrubber = environment.scrubber(self.definition.roles.values())
        return compile_start(
            self.view,
            self.definition,
            parameters,
            goal=goal,
            bundle=Bundle(settings, scrubber, environment.shell),
            read_blob=self.read_blob,
            given_files=DISK if may_read_disk else None,
        )

    def require_variables(self, environment: Environment) -> None:
        """For a run on the local fleet, which has no variables but those that it is given."""
        if missing := [name for name in self.definition.variables if not environment.variables.get(name)]:
            raise Refused(
                f'"{self.view.name}" needs variables that this machine does not have for it: {", ".join(missing)}.'
                " They are never in the store. Set them, and register it again on this machine."
            )
