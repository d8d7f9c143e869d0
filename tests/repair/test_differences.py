"""Where the commands differ from aec-bench's on purpose. docs/reference/meta-harness.md lists the same."""

import pytest

from dispatch import digest

LOW = ("run-low", "plan-v1", "decision-run-only")


def with_reward(samples, run, reward):
    return samples.changed(run, evidence=samples[run]["evidence"] | {"score": {"reward": reward}})


def without_triggers(samples):
    return samples.changed(
        "world-v2", logic_profile=samples["world-v2"]["logic_profile"] | {"event_triggers": []}
    )


@pytest.mark.parametrize(
    ("reward", "options", "status"),
    [
        (0.401, [], "no_clear_change"),
        (0.399, [], "no_clear_change"),
        (0.401, ["--improvement-threshold", "0"], "candidate_improved"),
        (1, [], "candidate_improved"),
    ],
)
def test_a_small_difference_is_no_difference(samples, reward, options, status):
    data = samples.compare(
        "world-v1", "run-low", "world-v1", with_reward(samples, "run-low", reward), *options
    )
    assert data["recommendation"]["status"] == status


def test_deleting_a_trigger_improves_nothing(samples):
    lenient = without_triggers(samples)
    same_run = samples.compare("world-v1", "run-event", lenient, "run-event")
    assert (same_run["deltas"]["score_value"], same_run["recommendation"]["status"]) == (
        0.2,
        "no_clear_change",
    )
    hidden_event = samples.compare("world-v1", "run-low", lenient, "run-event")
    assert hidden_event["recommendation"]["status"] == "needs_governance_review"


@pytest.mark.parametrize("scope", ["world_schema", "world_generator"])
def test_automation_cannot_accept_a_shared_change_by_any_command(samples, scope):
    decision = samples.changed("decision-schema-bot", scope=scope)
    assert samples.process(governance_decision=decision)["status"] == "blocked"
    governed = samples.data(
        "govern", brief="brief", source_world="world-v1", proposal="proposal", decision=decision
    )
    assert (governed["status"], governed["world_generation_request"]) == ("blocked", None)
    held = samples.autonomous([("run-low", "plan-v1", decision)], "--require-human-for", "run_only")
    assert (held["status"], held["pending_decision"]["scope"]) == ("awaiting_human_governance", scope)
    assert "only run_only" in samples.refusal("autonomous", "--task-text", "x", "--auto-accept-scope", scope)


def test_a_claim_to_be_human_is_marked_as_unverified(samples):
    files = {"source_world": "world-v1", "proposal": "proposal", "decision": "decision-schema-human"}
    assert "cannot verify" in samples.run("govern", brief="brief", **files).stderr
    data = samples.process("--output", "out", governance_decision="decision-schema-human")
    assert data["governance"]["approval"]["verified"] is False
    assert samples.ledger()[-1]["summary"]["approval"]["verified"] is False


def test_even_run_only_can_be_kept_for_people(samples):
    assert (
        samples.autonomous([LOW], "--require-human-for", "run_only")["status"] == "awaiting_human_governance"
    )
    both = ["--require-human-for", "run_only", "--auto-accept-scope", "run_only"]
    assert "cannot both" in samples.refusal("autonomous", "--task-text", "x", *both)


def test_a_decision_is_tied_to_its_proposal_and_that_to_the_plan(samples):
    tied = samples.changed("decision-run-only", proposal_digest=digest(samples["proposal"]))
    assert samples.process(governance_decision=tied)["governance"]["candidate_id"] == "ask.proposal.0"
    swapped = samples.changed("proposal", world_patch={"logic_profile": {}})
    assert (
        samples.process(governance_decision=tied, governance_proposal=swapped)["status"]
        == "invalid_governance_decision"
    )
    unrelated = samples.changed("proposal", operation={"operation": "subset", "axis": "ovens"})
    assert samples.process(governance_proposal=unrelated)["status"] == "blocked"


def test_nothing_is_accepted_after_an_invalid_plan(samples):
    data = samples.process(operation_plan="plan-v2")
    assert (data["operation_run"]["status"], data["status"]) == ("invalid_plan", "blocked")


@pytest.mark.parametrize("run", ["run-low", "run-event"])
def test_a_new_world_cannot_win_on_the_same_evidence(samples, run):
    queued = [(run, "plan-v1", "decision-schema-human"), (run, "plan-v2", "decision-run-only")]
    data = samples.autonomous(queued, "--world-candidate", f"{without_triggers(samples)}.json")
    assert data["score_history"][1] > data["score_history"][0]
    assert (data["status"], data["selected_world_id"]) == ("no_improvement", "bakery.labels.v1")


def test_no_iteration_begins_once_the_money_is_spent(samples):
    data = samples.autonomous([LOW, LOW], "--max-cost-usd", "0.3")
    assert (data["status"], data["iterations_completed"], data["total_cost_usd"]) == ("max_cost", 1, 0.3)


def test_allowed_operations_are_enforced(samples):
    allowed = ["--allowed-operation", "projection"]
    data = samples.data("operation-orchestrate", *allowed, brief="brief", world="world-v1", plan="plan-v1")
    [step] = data["execution"]["step_results"]
    assert step["operation_result"]["issues"][0]["code"] == "operation_not_allowed"
