"""SDTK's files, unchanged, through the installed command and real nodes."""

import shutil
from pathlib import Path

import pytest

from tests.support.waiting import until

SAMPLES = Path(__file__).with_name("samples")


@pytest.fixture
def project_with(anywhere):
    if "DISPATCH_BROKER_URL" in anywhere.env:
        anywhere.node()

    def copy(sample):
        shutil.copytree(SAMPLES / sample, anywhere.folder / sample)
        return anywhere

    return copy


def by_stage(run):
    return {card["stage"]: card for card in run["cards"]}


@pytest.mark.parametrize("anywhere", ["embedded"], indirect=True)
def test_runbook_lookup_completes_with_no_input(project_with):
    files = ["runbook-lookup/workflow.json", "--map", "runbook-lookup/runtime-map.jsonc"]
    run = project_with("runbook-lookup").json("submit", *files, "--goal", "Answer the ticket", "--wait")
    cards = by_stage(run)
    assert (run["status"], run["counts"]) == ("completed", {"completed": 3})
    assert [cards[stage]["source"] for stage in ("find_runbook", "write_answer")] == [
        "fixture",
        "synthesized",
    ]
    assert cards["find_runbook"]["output"]["run_id"] == run["run_id"]
    assert cards["write_answer"]["instruction"] == "Answer the ticket"
    assert "find_runbook" in Path(cards["final_report"]["output"]["file"]).read_text()


@pytest.mark.parametrize("anywhere", ["served"], indirect=True)
def test_price_change_waits_for_evidence_and_gates_in_turn(project_with):
    project = project_with("price-change")
    run = project.json(
        "submit", "price-change/workflow.json", "--map", "price-change/runtime-map.json", "--wait", code=3
    )
    for task, gate, last_code in [
        ("draft_prices", "finance_signoff", 3),
        ("draft_notice", "support_signoff", 0),
    ]:
        assert (run["needs_person"], by_stage(run)[task]["waiting_for"]) == ([task], "evidence")
        fixture = SAMPLES / "price-change" / "fixtures" / f"{task}.evidence.json"
        assert "run_id" in project.run("complete", "last", task, "--evidence", fixture, code=2).stderr
        evidence = project.write("evidence.json", fixture.read_text().replace("RUN_ID", run["run_id"]))
        run = project.json("complete", "last", task, "--evidence", evidence, "--wait", code=3)
        assert (run["needs_person"], by_stage(run)[gate]["waiting_for"]) == ([gate], "approval")
        run = project.json("approve", "last", gate, "--wait", code=last_code)
    assert run["counts"] == {"completed": 5}


@pytest.mark.parametrize("anywhere", ["embedded"], indirect=True)
def test_release_notes_waits_for_its_signal_file_and_then_its_gate(project_with):
    project = project_with("release-notes")
    run_id = project.run(
        "submit", "release-notes/workflow.json", "--map", "release-notes/runtime-map.json"
    ).stdout.strip()
    run = project.board().run(run_id)
    until(
        lambda: (
            [card.waiting_for or card.state for card in run.cards()][:3] == ["completed", "external", "todo"]
        )
    )
    project.write("release-notes/signals/known-issues.done", "")
    assert project.json("poll", run_id[:8], "--wait", code=3)["needs_person"] == ["editor_review"]
    assert project.json("approve", run_id, "editor_review", "--wait")["status"] == "completed"

    dry = project.json(
        "submit", "release-notes/workflow.json", "--map", "release-notes/runtime-map.dry-run.json", "--wait"
    )
    assert (dry["status"], dry["counts"]) == ("planned", {"planned": 5})
