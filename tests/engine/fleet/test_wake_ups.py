"""What is published to the broker."""

import json

import fakeredis
import pytest
from kombu.transport.redis import Channel

from dispatch.fleet.celery.app import App
from dispatch.fleet.celery.publisher import BrokerDown, Publisher
from dispatch.settings import Settings


@pytest.fixture
def server(monkeypatch):
    server = fakeredis.FakeServer()
    monkeypatch.setattr(Channel, "_create_client", lambda *_, **__: fakeredis.FakeRedis(server=server))
    return server


@pytest.fixture
def publisher(project, server):
    return Publisher(App(Settings.load(broker_url="redis://127.0.0.1:1")))


def test_wake_ups_are_empty_json_and_do_not_pile_up(server, publisher):
    for _ in range(3):
        publisher.top_up(["judges"])
    queued = [
        json.loads(each) for each in fakeredis.FakeRedis(server=server).lrange("dispatch.judges", 0, -1)
    ]
    assert [(each["content-type"], each["headers"]["argsrepr"]) for each in queued] == [
        ("application/json", "()")
    ]


def test_publishing_recovers_after_an_outage(server, publisher):
    server.connected = False
    with pytest.raises(BrokerDown):
        publisher.top_up(["judges"])
    server.connected = True
    publisher.top_up(["judges"])
    assert fakeredis.FakeRedis(server=server).llen("dispatch.judges") == 1
