"""An evaluation's results, wherever they are: in the store (`stored.py`) or in a folder (`folder.py`)."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Self, cast

from dispatch import BadInput
from workers.evaluation.results.formats import ResultRow, Summary
from workers.evaluation.results.sheet import ScoreSheet


class Results(ABC):
    """One evaluation, a matrix, or an arm of one. Of a matrix, ask the `arms` for all but the `document`."""

    @property
    @abstractmethod
    def name(self) -> str:
        """What a command takes to mean these results."""

    @property
    @abstractmethod
    def document(self) -> Any:
        """summary.json: a `Summary` or, for a matrix, a `MatrixSummary`."""

    @property
    @abstractmethod
    def arms(self) -> Sequence[Self]:
        """A matrix's arms. Any other evaluation is its own only arm."""

    @property
    @abstractmethod
    def sheet(self) -> ScoreSheet: ...

    @abstractmethod
    def rows(self) -> Iterator[ResultRow]:
        """The lines of results.jsonl. There are none in a folder that came through git."""

    @property
    def is_matrix(self) -> bool:
        return self.arms[0] is not self

    @property
    def summary(self) -> Summary:
        self.require_single()
        return cast(Summary, self.document)

    def require_single(self) -> None:
        if self.is_matrix:
            raise BadInput(f"{self.name} is a matrix. Name one of its arms, such as {self.arms[0].name}")
