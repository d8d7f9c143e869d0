"""A judge's agreement with someone's labels, for the terminal and for the reports."""

from collections.abc import Iterator

from dispatch.views import Block, Facts, Note, Table
from workers.evaluation.reports.blocks import Layout
from workers.evaluation.reports.plain_text import facts_text, table_text
from workers.evaluation.results.formats import JudgeAgreement, LabelledAnswer


def agreement_text(name: str, found: JudgeAgreement) -> str:
    if found["agreement"] is None:
        return _heading(name, found)
    text = f"{_heading(name, found)}:\n{facts_text(_facts(found))}"
    if found["disagreements"]:
        text += f"\n\n{table_text(_disagreements_table(found['disagreements']))}"
    return text


def agreement_blocks(name: str, found: JudgeAgreement, layout: Layout) -> Iterator[Block]:
    if found["agreement"] is None:
        yield Note(_heading(name, found), "bad")
    else:
        yield Facts(_heading(name, found), _facts(found))
    yield from (Note(warning, "warning") for warning in found["warnings"])
    # A layout without models' text leaves the judge's reasons out too.
    if found["disagreements"] and layout.characters != 0:
        yield _disagreements_table(found["disagreements"])


def _heading(name: str, found: JudgeAgreement) -> str:
    heading = f'The judge {name} against the column "{found["column"]}"'
    if found["agreement"] is None:
        return f"{heading}: no labelled answer has a score."
    heading += f", on {found['answers']:,} answers"
    if found["unlabelled"]:
        heading += f" ({found['unlabelled']:,} more have no label)"
    if found["pass_score"] is not None:
        heading += f", where a score of {found['pass_score']:g} passes"
    return heading


def _facts(found: JudgeAgreement) -> dict[str, str]:
    kappa = "not defined" if found["kappa"] is None else f"{found['kappa']:.3f}"
    return {
        "Agreement": f"{found['agreement']:.1%}{_interval_text(found['agreement_interval'], '.1%')}",
        "Cohen's kappa": f"{kappa}{_interval_text(found['kappa_interval'], '.3f')}",
        "Disagreements": f"{len(found['disagreements']):,}",
    }


def _interval_text(interval: list[float] | None, form: str) -> str:
    return f" (95% interval {interval[0]:{form}} to {interval[1]:{form}})" if interval else ""


def _disagreements_table(answers: list[LabelledAnswer]) -> Table:
    rows = []
    for answer in answers:
        label = answer["label"]
        shown = f"{label:g}"
        if isinstance(label, bool):
            shown = "pass" if label else "fail"
        task = f"{answer['arm']}/{answer['id']}" if answer["arm"] else str(answer["id"])
        rows.append([task, str(answer["repeat"]), shown, f"{answer['score']:g}", answer["feedback"]])
    return Table("Disagreements", ["Task", "Repeat", "Label", "Score", "The judge's reason"], rows)
