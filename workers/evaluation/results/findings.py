"""What a command found: an evaluation, how it compares with its baseline, and whether it passed the gate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dispatch import BadInput, Refused
from workers.evaluation.results.comparison import baseline_of, compare
from workers.evaluation.results.formats import Comparison, JudgeAgreement
from workers.evaluation.results.gate import Gate, GateResult
from workers.evaluation.results.scoring import NoVerdict
from workers.evaluation.results.source import Results
from workers.evaluation.results.stored import Evaluation


@dataclass(frozen=True)
class ArmFindings:
    evaluation: Evaluation
    # Of a baseline that is a matrix, the arm with the same settings.
    baseline: Results | None = None
    comparison: Comparison | None = None
    # Why there is none, although there is a baseline.
    no_comparison: str | None = None

    @classmethod
    def of(cls, arm: Evaluation, baseline: Results | None) -> "ArmFindings":
        if baseline is None:
            return cls(arm)
        try:
            baseline = baseline_of(arm, baseline)
            return cls(arm, baseline, compare(baseline, arm))
        except (BadInput, NoVerdict, Refused) as reason:
            return cls(arm, baseline, no_comparison=str(reason))

    def as_json(self) -> dict[str, Any]:
        summary = dict(self.evaluation.summary)
        return summary | {"comparison": self.comparison} if self.baseline else summary


@dataclass(frozen=True)
class Findings:
    evaluation: Evaluation
    # Empty if the evaluation has no results.
    arms: Sequence[ArmFindings]
    gate: GateResult | None
    # With someone's labels, by the name of the judge.
    agreement: Mapping[str, JudgeAgreement] = field(default_factory=dict)

    @classmethod
    def of(cls, evaluation: Evaluation, baseline: Results | None, gate: Gate | None) -> "Findings":
        arms = [ArmFindings.of(arm, baseline) for arm in evaluation.arms if evaluation.has_results]
        return cls(evaluation, arms, gate.check(evaluation, baseline) if gate else None)

    def as_json(self) -> dict[str, Any]:
        arms = [arm.as_json() for arm in self.arms]
        found = self.evaluation.document | {"arms": arms} if self.evaluation.is_matrix else arms[0]
        optional = {"gate": self.gate, "agreement": self.agreement}
        return found | {key: value for key, value in optional.items() if value}
