"""Several evaluations with their ranking: a matrix's arms, or any that can be compared."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from dispatch import BadInput
from workers.evaluation.results import comparison
from workers.evaluation.results.formats import Ranking, Summary
from workers.evaluation.results.ranking import rank_evaluations
from workers.evaluation.results.source import Results


@dataclass(frozen=True)
class Lineup:
    # By their names in the ranking.
    members: Mapping[str, Results]
    ranking: Ranking
    warnings: Sequence[str] = ()

    @classmethod
    def of_matrix(cls, matrix: Results) -> "Lineup":
        return cls({str(arm.summary["arm"]): arm for arm in matrix.arms}, matrix.document["ranking"])

    @classmethod
    def of(cls, evaluations: Sequence[Results]) -> "Lineup":
        """Raises BadInput for evaluations that measure different things."""
        _refuse_repeated(evaluations)
        for one, other in combinations(evaluations, 2):
            comparison.require_same_measure(one, other)
        sheets = [each.sheet for each in evaluations if not each.summary["no_verdict"]]
        task_ids = dict.fromkeys(task for sheet in sheets for task in sheet.tasks)
        ranking = rank_evaluations(
            {each.name: each.summary for each in evaluations},
            {each.name: each.sheet.scores() for each in evaluations},
            comparison.originals_in(sheets, task_ids),
        )
        warnings = comparison.unrecorded_judges(evaluations)
        if any(len(sheet.tasks) < len(task_ids) for sheet in sheets):
            warnings.append(
                "they ran different tasks. Each score is over its own, and the ranking over those shared"
            )
        return cls({each.name: each for each in evaluations}, ranking, warnings)

    @property
    def summaries(self) -> dict[str, Summary]:
        return {name: member.summary for name, member in self.members.items()}


def _refuse_repeated(evaluations: Sequence[Results]) -> None:
    [(name, count)] = Counter(each.name for each in evaluations).most_common(1)
    if count > 1:
        raise BadInput(f"{name} is named more than once")
