"""Each supported broker works, losing it stops nothing, and any other is refused."""

import signal
from functools import partial

import pytest
from redis import Redis as RedisClient

from dispatch import BadInput
from dispatch.fleet.celery.publisher import BrokerDown, Publisher
from dispatch.settings import Settings
from tests.support.brokers import Monitor, RabbitMQ, Sentinel, make_certificate
from tests.support.servers import Redis, free_port
from tests.support.waiting import is_alive, until


@pytest.fixture(scope="module")
def rabbitmq():
    server = RabbitMQ()
    try:
        yield server.start()
    finally:
        server.remove()


@pytest.fixture
def sentinel(tmp_path):
    servers = Sentinel(tmp_path)
    yield servers
    servers.remove()


def wake(url, queue="default"):
    publisher = Publisher(Monitor(url).app)
    try:
        publisher.top_up([queue])
    finally:
        publisher.close()


def check_outage(project, work, url, begin, end):
    """A card runs through the outage and another starts in it. Afterwards the node does all that it did before."""
    project.env["DISPATCH_BROKER_URL"] = url
    monitor = Monitor(url)
    for _ in range(3):
        wake(url)
    assert monitor.waiting_wake_ups("default") == 1
    project.node()
    until(lambda: not monitor.waiting_wake_ups("default"))
    board = project.board()
    run = work.submit(board, {"id": "before", "role": "held"})
    before = work.started()

    begin()
    work.submit(project.board(), {"id": "during", "role": "held"})
    work.started(2)
    end()

    monitor.wait_for_node()
    for _ in range(2):
        wake(url)
        until(lambda: not monitor.waiting_wake_ups("default"))
    until(lambda: monitor.active().keys() == {"before", "during"})
    assert "sesame" not in str([monitor.ask(command) for command in ("stats", "conf", "report")])
    with monitor.events() as events:
        assert "ok" in monitor.ask("revoke", task_id=monitor.active()["before"]["id"])
        until(lambda: any(event["type"] == "task-revoked" for event in events))
    assert run.card("before").state == "cancelled"
    until(lambda: not is_alive(before["pid"]))
    assert "sesame" not in "".join(file.read_text() for file in project.folder.parent.glob("*.log"))


def test_a_node_outlasts_a_restart_of_redis(project, work, redis):
    check_outage(project, work, redis.url, redis.kill, redis.start)


def test_a_wake_up_that_is_held_when_redis_dies_is_dropped_quietly(project, work, redis, tmp_path):
    project.env["DISPATCH_BROKER_URL"] = redis.url
    project.node("--concurrency=1")
    work.submit(project.board(), {"role": "held"})
    work.started()
    # The node is full, so it holds this wake-up, or else the submit's.
    wake(redis.url)
    Monitor(redis.url).wait_for_node()
    redis.kill()
    log = tmp_path / "project-0.log"
    until(lambda: "broker_down" in log.read_text())
    assert '"level": "error"' not in log.read_text()


def test_a_node_outlasts_a_restart_of_rabbitmq(project, work, rabbitmq):
    check_outage(project, work, rabbitmq.url, rabbitmq.kill, rabbitmq.start)


def test_runs_complete_although_redis_loses_its_data_and_then_dies(served, redis, work):
    served.node("--queues", "first")
    served.node("--queues", "second")
    for fault in ("flush", "kill"):
        waits = {"id": fault, "code": f"mark(card, 'start'); wait_for(card, '{fault}')"}
        items = {"id": f"after-{fault}", "role": "quick", "for_each": list(range(25)), "depends_on": [fault]}
        run = work.submit(
            served.board(), waits, items, evaluate={"queue": "first"}, quick={"queue": "second"}
        )
        work.started(path=fault)
        getattr(redis, fault)()
        work.release(fault)
        assert run.wait(90).status == "completed"
    assert len(work.marks("start")) == 52

    done = served.run("submit", *work.arguments({"role": "quick"}, quick={"queue": "second"}))
    assert "cannot be reached" in done.stderr
    assert "stored" in done.stderr
    assert served.board().run(done.stdout.strip()).wait(90).status == "completed"


def test_a_node_follows_the_sentinels_to_a_new_master(project, work, sentinel):
    # Like a machine that has died, a frozen master closes no connection.
    freeze = partial(sentinel.master.process.send_signal, signal.SIGSTOP)
    check_outage(project, work, sentinel.url, freeze, lambda: None)


def test_mistakes_in_a_sentinel_url_are_explained(project, sentinel):
    with pytest.raises(BadInput, match="is a sentinel\\. Write sentinel://"):
        wake(f"redis://:watch-sesame@127.0.0.1:{sentinel.port}")
    with pytest.raises(BrokerDown, match="Check the addresses, master_name") as refusal:
        wake(sentinel.url.replace("=main", "=other"))
    assert "sesame" not in str(refusal.value)


def test_a_node_that_the_broker_refuses_runs_cards_and_says_so_once(project, work, tmp_path):
    server = Redis("--user", "keys-only", "on", ">open-sesame", "~*", "+@all", "resetchannels").start()
    try:
        project.env["DISPATCH_BROKER_URL"] = server.url.replace("//", "//keys-only:open-sesame@")
        project.node()
        assert work.finish(project.board(), {"role": "quick"}).wait().status == "completed"
        with RedisClient(server.host, server.port) as client:
            until(
                lambda: client.info("commandstats").get("cmdstat_psubscribe", {}).get("rejected_calls", 0) > 2
            )
    finally:
        server.kill()
    [warning] = [
        line for line in (tmp_path / "project-0.log").read_text().splitlines() if '"info"' not in line
    ]
    assert "broker_down" in warning
    assert "permissions" in warning


def test_rabbitmqs_certificate_and_name_are_checked(project, rabbitmq):
    url = f"amqps://dispatch:open-sesame@127.0.0.1:{rabbitmq.tls_port}"
    trusted = f"{url}?ssl_ca_certs={rabbitmq.certificate}"
    wake(trusted, "tls")
    with pytest.raises(BrokerDown, match=r"certificate verify failed.*not trusted.*ssl_ca_certs"):
        wake(url, "tls")
    with pytest.raises(BrokerDown, match=r"Hostname mismatch.*for another name"):
        wake(trusted.replace("127.0.0.1", "localhost"), "tls")
    with pytest.raises(BrokerDown, match="ACCESS_REFUSED"):
        wake(trusted.replace("open-", "shut-"), "tls")


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("rediscluster://:sesame@host", "Redis Cluster is not supported"),
        ("sqs://key:sesame@", "sqs:// is not a broker that Dispatch is tested with"),
        ("sesame", "should be the URL of Redis"),
        ("amqp://me:sesame@one;amqp://me:sesame@two", "only sentinel:// may list several servers"),
        ("redis://:sesame/1@host", "bad host or port"),
        ("redis://:12/sesame@host", "bad host or port"),
        ("redis://:12?sesame@host", "bad host or port"),
        ("amqp://me:12#sesame@host", "bad host or port"),
        ("redis://:sesame@host/dispatch", "the database should be a number"),
        ("sentinel://:sesame@host?master_name", "master_name has no value"),
        ("redis://:sesame@host?ssl_ca_certs=ca.pem", 'redis:// has no option "ssl_ca_certs"'),
        ("rediss://:sesame@host?ssl_cert_reqs=yes", "should be required or none"),
        ("sentinel://:sesame@host", "master_name=NAME"),
        ("sentinel://:sesame@one;sentinel://:other@two?master_name=main", "should agree"),
        ("sentinel://:sesame@one;redis://two?master_name=main", "should start with sentinel://"),
    ],
)
def test_an_untested_broker_or_option_is_refused_by_name(url, message):
    with pytest.raises(BadInput) as refusal:
        Settings.load(broker_url=url)
    assert message in str(refusal.value)
    assert "sesame" not in str(refusal.value)


def test_a_redis_that_is_a_cluster_is_refused(project, tmp_path):
    options = ["--cluster-enabled", "yes", "--cluster-port", str(free_port()), "--dir", str(tmp_path)]
    server = Redis(*options).start()
    try:
        refused = project.run("worker", "--broker-url", server.url, code=None)
    finally:
        server.kill()
    assert refused.returncode
    assert "Redis Cluster is not supported" in refused.stderr


def test_redis_with_a_password_and_tls(project, work, tmp_path):
    certificate, key = make_certificate(tmp_path)
    tls = f"--port 0 --tls-port {{port}} --tls-auth-clients no --tls-cert-file {certificate} --tls-key-file {key}"
    server = Redis(*tls.split(), "--requirepass", "open-sesame").start()
    try:
        url = f"rediss://:open-sesame@127.0.0.1:{server.port}/0"
        files = work.arguments({"role": "quick"})
        untrusted = project.run("submit", *files, "--broker-url", url).stderr
        assert "not trusted" in untrusted and "option ssl_ca_certs" in untrusted

        project.env["DISPATCH_BROKER_URL"] = url = f"{url}?ssl_ca_certs={certificate}"
        refused = project.run(
            "submit", *files, "--broker-url", url.replace("open-sesame", "shut-sesame")
        ).stderr
        assert "password" in refused
        with pytest.raises(BrokerDown, match="Hostname mismatch"):
            wake(url.replace("127.0.0.1", "localhost"))
        project.node()
        Monitor(url).wait_for_node()
        assert project.json("submit", *files, "--wait")["status"] == "completed"
        logs = "".join(file.read_text() for file in tmp_path.glob("*.log"))
        assert "sesame" not in untrusted + refused + logs
    finally:
        server.kill()
