"""What a workflow can say, on both databases."""

import sys

import pytest

from dispatch import BadInput, Refused
from dispatch.testing import run_workflow
from tests.engine.work import kinds, states
from tests.support.waiting import is_alive, until

DRAFT = {"id": "draft", "code": "output = f\"draft after {card.inputs.get('feedback')}\""}


def test_results_are_handed_over_and_fan_out_in_order(any_board, work):
    run = work.finish(
        any_board,
        {"id": "a", "code": "output = {'summary': 'two found', 'found': ['x', 'y']}"},
        {
            "id": "b",
            "role": "echo",
            "for_each": "a.output.found",
            "inputs": {"brief": "a.summary"},
            "params": {"instruction": "{{ no template }}"},
        },
        {
            "id": "c",
            "code": "output = [each['item'] for each in card.inputs['all']]",
            "inputs": {"all": "b.output"},
        },
    )
    assert run.output("b/1") == {
        "instruction": "{{ no template }}",
        "inputs": {"brief": "two found"},
        "item": "y",
    }
    assert run.output("c") == ["x", "y"]


def test_folders_pass_from_card_to_card(any_board, work):
    makes = "(card.workdir / 'é.txt').write_text('hello'); card.attach('site', card.workdir)"
    reads = "output = (card.folder('site') / 'é.txt').read_text()"
    run = work.finish(
        any_board,
        {"id": "a", "code": makes},
        {"id": "b", "code": reads, "folders": {"site": "a.artifacts.site"}},
    )
    assert (run.output("b"), run.artifact("a", "site/é.txt")) == ("hello", b"hello")


def test_a_failure_blocks_only_what_depends_on_it_and_retry_redoes_only_that(any_board, work):
    flaky = {
        "id": "flaky",
        "code": "mark(card, 'start'); assert card.attempt > 2",
        "retry": {"max": 1, "backoff_ms": 0},
    }
    run = work.finish(
        any_board,
        flaky,
        {"id": "after", "role": "quick", "depends_on": ["flaky"]},
        {"id": "other", "role": "quick"},
    )
    assert (run.summary().status, states(run)) == (
        "failed",
        {"flaky": "failed", "after": "blocked", "other": "completed"},
    )
    run.retry()
    assert run.wait(60).status == "completed"
    assert (len({each["key"] for each in work.marks(path="flaky")}), len(work.marks("start", "other"))) == (
        3,
        1,
    )
    with pytest.raises(Refused, match="nothing to retry"):
        run.retry()


def test_a_retry_honours_retry_after(board, work):
    stage = {
        "code": "if card.attempt == 1: raise Retryable('429', retry_after=1)",
        "retry": {"max": 1, "backoff_ms": 0},
    }
    _, failed, *_, started, _ = work.finish(board, stage).events("s0")
    assert (failed.kind, started.kind, started.at - failed.at >= 1) == ("attempt_failed", "started", True)


@pytest.mark.parametrize(
    ("code", "error", "said"),
    [
        ("1 / 0", "CODE_RAISED", "ZeroDivisionError"),
        ("sys.exit(3)", "CODE_RAISED", "3"),
        ("os._exit(7)", "RUNNER_CRASHED", "7"),
        ("ctypes.string_at(0)", "RUNNER_CRASHED", "signal 11"),
        ("output = b'bytes'", "OUTPUT_INVALID", "JSON"),
        ("output = float('inf')", "OUTPUT_INVALID", "JSON"),
        ("output = 'x' * 17 * 1024 * 1024", "OUTPUT_INVALID", "16 MB"),
    ],
)
def test_bad_code_fails_one_card(board, work, code, error, said):
    run = work.finish(board, {"code": code}, {"role": "item", "for_each": [1, 2]})
    assert (run.card("s0").error.code, run.output("s1")) == (error, [1, 2])
    assert said in run.card("s0").error.message


def test_any_text_survives_the_store(any_board, work):
    text = "nul \0 separator \u2028 lone \ud800 '); DROP TABLE cards; -- %s 日本語"
    run = work.finish(
        any_board,
        {
            "code": "print(card.params['text'][:18]); output = card.params['text']",
            "params": {"text": text, "instruction": text},
        },
    )
    assert (run.output("s0"), run.card("s0").summary, run.card("s0").instruction) == (text, text, text)


def test_a_log_can_be_read_while_the_card_runs(any_board, work):
    run = work.submit(
        any_board, {"code": "print('so far'); wait_for(card, 'release'); os.write(2, b'the end')"}
    )
    until(lambda: [chunk.text for chunk in run.logs()] == ["so far\n"])
    work.release()
    run.wait(60)
    assert "".join(chunk.text for chunk in run.logs("s0")).split("\n")[:2] == ["so far", "the end"]


def test_too_much_log_keeps_its_head_and_tail(board, work):
    run = work.finish(board, {"code": "for n in range(80_000): print(n, 'x' * 100)"})
    log = "".join(chunk.text for chunk in run.logs(limit=10_000))
    assert (log[:3], log.split()[-2], len(log) < 5.1 * 1024 * 1024) == ("0 x", "79999", True)
    assert "left out" in log


def test_what_a_card_leaves_running_is_ended(board, work):
    run = work.finish(
        board, {"code": "output = subprocess.Popen(['sleep', '600'], start_new_session=True).pid"}
    )
    until(lambda: not is_alive(run.output("s0")))


def test_a_process_that_is_kept_warm_does_not_cost_the_runner(board, work):
    code = "import dispatch; dispatch.keep_warm(subprocess.Popen(['sleep', '600']).pid); output = os.getpid()"
    run = work.finish(board, {"code": code}, {"code": "output = os.getpid()", "depends_on": ["s0"]})
    assert run.output("s0") == run.output("s1")


def test_a_gate_sends_a_draft_back_without_redoing_what_came_before(any_board, work):
    gate = {"id": "review", "type": "human_gate", "revise": {"stage": "draft", "max": 1}}
    publish = {"id": "publish", "role": "echo", "inputs": {"text": "review.output"}}
    run = work.finish(any_board, {"role": "quick"}, DRAFT | {"depends_on": ["s0"]}, gate, publish)
    seen = run.card("review").subject
    run.reject("review", needs_changes=True, note="shorter", by="editor")
    assert (run.wait(60).needs_person, run.card("review").details["output"]) == (
        ["review"],
        "draft after shorter",
    )
    with pytest.raises(Refused, match="other than what you saw"):
        run.approve("review", subject=seen)
    run.approve("review")
    run.wait(60)
    assert (run.output("publish")["inputs"], len(work.marks("start"))) == ({"text": "draft after shorter"}, 1)
    assert next(event for event in run.events("review") if event.kind == "signalled").detail["by"] == "editor"


def test_reject_fails_a_gate_and_moves_must_fit_the_card(board, work):
    run = work.finish(board, {"role": "quick"}, {"id": "gate", "type": "human_gate"})
    with pytest.raises(Refused, match="Waiting for a person: gate"):
        run.approve("s0")
    with pytest.raises(BadInput, match="has no revise"):
        run.reject("gate", needs_changes=True)
    run.reject("gate", note="no")
    assert (run.wait(60).status, run.card("gate").error.code) == ("failed", "REJECTED")


def test_a_result_is_held_to_its_evidence_contract(board, work):
    stage = {"code": "output = 'Release 2.3'", "params": {"evidence_contract": {"required_text": ["2.4"]}}}
    assert work.finish(board, stage).card("s0").error.code == "EVIDENCE_CONTRACT"


def test_a_dry_run_plans_everything_downstream_and_runs_nothing(any_board, work):
    stages = [
        {"id": "a", "role": "quick"},
        {"id": "g", "type": "human_gate", "depends_on": ["a"]},
        {"id": "b", "role": "held", "for_each": "a.output"},
    ]
    run = work.finish(any_board, *stages, quick={"mode": "dry-run"})
    assert (run.summary().status, set(states(run).values()), work.marks()) == ("planned", {"planned"}, [])
    assert run.output("a")["function"] == "steps.py:quick"


def test_a_cards_history_leaves_out_routine_polls(project, board, work):
    run = work.submit(
        board, {"role": "quick"}, quick={"mode": "mock", "config": {"complete_when_file": "done"}}
    )
    until(lambda: kinds(run, "s0").count("still_waiting") > 1)
    project.write("done", "")
    run.wait(60)
    assert [event.kind for event in run.card("s0").events] == ["started", "waiting", "completed"]


def test_the_same_key_returns_the_same_run(any_board, work):
    first, again = (work.finish(any_board, {"role": "quick"}, key="nightly") for _ in range(2))
    assert (first.id, kinds(first, "s0")) == (again.id, ["started", "completed"])


def test_a_command_gets_its_arguments_as_text_and_its_card_on_stdin(project, board, work):
    project.write(
        "tool.py", "import json, sys; print(json.dumps([sys.argv[1], json.load(sys.stdin)['item']]))"
    )
    role = {"adapter": "command", "config": {"argv": [sys.executable, "tool.py", "$(touch made); `id`"]}}
    assert work.finish(board, {"role": "tool", "for_each": [7]}, tool=role).output("s0") == [
        ["$(touch made); `id`", 7]
    ]


def test_a_report_keeps_markup_as_text(board, work):
    stages = [
        {"code": "output = '![x](http://127.0.0.1/x) <img>'"},
        {"id": "r", "type": "report", "depends_on": ["s0"]},
    ]
    assert rb"!\[x\](http://127.0.0.1/x) \<img\>" in work.finish(board, *stages).artifact("r", "report.md")


def test_run_workflow_serves_a_users_own_test(work):
    view = run_workflow(*work.files({"role": "item", "for_each": [1, 2]}))
    assert (view.status, view.cards[0].output) == ("completed", [1, 2])


def test_a_misspelt_filter_is_refused_and_does_not_just_match_nothing(board, work):
    run = work.finish(board, {"role": "quick"})
    with pytest.raises(BadInput, match='Did you mean "completed"'):
        board.runs(status="complete")
    with pytest.raises(BadInput, match='Did you mean "completed"'):
        run.cards(state="complete")
