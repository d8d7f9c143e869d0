"""JUnit XML: a suite for the gate's checks, and one for each arm, with a case for each task."""

import re
from collections import defaultdict
from statistics import fmean
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from workers.evaluation.reports.plain_text import clipped, reason_of
from workers.evaluation.results.findings import ArmFindings, Findings
from workers.evaluation.results.formats import ResultRow
from workers.evaluation.results.scoring import SCORED
from workers.pipelines.outputs import as_text

# XML 1.0 cannot hold these, even as character references.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_TEXT_CHARS = 2000
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit_xml(findings: Findings) -> str:
    root = Element("testsuites", name=findings.evaluation.name)
    if findings.gate:
        suite = SubElement(root, "testsuite", name="gate")
        for check in findings.gate["checks"]:
            case = _case(suite, f"{check['arm']} {check['name']}" if check["arm"] else check["name"])
            if check["passed"]:
                SubElement(case, "system-out").text = check["message"]
            else:
                _mark(case, "failure", check["message"])
    elif not findings.arms:
        suite = SubElement(root, "testsuite", name=findings.evaluation.stage)
        _mark(_case(suite, "ran"), "error", findings.evaluation.no_results)
    for arm in findings.arms:
        _add_arm(root, arm, has_passed=bool(findings.gate and findings.gate["passed"]))
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        for name, tag in _COUNTS.items():
            element.set(name, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return _NOT_XML.sub("\ufffd", tostring(root, encoding="unicode")) + "\n"


def _add_arm(root: Element, arm: ArmFindings, has_passed: bool) -> None:
    """A shortfall that was allowed for is `skipped`, as an expected failure is in pytest."""
    evaluation = arm.evaluation
    suite = SubElement(root, "testsuite", name=evaluation.stage, time=str(evaluation.summary["wall_s"]))
    rows_by_task: dict[str, list[ResultRow]] = defaultdict(list)
    for row in evaluation.rows():
        row["output"] = clipped(as_text(row["output"]), _TEXT_CHARS)
        rows_by_task[str(row["id"])].append(row)
    flipped = arm.comparison["flipped"] if arm.comparison else []
    lost = {pair["id"]: pair["a"] for pair in flipped if pair["b"] < pair["a"]}
    for task in evaluation.sheet.tasks:
        rows = rows_by_task[task]
        case = _case(suite, task, sum(row["wall_s"] or 0 for row in rows))
        if shortfall := _shortfall(arm, rows, lost.get(task)):
            tag, message = shortfall
            _mark(case, "skipped" if has_passed else tag, message, "\n\n".join(map(_trial_text, rows)))


def _shortfall(arm: ArmFindings, rows: list[ResultRow], before: float | None) -> tuple[str, str] | None:
    """The tag and the message for a task that did not pass. `before` is the baseline's score, if that was higher."""
    if unscored := [row for row in rows if row["status"] not in SCORED or row["judge"]["score"] is None]:
        return "error", f"it has no score: {unscored[0]['error'] or unscored[0]['status']}"
    if not rows:
        return "error", "it was not run"
    score = fmean(row["judge"]["score"] or 0 for row in rows)
    if before is not None:
        return "failure", f"it scored {score:.3g}, and {before:.3g} in the baseline"
    pass_score = arm.evaluation.design.pass_score
    solved_at = arm.evaluation.summary["score_range"][1] if pass_score is None else pass_score
    if all(row["status"] == "ok" for row in rows) and (solved_at is None or score >= solved_at):
        return None
    if arm.comparison and arm.baseline and str(rows[0]["id"]) in arm.baseline.sheet.tasks:
        return "skipped", f"it scored {score:.3g}, and no more in the baseline"
    return "failure", f"it scored {score:.3g}"


def _trial_text(row: ResultRow) -> str:
    reason = clipped(reason_of(row), _TEXT_CHARS)
    return f"Repeat {row['repeat']}: {row['status']}\nAnswer: {row['output']}\nReason: {reason}"


def _case(suite: Element, name: str, seconds: float = 0) -> Element:
    return SubElement(suite, "testcase", classname=suite.attrib["name"], name=name, time=f"{seconds:.3f}")


def _mark(case: Element, tag: str, message: str, text: str = "") -> None:
    SubElement(case, tag, message=clipped(message, _TEXT_CHARS)).text = text or message
