"""SDTK's files, as their users write them."""

import shutil
from pathlib import Path

from tests.support.waiting import until

SAMPLES = Path(__file__).parent / "samples"


def submit(board, project, sample, runtime_map, **options):
    folder = shutil.copytree(SAMPLES / sample, project.folder / sample)
    run = board.submit(folder / "workflow.json", folder / runtime_map, **options)
    assert run.warnings == []
    return run


def test_the_runbook_lookup_completes_from_a_fixture_and_synthesized_evidence(board, project):
    run = submit(board, project, "runbook-lookup", "runtime-map.jsonc", goal="The queue disk is full.")

    assert run.wait(60).status == "completed"
    assert run.card("find_runbook").summary.startswith("The disk runbook says")
    assert run.output("write_answer")["fields"]["synthesized"]


def test_a_template_adds_to_the_instruction_and_a_stage_without_one_gets_the_goal(board, project):
    run = submit(board, project, "runbook-lookup", "runtime-map.jsonc", goal="Free the disk.", mode="dry-run")

    assert run.wait(60).status == "planned"
    lookup, answer = run.output("find_runbook"), run.output("write_answer")
    assert (lookup["assignee"], lookup["max_runtime_seconds"]) == ("docsbot", 600)
    assert "Find the runbook for a full disk" in lookup["body"]
    assert "Search the team wiki only." in lookup["body"]
    assert "Free the disk." in answer["body"]


def test_the_release_notes_wait_for_their_signal_file_and_their_gate(board, project):
    run = submit(board, project, "release-notes", "runtime-map.json")
    until(lambda: run.card("list_known_issues").waiting_for == "external")

    project.write("release-notes/signals/known-issues.done", "")
    assert run.wait(60).needs_person == ["editor_review"]
    run.approve("editor_review")
    assert run.wait(60).status == "completed"


def test_the_dry_run_map_plans_every_card(board, project):
    run = submit(board, project, "release-notes", "runtime-map.dry-run.json")

    assert run.wait(60).status == "planned"
    assert 'must contain each of: ["2.4.0"]' in run.output("list_changes")["body"]
