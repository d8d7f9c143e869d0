"""Results recorded from aec-bench 0.1.0 on the samples. Where ours differ on purpose, a comment says so."""

import pytest

PROCESS_ID = "process.find-out-why-allergen-labels-fail."
FLAGS = ["brief", "world", "task_run", "operation_plan", "governance_proposal", "governance_decision"]
PACKAGE = ["agent/input.json", "agent/output.md", "agent_result.json", "job.yaml", "result.json"]
RECIPE = ["README.md", "compare_candidate.py", "recipe.json", "run_recipe.sh", "task.md"]

# fmt: off
COMPARISONS = {
    "C1": ("run-low", "run-high", "certified", [0.67, 0.945], [0.275, 0.5, 0, 0], "candidate_improved"),
    "C2": ("run-high", "run-unreviewed", "review_required", [0.945, 0.561667], [-0.383333, 0, 0, 0], "baseline_preferred"),
    "C3": ("run-low", "run-event", "event_candidate", [0.67, 0.8], [0.13, 0.6, 1, 0], "needs_governance_review"),
    "C4": ("run-high", "run-high", "certified", [0.945, 0.945], [0, 0, 0, 0], "no_clear_change"),
}

PLANNED = "brief world-v1 run-low plan-full"
PROCESSES = {
    "P1": ("", "awaiting_problem_space_brief", None, 1),
    "P2": ("brief", "awaiting_world_generation", None, 3),
    "P3": ("brief world-v1", "awaiting_task_run", None, 5),
    "P4": ("brief world-v1 run-low", "awaiting_operation_plan", "awaiting_agent_plan", 8),
    "P5": (PLANNED, "awaiting_governance_decision", "needs_orchestration", 9),
    "P6": (f"{PLANNED} proposal decision-run-only", "accepted_for_run", "needs_orchestration", 10),
    "P7": (f"{PLANNED} proposal decision-schema-human", "accepted_for_world_generation", "needs_orchestration", 10),
    "P8": (f"{PLANNED} proposal decision-reject", "rejected", "needs_orchestration", 10),
    "P9": (f"{PLANNED} proposal decision-defer", "awaiting_human_review", "needs_orchestration", 10),
    "P10": (f"{PLANNED} proposal decision-no-scope", "invalid_governance_decision", "needs_orchestration", 10),
    "P11": (f"{PLANNED} proposal-needs-human decision-schema-bot", "blocked", "needs_orchestration", 10),
}

LOW, HIGH = ("run-low", "plan-v1", "decision-run-only"), ("run-high", "plan-v1", "decision-run-only")
SCHEMA = ("run-low", "plan-v1", "decision-schema-human")
NEXT_WORLD = "--world-candidate world-v2.json"
LOOPS = {
    "A1": ([], "", "awaiting_task_run", [1, 0, 0, 0], [], None, "v1", 0),
    # Recorded cost: 0. The run of an iteration that waits was paid for all the same.
    "A2": ([("run-low", "plan-v1", "decision-schema-bot")], "", "awaiting_human_governance", [1, 0, 0, 0], [0.57], 1, "v1", 0.3),
    "A3": ([SCHEMA], "", "awaiting_world_generation", [1, 0, 1, 0], [0.62], 1, "v1", 0.3),
    "A4": ([SCHEMA], "--max-world-regenerations 0", "max_world_regenerations", [1, 0, 1, 0], [0.62], 1, "v1", 0.3),
    "A5": ([SCHEMA, ("run-high", "plan-v2", "decision-reject")], NEXT_WORLD, "rejected", [2, 1, 2, 0], [0.62, 0.945], 2, "v2", 0.75),
    "A6": ([("run-high", "plan-v1", "decision-schema-human"), ("run-low", "plan-v2", "decision-run-only")], NEXT_WORLD, "no_improvement", [2, 1, 2, 0], [0.895, 0.67], 1, "v1", 0.75),
    "A7": ([LOW, HIGH], "--max-iterations 2", "max_iterations", [2, 0, 2, 2], [0.67, 0.945], 2, "v1", 0.75),
    "A8": ([LOW, HIGH], "--max-cost-usd 0.5", "max_cost", [2, 0, 2, 1], [0.67, 0.945], 2, "v1", 0.75),
    # Recorded cost: 0.3, for the same reason as A2's.
    "A9": ([LOW, HIGH], "--max-governance-actions 1", "max_governance_actions", [2, 0, 1, 1], [0.67, 0.845], 2, "v1", 0.75),
    "A10": ([LOW, HIGH, HIGH], "--stagnation-window 2", "converged", [3, 0, 3, 2], [0.67, 0.945, 0.945], 2, "v1", 1.2),
    # Recorded: exit 2 and no result.
    "A11": ([LOW], "", "awaiting_task_run", [2, 0, 1, 1], [0.67], 1, "v1", 0.3),
}
# fmt: on


@pytest.mark.parametrize("case", COMPARISONS)
def test_compare(samples, case):
    baseline_run, candidate_run, logic, scores, deltas, recommendation = COMPARISONS[case]
    data = samples.compare("world-v1", baseline_run, "world-v2", candidate_run)
    sides = [data["baseline"], data["candidate"]]
    assert [side["logic_status"] for side in sides] == ["certified", logic]
    assert [side["score"]["value"] for side in sides] == scores
    names = ["score_value", "reward", "event_candidates", "artifact_count"]
    assert data["deltas"] == dict(zip(names, deltas, strict=True))
    assert data["recommendation"]["status"] == recommendation
    assert samples["out/comparison"] == data
    assert recommendation in (samples.folder / "out/comparison.md").read_text()


@pytest.mark.parametrize("case", PROCESSES)
def test_process(samples, case):
    names, status, operation_status, ledger_lines = PROCESSES[case]
    files = dict(zip(FLAGS, names.split(), strict=False))
    data = samples.data("process", "Find out why allergen labels fail.", "--output", "out", **files)
    assert (data["process_id"], data["status"], len(samples.ledger())) == (PROCESS_ID, status, ledger_lines)
    assert data.get("operation_run", {}).get("status") == operation_status
    assert data.get("logic_evaluation", {}).get("overall_status") == (operation_status and "certified")
    candidates = [each["candidate_id"] for each in data.get("governance_review", {}).get("candidates", [])]
    assert candidates == (["pending.0", "ask.proposal.0"] if "operation_plan" in files else [])


def test_the_directive_and_the_ledger_of_p7(samples):
    data = samples.process("--output", "out", governance_decision="decision-schema-human")
    directive = data["governance"]["world_generation_request"]["request"]["payload"]["governance_directive"]
    assert directive["target"] == "world_schema"
    assert directive["requested_changes"] == {
        "repair_targets": ["world_schema"],
        "new_operation_handles": {"suppliers": {"paths": ["supplier_sheets"]}},
        "world_patch": {},
    }
    assert [f"{entry['stage']}={entry['status']}" for entry in samples.ledger()] == [
        "problem_space_intake=awaiting_problem_space_brief",
        "problem_space_brief=complete",
        "world_generation_request=awaiting_world_generation",
        "world=complete",
        "harbor_task_package=awaiting_agent_plan",
        "task_run=complete",
        "logic_evaluation=certified",
        "operation_orchestration=needs_orchestration",
        "governance_review=awaiting_governance_decision",
        "governance_application=accepted_for_world_generation",
    ]
    assert samples.files_in("out/harbor_task") == PACKAGE
    assert data["harbor_task_package"]["output_dir"] == "out/harbor_task"


def test_every_operation_of_the_full_plan(samples):
    data = samples.data("operation-orchestrate", brief="brief", world="world-v1", plan="plan-full")
    steps, worlds = data["execution"]["step_results"], data["execution"]["worlds"]
    assert data["status"] == "needs_orchestration"
    assert [(step["step_id"], step["status"], step.get("output_ref")) for step in steps] == [
        ("files_only", "applied", "files_only"),
        ("no_files", "applied", "without_files"),
        ("no_cake", "applied", "no_cake"),
        ("with_prices", "applied", "with_prices"),
        ("suppliers", "needs_orchestration", None),
        ("ask", "recorded", "ask"),
    ]
    codes = [issue["code"] for issue in steps[4]["operation_result"]["issues"]]
    assert codes == ["axis_not_declared", "operation_handle_missing"]

    common = {"name", "operation_handles", "operation_history", "operation_profile", "task_unit", "world_id"}
    projected = worlds["files_only"]
    assert projected["world_id"] == "bakery.labels.v1.projection.kept_files"
    assert projected.keys() == common | {"evidence_profile", "logic_profile"}
    assert projected["operation_profile"] == {"projection_axes": ["kept_files"], "extension_policy": None}
    assert list(projected["operation_handles"]) == ["kept_files"]

    without = samples["world-v1"]
    del without["evidence_profile"]["keep"], without["logic_profile"]["construction_gates"]
    del without["operation_handles"]["kept_files"]
    without["operation_profile"] |= {"projection_axes": [], "difference_axes": []}
    assert worlds["without_files"].pop("operation_history")[0]["operation"] == "difference"
    assert worlds["without_files"] == without

    no_cake = samples["world-v1"] | {"ranges": ["bread", "pastry"]}
    del no_cake["range_notes"]["cake"]
    assert worlds["no_cake"].pop("operation_history")[0]["exclude"] == ["cake"]
    assert worlds["no_cake"] == no_cake

    product = worlds["with_prices"]
    assert product["world_id"] == "bakery.labels.v1__product__bakery.prices"
    assert product.keys() == common | {"product_components"}
    assert product["operation_profile"] == {
        "projection_axes": ["kept_files"],
        "difference_axes": ["kept_files"],
        "subset_axes": ["range", "shop"],
        "product_axes": ["checks"],
    }
    assert sorted(product["operation_handles"]) == ["checks", "kept_files", "range"]

    assert worlds["ask"] == samples["world-v1"] | {"agentic_operation_proposals": [samples["proposal"]]}


@pytest.mark.parametrize("case", LOOPS)
def test_autonomous(samples, case):
    queued, options, status, counts, scores, best, world, cost = LOOPS[case]
    data = samples.autonomous(queued, *options.split())
    counted = ["iterations_completed", "world_regenerations", "governance_actions", "run_directive_count"]
    assert (data["status"], data["stop_reason"], [data[name] for name in counted]) == (status, status, counts)
    assert (data["score_history"], data["best_iteration"], data["total_cost_usd"]) == (scores, best, cost)
    assert data["selected_world_id"] == f"bakery.labels.{world}"


@pytest.mark.parametrize(
    ("options", "task_id", "status"),
    [
        ("", "operation-brief.allergen-labels", "awaiting_agent_plan"),
        ("--plan plan-v1.json", "operation-brief.allergen-labels", "complete"),
        ("--plan plan-full.json --task-id labels-1", "labels-1", "needs_orchestration"),
    ],
    ids=["T1", "T2", "T3"],
)
def test_harbor_task(samples, options, task_id, status):
    data = samples.data("harbor-task", "--output", "out", *options.split(), brief="brief", world="world-v1")
    for told in (data, samples["out/result"], samples["out/agent_result"]):
        assert (told["task_id"], told["status"]) == (task_id, status)
    assert samples.files_in("out") == PACKAGE


def test_recipe(samples):
    data = samples.data("recipe", "--task-file", "task.md", "--output", "out")
    assert (data["status"], data["recipe_id"]) == ("materialized", PROCESS_ID)
    assert samples.files_in("out") == RECIPE
    steps = ["intake", "world", "candidate_run", "baseline_run", "review", "operation_compare", "compare"]
    assert [step["id"] for step in samples["out/recipe"]["steps"]] == steps


def test_example(samples):
    data = samples.data("example", "--output", "out")
    compared = data["comparison"]
    assert (data["status"], compared["recommendation"]["status"]) == ("complete", "candidate_improved")
    assert [compared[side]["score"]["value"] for side in ("baseline", "candidate")] == [0.725, 1.0]
    assert samples["out/comparison/comparison"] == compared
