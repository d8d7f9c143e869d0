"""Redis only carries wake-ups, so losing it loses nothing."""

import subprocess

import pytest

from tests.support.servers import Redis
from tests.support.waiting import until


@pytest.mark.parametrize("fault", ["kill", "flush"])
def test_a_run_completes_although_redis_is_lost_in_the_middle(served, redis, work, fault):
    served.node("--queues", "first")
    served.node("--queues", "second")
    stages = [
        {"id": "a", "role": "held"},
        {"role": "quick", "for_each": list(range(50)), "depends_on": ["a"]},
    ]
    run = work.submit(served.board(), *stages, held={"queue": "first"}, quick={"queue": "second"})
    work.started()
    getattr(redis, fault)()
    work.release()
    until(lambda: run.card("a").state == "completed")
    if fault == "kill":
        redis.start()
    assert run.wait(90).status == "completed"
    assert len(work.marks("start")) == 51


def test_a_submit_while_the_broker_is_down_is_stored_and_runs_when_it_is_back(served, redis, work):
    served.node()
    redis.kill()
    done = served.run("submit", *work.arguments({"role": "quick"}))
    assert "cannot be reached" in done.stderr
    assert "stored" in done.stderr
    redis.start()
    assert served.json("poll", done.stdout.strip(), "--wait")["status"] == "completed"


def test_redis_with_a_password_and_tls(project, work, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    new = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*new.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = f"--port 0 --tls-port {{port}} --tls-auth-clients no --tls-cert-file {certificate} --tls-key-file {key}"
    server = Redis(*tls.split(), "--requirepass", "open-sesame").start()
    try:
        url = f"rediss://:open-sesame@127.0.0.1:{server.port}/0"
        files = work.arguments({"role": "quick"})
        untrusted = project.run("submit", *files, "--broker-url", url).stderr
        assert "certificate verify failed" in untrusted

        project.env["DISPATCH_BROKER_URL"] = url = f"{url}?ssl_ca_certs={certificate}"
        refused = project.run(
            "submit", *files, "--broker-url", url.replace("open-sesame", "shut-sesame")
        ).stderr
        assert "password" in refused
        project.node()
        assert project.json("submit", *files, "--wait")["status"] == "completed"
        logs = "".join(file.read_text() for file in tmp_path.glob("*.log"))
        assert "sesame" not in untrusted + refused + logs
    finally:
        server.kill()
