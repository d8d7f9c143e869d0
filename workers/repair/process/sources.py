"""Where the process gets what it needs, and what it says when that is not there.

The process keeps no state. It is run again from its start whenever something arrives, so each thing
that it asks for has a slot: a name that is the same every time.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from workers.repair.documents import Document
from workers.repair.models.endpoints import Endpoint
from workers.repair.names import Stage
from workers.repair.rules.governance import Ruling

# Given a stage, its request, the endpoints and the slot, returns a model run.
Ask = Callable[[Stage, Document, Sequence[Endpoint], str], Document]


@dataclass
class ArtefactSources:
    """An artefact comes from its queue, else from its stage's models, else from what was handed in."""

    ask: Ask
    queues: Mapping[str, deque[Document]] = field(default_factory=dict)
    models: Mapping[Stage, Sequence[Endpoint]] = field(default_factory=dict)
    # By slot.
    handed_in: Mapping[str, Document] = field(default_factory=dict)
    # What people have said on the board, by subject. None for the commands, which have no board.
    rulings: Mapping[str, Ruling] | None = None

    @property
    def is_on_board(self) -> bool:
        return self.rulings is not None

    def queued(self, kind: str) -> Document | None:
        queue = self.queues.get(kind)
        return queue.popleft() if queue else None


@dataclass(frozen=True)
class Wait:
    """A named state, and what would end it: artefacts for the `slots`, or a ruling on the `subject`."""

    state: str
    message: str
    details: Document
    # By kind of artefact.
    slots: Mapping[str, str] = field(default_factory=dict)
    subject: str | None = None
    # The documents that an artefact has to fit.
    context: Document = field(default_factory=dict)
