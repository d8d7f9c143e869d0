"""A private authority is named, with the setting that trusts it. Every server is our own, on loopback."""

import ssl

import pytest

from dispatch import BadInput, Board, StoreUnavailable
from dispatch.fleet.webhooks import WebhookSender
from dispatch.settings import Settings
from tests.engine.stores import HandDriven, commit, completed, stages
from tests.support.brokers import make_certificate
from tests.support.model_server import ModelServer
from tests.support.servers import Postgres
from workers.llm import AccessRefused
from workers.pipelines.adapters.calls import infrastructure_error
from workers.pipelines.faults import fault_of

ADVICE = "The server's certificate is not trusted. If a private authority signed it, give the full path of its file in"
ASK = """
import openai
client = openai.OpenAI(base_url={url!r}, api_key="dummy", max_retries=0)
output = client.chat.completions.create(model="m", messages=[]).choices[0].message.content
"""


@pytest.fixture(scope="module")
def certificate_and_key(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def server(certificate_and_key, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*certificate_and_key)
    with ModelServer(tls=tls) as started:
        yield started


def test_a_functions_own_model_client(server, board, work):
    code = ASK.format(url=server.url)
    card = work.finish(board, {"code": code}).card("s0")
    assert card.error.message == f"APIConnectionError: Connection error. {ADVICE} SSL_CERT_FILE."


def test_an_agents_or_a_tools_own_model_client(server):
    with pytest.raises(Exception, match="Connection error") as raised:
        exec(ASK.format(url=server.url), {})
    assert fault_of(raised.value)["message"].endswith(f"{ADVICE} SSL_CERT_FILE.")
    of_tool = infrastructure_error(raised.value)
    assert isinstance(of_tool, AccessRefused)
    of_tool.__cause__ = raised.value
    assert fault_of(of_tool)["message"].count(ADVICE) == 1


def test_hermes_and_its_cure_in_the_env_file(server, certificate_and_key, board, project):
    config = {
        "gateway_url": server.root,
        "token_env": "HERMES_SESSION",
        "live_ack": True,
        "profile": "herdev",
    }
    files = (
        {"stages": [{"id": "a", "role": "herdev"}]},
        {"roles": {"herdev": {"adapter": "hermes-live", "mode": "live", "config": config}}},
    )

    def refusal(authority):
        project.write(".env", f"HERMES_SESSION=dummy-token\nSSL_CERT_FILE={authority}\n")
        with pytest.raises(BadInput) as raised, Board.open(home=project.home) as fresh:
            fresh.check(*files)
        return str(raised.value)

    assert f"{ADVICE} SSL_CERT_FILE" in refusal("")
    assert "SSL_CERT_FILE names typo.pem" in refusal("typo.pem")
    # The connection is made, and what answers is not Hermes.
    assert "HTTP" in refusal(certificate_and_key[0])


def test_a_webhook(server, project, monkeypatch, caplog):
    monkeypatch.setenv("DISPATCH_WEBHOOK_SECRET", "whsec_c2lnbmluZy1rZXktZm9yLXRlc3Rz")
    driven = HandDriven(f"sqlite:///{project.folder}/store.sqlite")
    sender = WebhookSender(Settings.load(webhook_url=server.root), driven.store, is_local=False)
    sender.start()
    driven.submit(stages("only"))
    node = driven.node()
    commit(node, completed(*commit(node, slots=1)))
    sender.deliver()
    driven.store.database.close()
    assert [record.error for record in caplog.records] == [f"ConnectError. {ADVICE} SSL_CERT_FILE."]


def test_the_store(certificate_and_key, project, request, tmp_path):
    postgres = Postgres()
    postgres.use_tls(*certificate_and_key)
    request.addfinalizer(postgres.start().remove)
    url = f"{postgres.new_database()}?sslmode=verify-full&sslrootcert="
    other_authority, _ = make_certificate(tmp_path)
    for authority, said in ((other_authority, ADVICE), (tmp_path / "typo.pem", "does not exist. Give")):
        with (
            pytest.raises(StoreUnavailable, match=f"{said}.* option sslrootcert"),
            Board.open(store_url=f"{url}{authority}") as board,
        ):
            board.runs()
    with Board.open(store_url=f"{url}{certificate_and_key[0]}") as board:
        assert board.runs() == []
