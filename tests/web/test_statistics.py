"""The overviews and the metrics, on SQLite and on PostgreSQL."""

from prometheus_client.parser import text_string_to_metric_families

from dispatch import versions
from dispatch.board.reads.fleet_statistics import FleetStatistics
from tests.support.waiting import until
from tests.web.work import gate, stage


def scrape(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {
        (
            sample.name.removeprefix("dispatch_"),
            *(value for _, value in sorted(sample.labels.items())),
        ): sample.value
        for family in families
        for sample in family.samples
    }


def test_a_queue_s_backlog_is_there_for_an_autoscaler(empty_web, tmp_path):
    web = empty_web

    def queue(name):
        found = web.client.get(f"/api/queues/{name}").json()
        return found["depth"], found["running"], found["backlog"]

    assert queue("side") == (0, 0, 0)
    held = web.start(stage("slow", "held", folder=str(tmp_path)))
    until(lambda: held.logs())
    web.client.post("/api/queues/default/pause")
    web.start(stage("a"), stage("b"), stage("c"))

    assert queue("default") == (3, 1, 4)
    metrics = scrape(web.client)
    assert [metrics[f"queue_{name}", "default"] for name in ("depth", "running", "paused", "slots")] == [
        3,
        1,
        1,
        8,
    ]
    assert metrics["queue_oldest_ready_seconds", "default"] > 0
    assert (metrics["cards", "ready"], metrics["cards", "running"], metrics["runs", "running"]) == (3, 1, 2)


def test_pages_show_a_stalled_run_and_the_nodes_versions(empty_web, monkeypatch):
    web = empty_web
    (node,) = until(web.board.nodes)
    web.board.pause("default")
    run = web.start(stage("a"))
    assert ">stalled<" in web.client.get("/").text
    assert "<code>dispatch resume default</code>" in web.client.get(f"/runs/{run.id}").text
    assert web.client.get("/api/nodes").json()[0]["versions"] == versions.versions()

    monkeypatch.setattr(versions, "versions", lambda: {"dispatch": "99"})
    page = web.client.get("/fleet").text
    assert node.versions_text in page and "dispatch is 99 on this machine, but" in page
    assert "dispatch is 99 on this machine, but" in web.start(stage("b")).warnings[-1]


def test_counters_count_each_attempt_once_and_outlast_pruning(empty_web):
    web = empty_web
    fragile = stage("fragile", "failing", more={"retry": {"max": 1, "backoff_ms": 1}})
    web.finish(stage("paid", "side", usd=0.25), fragile, stage("task", "person"))
    first = scrape(web.client)
    assert first["attempt_duration_seconds_count", "failed", "default"] == 1
    assert first["attempt_duration_seconds_count", "completed", "default"] == 1
    assert (first["cards", "completed"], first["cards", "waiting"], first["cards_waiting", "evidence"]) == (
        2,
        1,
        1,
    )
    assert first["unknown_cost_attempts",] == 2

    run = web.finish(stage("one", "side", usd=0.25), stage("two", "side", usd=0.25))
    paid = [*run.cards(), web.board.run(web.board.runs()[1].run_id).card("paid")]
    seconds = [card.finished_at - card.started_at for card in paid]
    scrape(web.client)
    assert sum(minute.succeeded for minute in web.board.statistics.throughput()) == 4
    assert web.board.statistics.totals() == FleetStatistics(web.board._store).totals()
    assert web.board.prune(0)["runs"] == [run.id]

    later = scrape(web.client)
    assert later["cost_usd_total", "side"] == 0.75
    assert abs(later["attempt_duration_seconds_sum", "completed", "side"] - sum(seconds)) < 1e-6
    for label, bound in [("0.1", 0.1), ("5.0", 5), ("+Inf", 1e9)]:
        assert later["attempt_duration_seconds_bucket", label, "completed", "side"] == sum(
            each <= bound for each in seconds
        )
    assert (later["queue_depth", "side"], later["cards", "completed"]) == (0, 2)
    web.finish(stage("bad", "failing"))
    minutes = web.board.statistics.throughput()
    assert (sum(each.succeeded for each in minutes), sum(each.failed for each in minutes)) == (4, 1)


def test_a_large_run_is_sampled_with_true_totals_on_every_tab(empty_web):
    web = empty_web
    many = stage("all", log="line\n", more={"for_each": list(range(130))})
    run = web.finish(
        many, gate("review", "all"), stage("bad", "failing"), stage("late", more={"depends_on": ["bad"]})
    )

    by_state, by_role = run.statistics.by_state(3), run.statistics.by_role(2)

    assert {state: sample.total for state, sample in by_state.items()} == run.summary().counts
    assert [(card.stage, card.item) for card in by_state["completed"].cards] == [
        ("all", None),
        ("all/129", 129),
        ("all/128", 128),
    ]
    totals = {role: {state: sample.total for state, sample in lane.items()} for role, lane in by_role.items()}
    assert totals == {
        "echo": {"completed": 131, "blocked": 1},
        "failing": {"failed": 1},
        None: {"waiting": 1},
    }
    assert [card.stage for card in by_role["echo"]["completed"].cards] == ["all", "all/0"]
    assert [card.stage for card in run.statistics.awaiting_people(5).cards] == ["review"]
    assert run.statistics.ancestors("all/7") == ["all"]
    assert run.statistics.log_tail("all/7", 1) == 0
    assert run.logs(after=run.statistics.log_tail(None, 1)) == run.logs(limit=1000)[-1:]

    expected = {
        "": "All 131 completed",
        "/lanes": "132 cards",
        "/graph?parent=all": "Next cards",
        "/timeline": "All 130 children",
        "/cards?state=blocked": "a dependency did not complete: bad",
        "/cards/all": "All 130",
        "/log": 'data-source="all/129"',
    }
    for tab, text in expected.items():
        assert text in web.client.get(f"/runs/{run.id}{tab}").text, tab
    assert web.client.get(f"/runs/{run.id}").text.count('class="tile') == 12 + 3
    assert "Is it good?" in web.client.get("/inbox").text
    assert "131 done" in web.client.get("/fleet").text


def test_a_lost_lease_is_reported(empty_web, tmp_path):
    web = empty_web
    run = web.start(stage("slow", "held", folder=str(tmp_path)))
    until(run.logs)
    with web.board._store.write(run.id) as transaction:
        transaction.connection.exec_driver_sql("UPDATE cards SET lease_until = 0")
    (tmp_path / "speak").touch()
    (tmp_path / "finish").touch()
    assert run.wait(120).status == "completed"

    (attempt,) = web.client.get(f"/api/runs/{run.id}/attempts", params={"stage": "slow"}).json()
    assert scrape(web.client)["leases_lost_total", "default"] == attempt["lost_leases"] == 1
