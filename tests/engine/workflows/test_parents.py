"""Parents, through a user's own worker: the mechanism behind fan-out, evaluation and search."""

import pytest

PARENTS = """
    from dispatch import Child, Completed, Config, Spawned, Take, Worker

    class Settings(Config):
        role: str = "double"

    class Parent(Worker):
        config_type = Settings
        coordinates = True

        def preflight(self, check):
            check.use_role(self.config.role, "role")

        def poll(self, card):
            return Completed("done", {child.key: [child.state, child.output, child.source] for child in card.children()})

    class Chain(Parent):
        def submit(self, card):
            first = Child("a/1", "double", inputs={"n": card.params["n"]}, cache_key=card.params.get("cache_key"))
            return Spawned([first, first, Child("a/2", "double", inputs={"n": Take("a/1")})])

    class Race(Parent):
        def submit(self, card):
            return Spawned([Child("slow", "double", inputs={"n": "forever"}), Child("quick", "double", inputs={"n": 1})], wake="any")

        def poll(self, card):
            card.cancel_children(["slow"])
            return super().poll(card)

    class Adds(Parent):
        def preflight(self, check):
            check.add_role(f"{self.role.name}.helper", {"adapter": "function", "config": {"function": "parents.py:double"}})

        def submit(self, card):
            return Spawned([Child("only", f"{card.role}.helper", inputs={"n": 4})])

    class Idle(Parent):
        def submit(self, card):
            return Spawned()

        poll = submit

    def double(card):
        if card.inputs["n"] == "forever":
            card.sleep(600)
        return card.inputs["n"] * 2 + 0  # Text raises.
"""


@pytest.fixture
def submit(project, board):
    project.write("parents.py", PARENTS)

    def submit(parent, more_roles=(), mode=None, **params):
        roles = {
            "parent": {"module": f"parents:{parent}"},
            "double": {"adapter": "function", "config": {"function": "parents.py:double"}},
            **dict(more_roles),
        }
        run = board.submit(
            {"stages": [{"id": "p", "role": "parent", "params": params}]}, {"roles": roles}, mode=mode
        )
        run.wait(60)
        return run

    return submit


def test_a_key_spawned_twice_is_one_child_and_siblings_hand_over(submit):
    assert submit("Chain", n=3).output("p") == {
        "a/1": ["completed", 6, "run"],
        "a/2": ["completed", 12, "run"],
    }


def test_the_parent_decides_what_a_failed_child_means(submit):
    run = submit("Chain", n="text")
    assert run.poll().status == "completed"
    assert {key: state for key, (state, *_) in run.output("p").items()} == {"a/1": "failed", "a/2": "blocked"}


def test_retry_reopens_a_completed_parent_for_its_failed_child(submit):
    run = submit("Chain", n="text")
    run.retry()
    assert [card.attempt for card in [*run.wait(60).cards, *run.cards(parent="p")]] == [2, 2, 0]


def test_a_parent_can_wake_on_any_child_and_drop_the_rest(submit):
    run = submit("Race")
    assert run.output("p") == {"slow": ["cancelled", None, "run"], "quick": ["completed", 2, "run"]}
    with pytest.raises(Exception, match="nothing to retry"):
        run.retry()


def test_a_cache_key_answers_from_another_run_but_never_from_a_mock(submit):
    submit("Chain", n=3, cache_key="k", mode="mock")
    assert submit("Chain", n=3, cache_key="k").output("p")["a/1"] == ["completed", 6, "run"]
    assert submit("Chain", n=3, cache_key="k").output("p")["a/1"] == ["completed", 6, "cache"]


def test_a_cache_key_does_not_answer_for_other_inputs_or_other_code(submit, project):
    submit("Chain", n=3, cache_key="k")
    assert submit("Chain", n=4, cache_key="k").output("p")["a/1"] == ["completed", 8, "run"]
    project.write("parents.py", PARENTS.replace("* 2", "* 3"))
    assert submit("Chain", n=3, cache_key="k").output("p")["a/1"] == ["completed", 9, "run"]


def test_the_map_overrides_a_role_that_a_worker_adds(submit):
    run = submit("Adds", {"parent.helper": {"queue": "helpers"}})
    assert (run.output("p/only"), run.card("p/only").queue) == (8, "helpers")


def test_a_parent_that_waits_for_nothing_fails_instead_of_spinning(submit):
    assert "spawned no more" in submit("Idle").card("p").error.message


def test_a_result_that_a_rerun_keeps_is_not_reused_as_one_of_todays_code(submit, board, project):
    roles = {
        "parent": {"module": "parents:Chain"},
        "double": {"adapter": "function", "config": {"function": "parents.py:double"}},
    }
    parent = {"id": "p", "role": "parent", "params": {"n": 3, "cache_key": "k"}}
    stages = [parent, {"id": "other", "type": "report"}]
    # The parent fails after its children have completed, so a rerun keeps only those.
    project.write("parents.py", PARENTS.replace('Completed("done",', "Completed(1 / 0,"))
    failed = board.submit({"stages": stages}, {"roles": roles})
    assert failed.wait(60).status == "failed"

    project.write("parents.py", PARENTS.replace("* 2", "* 3"))
    rerun = failed.rerun("other", workflow={"stages": stages}, runtime_map={"roles": roles})
    rerun.wait(60)
    assert rerun.output("p")["a/1"] == ["completed", 6, "cache"]
    assert submit("Chain", n=3, cache_key="k").output("p")["a/1"] == ["completed", 9, "run"]
