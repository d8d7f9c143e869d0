"""How far an evaluation's judges agree with someone's labels."""

from collections.abc import Iterator, Mapping

from workers.evaluation.agreement.label_files import JudgeLabels, Label, TrialName
from workers.evaluation.results.formats import JudgeAgreement, LabelledAnswer, ResultRow
from workers.evaluation.results.stored import Evaluation
from workers.stats.agreement import agreement

AGREEMENT = "agreement.json"
# Scores that agree in this many digits are the same grade.
_DIGITS = 3


def agreement_with(labels: Mapping[str, JudgeLabels], evaluation: Evaluation) -> dict[str, JudgeAgreement]:
    """By the name of the judge."""
    return {name: _of_judge(name, each, evaluation) for name, each in labels.items()}


def _of_judge(name: str, labels: JudgeLabels, evaluation: Evaluation) -> JudgeAgreement:
    answers: dict[TrialName, LabelledAnswer] = {}
    unlabelled = 0
    for arm in evaluation.arms:
        for row in arm.rows():
            trial = TrialName(arm.arm, str(row["id"]), row["repeat"])
            verdict = _verdict_in(row, name)
            if verdict and trial in labels.by_trial:
                score, feedback = verdict
                answers[trial] = {
                    "arm": arm.arm,
                    "id": row["id"],
                    "repeat": row["repeat"],
                    "label": labels.by_trial[trial],
                    "score": score,
                    "feedback": feedback,
                    "output": row["output"],
                }
            elif verdict:
                unlabelled += 1

    is_pass_or_fail = all(isinstance(label, bool) for label in labels.by_trial.values())
    stated_pass_score, highest = _scale_of(name, labels, evaluation)
    pass_score = highest if stated_pass_score is None else stated_pass_score

    def ratings_of(answer: LabelledAnswer) -> tuple[Label, Label]:
        label, score = answer["label"], answer["score"] or 0.0
        return (
            (label, score >= pass_score)
            if is_pass_or_fail
            else (round(label, _DIGITS), round(score, _DIGITS))
        )

    ratings = {trial: ratings_of(answer) for trial, answer in answers.items()}
    figures = agreement((trial.task, *pair) for trial, pair in ratings.items()) if ratings else None
    unscored = [trial for trial in labels.by_trial if trial not in answers]
    warnings = [*labels.warnings, *_warnings(list(ratings.values()), unscored)]
    if (
        is_pass_or_fail
        and stated_pass_score is None
        and len({each["score"] for each in answers.values()} - {highest}) > 1
    ):
        warnings.append(
            f"its scores are graded, and it takes {highest:g} to pass. Give the judge a pass_score."
        )
    return {
        "column": labels.column,
        "answers": len(answers),
        "pass_score": pass_score if is_pass_or_fail else None,
        "agreement": figures.share if figures else None,
        "agreement_interval": list(figures.share_interval) if figures and figures.share_interval else None,
        "kappa": figures.kappa if figures else None,
        "kappa_interval": list(figures.kappa_interval) if figures and figures.kappa_interval else None,
        "disagreements": [answers[trial] for trial, (label, rating) in ratings.items() if label != rating],
        "unlabelled": unlabelled,
        "unscored": [{"arm": each.arm, "id": each.task, "repeat": each.repeat} for each in unscored],
        "warnings": [f"the judge {name}: {warning}" for warning in warnings],
    }


def _verdict_in(row: ResultRow, judge: str) -> tuple[float, str] | None:
    """None unless the judge scored an answer. The score of a crash is not the judge's."""
    named = row.get("judges", {}).get(judge)
    status = named["status"] if named else row["status"]
    verdict = named or row["judge"]
    if status != "ok" or verdict["score"] is None:
        return None
    return verdict["score"], verdict["feedback"]


def _scale_of(judge: str, labels: JudgeLabels, evaluation: Evaluation) -> tuple[float | None, float]:
    """The judge's pass score, if it has one, and its highest score."""
    design = evaluation.arms[0].design
    is_first = judge not in design.other_judges
    score_range = design.score_range if is_first else design.other_judges[judge]
    return design.pass_score if is_first else labels.pass_score, score_range[1] if score_range else 1.0


def _warnings(ratings: list[tuple[Label, Label]], unscored: list[TrialName]) -> Iterator[str]:
    if unscored:
        examples = ", ".join(dict.fromkeys(trial.task for trial in unscored[:5]))
        yield f"labelled trials that it has no score for are left out: {len(unscored):,}, such as {examples}"
    if not ratings:
        return
    if len({label for label, _ in ratings}) == 1:
        yield "all labels are alike, so kappa says nothing. Label both good and bad answers."
    elif len({rating for _, rating in ratings}) == 1:
        yield "it gives every labelled answer the same verdict, so it agrees only by chance"
