import json
import shlex
import subprocess
import sys

import pytest

from dispatch.files import read_document
from tests.support.project import DISPATCH


def test_a_pipe_gets_the_envelope_and_a_person_gets_words(samples, project):
    piped = json.loads(project.run("meta-harness", "process", "Why?", "--brief", "brief.json").stdout)
    assert piped.keys() == {"command", "status", "data", "errors", "version", "duration_seconds"}
    assert (piped["command"], piped["status"], piped["errors"]) == ("meta-harness process", "success", [])
    assert not project.home.exists()
    assert "adding --world" in samples.run("process", "Why?", "--text", brief="brief").stdout


@pytest.mark.parametrize(
    ("decision", "words"),
    [
        ("decision-schema-human", "adding --world-candidate"),
        ("decision-schema-bot", "a person must decide on a world_schema"),
    ],
)
def test_a_waiting_loop_says_what_would_move_it(samples, decision, words):
    files = {"task_run": "run-low", "operation_plan": "plan-v1", "governance_proposal": "proposal"}
    done = samples.run(
        "autonomous",
        "--task-text",
        "Why?",
        "--text",
        brief="brief",
        world="world-v1",
        governance_decision=decision,
        **files,
    )
    assert words in done.stdout


def test_the_ledger_is_only_appended_to(samples):
    samples.data("process", "Why?", "--output", "out")
    [first] = samples.ledger()
    samples.autonomous([("run-low", "plan-v1", "decision-run-only")], "--output", "out")
    entries = samples.ledger()
    assert first.keys() == {
        "entry_id",
        "process_id",
        "stage",
        "status",
        "summary",
        "artifact_refs",
        "created_at",
    }
    assert (entries[0], entries[-1]["stage"]) == (first, "autonomy_stop")
    assert len({entry["entry_id"] for entry in entries}) == len(entries)
    refs = [ref for entry in entries for ref in entry["artifact_refs"]]
    assert refs == ["out/iteration-1/harbor_task", "out/iteration-2/harbor_task"]
    assert all(len(samples.files_in(ref)) == 5 for ref in refs)


def test_a_recipes_scripts_run_from_anywhere_and_name_what_is_missing(samples):
    folder = samples.folder / "it's $(a) recipe"
    samples.run(
        *(
            "recipe",
            "--task-text",
            "Why?",
            "--output",
            str(folder),
            "--command-prefix",
            shlex.quote(DISPATCH),
        ),
        baseline_world="world-v1",
        baseline_run="run-low",
        candidate_world="world-v2",
        candidate_run="run-high",
    )

    def script(*argv):
        return subprocess.run(argv, cwd="/", capture_output=True, text=True)

    missing = script(folder / "run_recipe.sh")
    assert (missing.returncode, missing.stderr) == (2, "missing: brief.json\n")
    (samples.folder / "brief.json").rename(folder / "brief.json")
    assert json.loads(script(folder / "run_recipe.sh").stdout)["data"]["deltas"]["score_value"] == 0.275
    other = script(
        sys.executable, folder / "compare_candidate.py", "--candidate-run", samples.folder / "run-low.json"
    )
    assert json.loads(other.stdout)["data"]["deltas"]["score_value"] == 0


def test_the_stages_that_a_recipe_names_run(samples, monkeypatch):
    steps = samples.data("example", "--output", "out")["next_commands"]
    monkeypatch.chdir("out")
    stages = [samples.data(*step[2:]) for step in steps if step[1] == "meta-harness"]
    assert len(stages) == 5


def test_a_users_own_files_are_not_overwritten(samples):
    samples.write("README.md", "Mine")
    assert "README.md, which Dispatch did not write" in samples.refusal(
        "recipe", "--task-text", "Why?", "--output", "."
    )
    assert "recipe.json" not in samples.files_in(".")
    samples.run("example", "--output", "out")
    samples.run("example", "--output", "out", "--command-prefix", "uv run dispatch")
    samples.write("out/candidate-run.json", samples["run-high"])
    assert "candidate-run.json, which has been changed" in samples.refusal("example", "--output", "out")


def test_the_runner_that_a_package_names_completes_it(samples):
    planner = json.dumps({"provider": "scripted", "replies": [json.dumps(samples["plan-v1"])]})
    samples.run(
        "harbor-task",
        "--output",
        "out",
        "--task-id",
        "no: #1",
        "--model",
        planner,
        brief="brief",
        world="world-v1",
    )
    job = read_document(samples.folder / "out/job.yaml")
    assert (job["task_id"], samples["out/result"]["status"]) == ("no: #1", "awaiting_agent_plan")
    subprocess.run(
        [sys.executable, "-m", job["runner"]["module"], job["runner"]["input"]], cwd="out", check=True
    )
    assert samples["out/result"]["status"] == "complete"


def test_single_stages(samples):
    assert (
        samples.data("logic-evaluate", world="world-v1", run="run-event")["overall_status"]
        == "event_candidate"
    )
    review = json.dumps(samples["run-low"]["evidence"]["agentic_review"])
    samples.write("said.md", f"Looks fine.\n```json\n{review}\n```\n")
    reviewed = samples.data("review", "--review-response", "said.md", world="world-v1", run="run-unreviewed")
    assert reviewed["evaluation"]["overall_status"] == "certified"
    samples.write("times.json", {"operation": "product", "axis": "checks"})
    product = samples.data("operation-apply", world="world-v1", operation="times", other_world="world-v2")
    assert product["transformed_world"]["world_id"] == "bakery.labels.v1__product__bakery.labels.v2"


def test_text_stays_text(samples):
    ids = [samples.data("intake", "--task-text", text)["process_id"] for text in ("为什么", "почему")]
    assert len({*ids, "process."}) == 3
    assert samples.data("intake", "--task-text", "Cafe\u0301s")["process_id"] == "process.caf-s"
    world = samples.changed("world-v1", world_id="a|b\n<img src=x> \ud83d")
    samples.compare(world, "run-low", world, "run-high")
    assert r"| World | a\|b \<img src=x\> " in (samples.folder / "out/comparison.md").read_text()
    assert samples["out/comparison"]["baseline"]["world_id"] == samples[world]["world_id"]


def test_evidence_that_will_not_count_is_pointed_out(samples):
    samples.write(
        "quoted.json", {"run_id": "r", "score": {"reward": 0.9}, "agentic_review": {"status": "Complete"}}
    )
    warnings = samples.run("logic-evaluate", world="world-v1", run="quoted").stderr
    assert "'Complete', not" in warnings


def deeply(levels):
    return {"not": deeply(levels - 1)} if levels else {}


@pytest.mark.parametrize(
    ("world", "words"),
    [
        ([], "should be one object"),
        ({"run_id": "r"}, "looks like a task run, not a world"),
        ({"logic_profile": {"closure_gates": {}}}, "logic_profile.closure_gates: {} is not of type"),
        (
            {"logic_profile": {"event_triggers": [{"id": "a", "when": {"kye": "b"}}]}},
            "[0].when: 'key' is a required",
        ),
        ({"logic_profile": {"event_triggers": [{"when": deeply(95)}]}}, "'id' is a required"),
    ],
)
def test_a_faulty_world_is_named_and_nothing_is_written(samples, world, words):
    samples.write("faulty.json", world)
    message = samples.refusal("process", "Why?", "--output", "out", brief="brief", world="faulty")
    assert message.startswith("error: faulty.json: ")
    assert words in message
    assert not (samples.folder / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("process ' '", "blank"),
        ("process Why --brief breif.json", 'Did you mean "brief.json"'),
        ("process Why --output brief.json", "brief.json"),
        ("autonomous", "missing"),
        ("autonomous --task-text Why --task-file task.md", "not both"),
        ("autonomous --task-text Why --max-iterations 0", "max_iterations"),
        ("autonomous --task-text Why --max-cost-usd nan", "max_cost_usd"),
        ("autonomous --task-text Why --governance-proposal proposal.json", "as many"),
        ("intake-models --task-text Why", "at least one --model"),
    ],
)
def test_bad_usage_exits_2(samples, arguments, words):
    assert words in samples.refusal(*shlex.split(arguments))
