"""What is published to the broker."""

import json

import fakeredis
import pytest
from kombu.transport.redis import Channel

from dispatch.fleet.broker import BrokerDown, Publisher
from dispatch.settings import Settings


@pytest.fixture
def server(monkeypatch):
    server = fakeredis.FakeServer()
    monkeypatch.setattr(Channel, "_create_client", lambda *_, **__: fakeredis.FakeRedis(server=server))
    return server


@pytest.fixture
def publisher(project, server):
    return Publisher(Settings.load(broker_url="redis://127.0.0.1:1"))


def test_wake_ups_are_empty_json_and_never_more_than_was_asked_for(server, publisher):
    for wanted in (3, 2, 4):
        publisher.top_up({"judges": wanted})
    queued = [
        json.loads(each) for each in fakeredis.FakeRedis(server=server).lrange("dispatch.judges", 0, -1)
    ]
    assert [(each["content-type"], each["headers"]["argsrepr"]) for each in queued] == [
        ("application/json", "()")
    ] * 4


def test_publishing_recovers_after_an_outage(server, publisher):
    server.connected = False
    with pytest.raises(BrokerDown):
        publisher.top_up({"judges": 1})
    server.connected = True
    publisher.top_up({"judges": 1})
    assert fakeredis.FakeRedis(server=server).llen("dispatch.judges") == 1
