"""A live role that cannot work is refused before anything is created."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from dispatch import BadInput
from tests.hermes.fake_hermes import TOKEN, FakeHermes
from tests.support.servers import free_port
from workers.hermes.checks import check_live_config, local_problems
from workers.hermes.config import HermesConfig


def refusal(on_fake, **config):
    with pytest.raises(BadInput) as refused:
        on_fake.submit(**config)
    assert (on_fake.board.runs(), on_fake.fake.cards) == ([], {})
    return str(refused.value)


def test_live_needs_its_acknowledgement_and_a_board_and_profile_in_hermes(either, fake):
    assert "live_ack: must be true" in refusal(either, live_ack=False)
    assert fake.calls == []
    assert "board 'typo' does not exist" in refusal(either, board="Typo")
    assert "cannot name a Hermes board" in refusal(either, board="../x")
    fake.profiles = ["herdev"]
    assert 'in Hermes, unknown profile "herwiki"' in refusal(either)


def test_a_bad_program_or_home_is_refused_without_starting_hermes(cli, fake, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    (plain := tmp_path / "plain").touch()
    cases = [
        ({"hermes_bin": None}, "hermes_bin: must be the absolute path"),
        ({"hermes_bin": "hermes"}, "hermes_bin: must be the absolute path"),
        ({"hermes_bin": f"{fake.program} --yolo"}, "no program to run"),
        ({"hermes_bin": str(plain)}, "no program to run"),
        ({"hermes_bin": str(empty)}, "no program to run"),
        ({"env": {}}, "must set HERMES_HOME"),
        ({"env": {"HERMES_HOME": "relative"}}, "must set HERMES_HOME"),
        ({"env": {"HERMES_HOME": str(tmp_path / "typo")}}, "is not a Hermes home"),
        ({"env": {"HERMES_HOME": str(empty)}}, "is not a Hermes home"),
        ({"env": {"HERMES_HOME": str(fake.home / "profiles" / "herwiki")}}, "is a profile's home"),
        ({"env": {"HERMES_HOME": str(fake.home), "HERMES_KANBAN_DB": "x"}}, "cannot set HERMES_KANBAN_DB"),
        ({"profile": "herdev"}, 'Hermes has no profile "herdev"'),
        ({"workspace": f"dir:{tmp_path}/typo"}, "workspace: there is no folder"),
        ({"workspace_root": f"{tmp_path}/typo"}, "workspace_root: there is no folder"),
    ]

    for config, expected in cases:
        assert expected in refusal(cli, **config)
    assert fake.calls == []
    assert not (tmp_path / "typo").exists()


def test_a_program_that_is_not_hermes_or_hangs_is_refused(cli, project):
    for script, expected in (("echo hello", "printed no JSON: hello"), ("sleep 60", "hermes: ")):
        (program := project.write("hermes", f"#!/bin/sh\n{script}\n")).chmod(0o755)
        timeout_ms = 200 if "sleep" in script else 30_000

        assert expected in refusal(cli, hermes_bin=str(program), preflight_timeout_ms=timeout_ms)


def test_a_bad_address_or_token_is_refused_and_no_token_is_shown(rest, fake, monkeypatch):
    monkeypatch.setenv("STALE", "an-old-secret")
    monkeypatch.setenv("PASTED", "two\nlines-of-secret")
    cases = [
        ({"gateway_url": None}, "gateway_url: is required"),
        ({"gateway_url": "127.0.0.1:9119"}, "should be the address"),
        ({"gateway_url": "http://me:secret@127.0.0.1"}, "should hold no password"),
        ({"gateway_url": f"http://127.0.0.1:{free_port()}"}, "does not answer"),
        ({"token_env": None}, "token_env: is required"),
        ({"token_env": "my-secret"}, "not the token"),
        ({"token_env": "UNSET"}, "the variable UNSET is not set"),
        ({"token_env": "STALE"}, "does not accept the token in STALE"),
        ({"token_env": "PASTED"}, "holds characters that a token cannot"),
    ]

    for config, expected in cases:
        assert expected in (message := refusal(rest, **config))
        assert "secret" not in message


def test_it_warns_when_nothing_is_dispatching(either, fake):
    assert either.submit().warnings == []
    fake.has_gateway = False

    assert "nothing is dispatching" in either.submit().warnings[0]


def test_the_token_reaches_neither_a_card_nor_the_store(rest, fake, project):
    run, task_id = rest.begin({"params": {"instruction": f"Use {TOKEN}."}})
    fake.complete(task_id, f"I saw {TOKEN}.")

    assert run.wait(60).cards[0].summary == "I saw [REDACTED]."
    assert TOKEN not in fake.cards[task_id]["task"]["body"]
    assert not any(TOKEN.encode() in file.read_bytes() for file in project.home.glob("store.sqlite*"))


def test_a_token_is_not_sent_in_clear_to_another_machine():
    said = []
    config = HermesConfig(gateway_url="http://hermes.invalid:9119", token_env="TOKEN", live_ack=True)

    check_live_config(SimpleNamespace(problem=lambda message, key: said.append(key), cards=[]), config)

    assert said == ["gateway_url"]
    assert "unencrypted" in local_problems(config, {"TOKEN": "set"})[0]


def test_a_loopback_call_does_not_go_to_a_proxy(rest, fake, tmp_path, monkeypatch):
    (tmp_path / "proxy").mkdir()
    with closing(FakeHermes(tmp_path / "proxy")) as proxy:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        _, task_id = rest.begin()

        assert (task_id in fake.cards, proxy.calls) == (True, [])


def test_a_process_that_hermes_forbids_to_write_is_refused(cli, fake, monkeypatch, tmp_path):
    for fenced in ("1", str(fake.home)):
        monkeypatch.setenv("HERMES_DELEGATED_CHILD_CONTEXT", fenced)
        assert "was started by a Hermes worker" in refusal(cli)
    lifted = {"HERMES_HOME": str(fake.home), "HERMES_DELEGATED_CHILD_CONTEXT": ""}
    assert "cannot set HERMES_DELEGATED_CHILD_CONTEXT" in refusal(cli, env=lifted)

    monkeypatch.setenv("HERMES_DELEGATED_CHILD_CONTEXT", another := str(tmp_path / "another-home"))
    monkeypatch.setenv("TEST_CLOUD_KEY", "not for Hermes")
    cli.submit()
    assert fake.environment["HERMES_DELEGATED_CHILD_CONTEXT"] == another
    assert "TEST_CLOUD_KEY" not in fake.environment
