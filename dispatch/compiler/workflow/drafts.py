"""A stage whose references have been resolved, and that is not yet the spec of a card."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from dispatch.compiler.documents import LoadedDocument, StageDocument
from dispatch.compiler.workflow.stage_files import DISK, StageFiles
from dispatch.model.contract.card import Card
from dispatch.model.workflow.groups import ITSELF
from dispatch.model.workflow.spec import OWN_CARD, Expression, Takes
from dispatch.model.workflow.takes import placeholder
from dispatch.snapshots.git.pinning import GitSource
from dispatch.validation import Place


@dataclass(frozen=True)
class Value:
    value: Any
    # Where to look if it turns out to be a path. None for a value that the workflow itself holds.
    files: StageFiles | None = field(default=None, compare=False)


@dataclass(eq=False)
class File:
    """A parameter of the type `file`. It is rows in `for_each`, itself in `folders`, and its text anywhere else."""

    path: Path
    files: StageFiles
    # Then it may be large or no text, so it is left out of the cards' `parameters`.
    is_rows_or_folder: bool = False

    @cached_property
    def text(self) -> str:
        """Raises BadInput."""
        return self.files.text(self.path)


@dataclass(frozen=True)
class Pending:
    """A parameter of a workflow that is being registered. Each start gives its value."""

    name: str
    is_file: bool


@dataclass(frozen=True)
class Taken:
    """A part of a stage's result or, if it starts with "item", of the item that a fan-out is at."""

    source: "StageDraft"
    part: str
    # What it must fit, if it is the value of a parameter.
    schema: dict[str, Any] | None = None


# What a reference or a parameter stands for.
Binding = Value | File | Taken | Pending


@dataclass(eq=False)
class Scope:
    """The stages of a workflow or of a group."""

    file: LoadedDocument
    # The group's own stage.
    owner: "StageDraft | None" = None
    # By id.
    stages: dict[str, "StageDraft"] = field(default_factory=dict)
    # Those of the file. None stands for one that has a problem.
    parameters: dict[str, Binding | None] = field(default_factory=dict)
    files: StageFiles = DISK

    @cached_property
    def visible(self) -> dict[str, "StageDraft"]:
        """Once all stages are read: by id, those that a reference here can name. None is of another file."""
        is_inline = self.owner is not None and self.owner.scope.file is self.file
        return self.owner.scope.visible | self.stages if self.owner and is_inline else self.stages

    def known_parameters(self) -> dict[str, Any]:
        """Raises BadInput for a file that is no text."""
        known = {}
        for name, binding in self.parameters.items():
            if isinstance(binding, Value):
                known[name] = binding.value
            elif isinstance(binding, File) and not binding.is_rows_or_folder:
                known[name] = binding.text
        return known

    def taken_parameters(self) -> dict[str, Taken]:
        return {name: each for name, each in self.parameters.items() if isinstance(each, Taken)}


@dataclass(eq=False)
class StageDraft:
    document: StageDocument
    place: Place
    scope: Scope
    # The names of the stages beside it that it waits for, and of those among them whose results it or its stages use.
    depends_on: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    # The inputs that are literal values.
    inputs: dict[str, Any] = field(default_factory=dict)
    # Those of them that a token's holder has written.
    remote_inputs: set[str] = field(default_factory=set)
    # What is taken from other stages' results, by name, as [stage, part]: as inputs, as folders, and into `stage`.
    takes: Takes = field(default_factory=dict)
    takes_folders: Takes = field(default_factory=dict)
    takes_stage: Takes = field(default_factory=dict)
    folders: dict[str, tuple[Path | GitSource, StageFiles]] = field(default_factory=dict)
    # The settings of a gate, a report, a fan-out or a revise loop, which the card gets as `Card.stage`.
    stage: dict[str, Any] = field(default_factory=dict)
    # The stages whose `revise` would try this one again, itself included.
    loops: list[str] = field(default_factory=list)
    # The rows of a `for_each` file, as JSON lines.
    rows: bytes | None = None
    # Every key that any of its items has, if the items are known.
    item_keys: set[str] | None = None
    when: Expression | None = None
    # A group's stages, and its output.
    inner: Scope | None = None
    result: Expression | None = None
    # It comes after a failure that the run may go on without.
    may_be_redone: bool = False

    @property
    def name(self) -> str:
        """The ids that lead to it, such as `rows/classify`."""
        owner = self.scope.owner
        return f"{owner.name}/{self.document.id}" if owner else str(self.document.id)

    @property
    def fans_out(self) -> bool:
        return self.document.for_each is not None

    @property
    def item_count(self) -> int:
        """A list that an earlier stage makes is counted only as its cards are spawned."""
        return self.rows.count(b"\n") if self.rows else len(self.stage.get("items", ()))

    @property
    def may_have_errors(self) -> bool:
        return any(each.document.on_failure == "continue" for each in self.with_inner())

    def with_inner(self) -> Iterator["StageDraft"]:
        """This stage, and all within it."""
        yield self
        for inner in self.inner.stages.values() if self.inner else ():
            yield from inner.with_inner()

    def with_outer(self) -> Iterator["StageDraft"]:
        """This stage, and the groups that it is in, from the innermost."""
        yield self
        if self.scope.owner:
            yield from self.scope.owner.with_outer()

    def fan_out(self, *, own: bool = True) -> "StageDraft | None":
        """The stage whose item this one's card has. Unless `own`, its own `for_each` does not count."""
        return next((each for each in self.with_outer() if each.fans_out and (own or each is not self)), None)

    def wait_for(self, source: "StageDraft", *, uses_result: bool) -> None:
        """A stage outside a group is waited for by the whole group."""
        for waiting in self.with_outer():
            if waiting.scope is source.scope:
                (waiting.sources if uses_result else waiting.depends_on).append(source.name)

    def take(self, taken: Taken, *, own: bool = True) -> list[str]:
        """`taken` as a spec holds it. The stage then waits for it."""
        if taken.part.partition(".")[0] != "item":
            self.wait_for(taken.source, uses_result=True)
            return [taken.source.name, taken.part]
        is_own_item = taken.source is self.fan_out(own=own)
        return [OWN_CARD if is_own_item else f"{taken.source.name}/{ITSELF}", taken.part]

    def as_card(self, goal: str) -> Card:
        """The card as a worker's `preflight` sees it, with placeholders for what is not known yet."""
        inputs = self.inputs | {name: placeholder(*take) for name, take in self.takes.items()}
        fan_out = self.fan_out()
        unknown = [name for name, each in self.scope.parameters.items() if not isinstance(each, Value | File)]
        stage = {"revise": self.stage["revise"]} if "revise" in self.stage else {}
        if fan_out and fan_out.item_keys:
            stage["item_fields"] = sorted(fan_out.item_keys)
        return Card(
            run_id="RUN_ID",
            path=self.name,
            role=self.document.role,
            instruction=self.instruction(goal),
            params=self.document.params,
            inputs=inputs,
            folders=dict.fromkeys([*self.folders, *self.takes_folders], ""),
            item=placeholder(fan_out.name, "item") if fan_out else None,
            parameters=self.scope.known_parameters()
            | {name: placeholder("parameters", name) for name in unknown},
            stage=stage,
        )

    def instruction(self, goal: str) -> str:
        written = self.document.params.get("instruction")
        if self.document.type != "task" or self.inner:
            return self.document.prompt or ""
        return str(written) if isinstance(written, str) and written.strip() else goal
