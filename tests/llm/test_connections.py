"""Proxies and certificates. Every server here is a scripted one on loopback."""

import ssl
import subprocess

import pytest

from tests.support.model_server import ModelServer
from workers.base.addresses import is_loopback, proxy_bypass, travels_in_clear
from workers.llm import AccessRefused, make_model, resolve_model

QUESTION = [{"role": "user", "content": "How long is a fathom?"}]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize(("variable", "scheme"), [("HTTP_PROXY", "http"), ("ALL_PROXY", "socks5")])
def test_a_loopback_call_does_not_go_to_a_proxy(provider, variable, scheme, monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LAB_KEY", "dummy")
    with ModelServer(["direct"]) as server, ModelServer(["proxied"]) as proxy:
        for name in (variable, variable.lower()):
            monkeypatch.setenv(name, f"{scheme}://127.0.0.1:{proxy.port}")
        reply = make_model(resolve_model(server.model(provider=provider, api_key_env="LAB_KEY"))).complete(
            QUESTION
        )
        # A client for another machine can be made with that proxy, too. It is not called.
        make_model(resolve_model({"provider": provider, "model": "m", "api_key_env": "LAB_KEY"}))

    assert (reply.content, proxy.requests) == ("direct", [])


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_an_untrusted_certificate_is_named_and_not_retried(provider, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=lab"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    def ask():
        with ModelServer(tls=tls) as server:
            return make_model(resolve_model(server.model(provider=provider, api_key_env=None))).complete(
                QUESTION
            )

    with pytest.raises(AccessRefused, match=r"CERTIFICATE_VERIFY_FAILED.*SSL_CERT_FILE"):
        ask()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert ask().content == "ok"


def test_only_this_machines_addresses_are_loopback():
    ours = ["http://localhost:1", "http://127.0.0.2", "http://[::1]:1/v1", "http://0.0.0.0:1"]
    others = ["http://gpu-1", "http://10.0.0.1", "http://localhost.example", "http://127.0.0.1.example"]

    assert all(map(is_loopback, ours)) and not any(map(travels_in_clear, [*ours, "https://gpu-1"]))
    assert all(map(travels_in_clear, others))


def test_a_programs_exceptions_to_the_proxy_are_kept():
    bypass = proxy_bypass({"HTTP_PROXY": "http://proxy", "NO_PROXY": "lab"}, "http://127.0.0.2:1")

    assert bypass["no_proxy"] == bypass["NO_PROXY"] == "lab,localhost,127.0.0.1,::1,127.0.0.2"
    assert proxy_bypass({}) == {}


@pytest.mark.parametrize(
    ("provider", "key_header"), [("openai", "Authorization"), ("anthropic", "x-api-key")]
)
def test_an_sdks_own_headers_go_only_with_its_own_key(provider, key_header, monkeypatch):
    own_key = f"{provider.upper()}_API_KEY"
    monkeypatch.setenv(own_key, "own-key")
    monkeypatch.setenv("LAB_KEY", "lab-key")
    monkeypatch.setenv(f"{provider.upper()}_CUSTOM_HEADERS", f"X-Gateway: gate-1\n{key_header}: gate-2")
    with ModelServer() as server:
        for variable in ("LAB_KEY", own_key):
            make_model(resolve_model(server.model(provider=provider, api_key_env=variable))).complete(
                QUESTION
            )

    to_the_lab, with_its_own = (" ".join(request.headers.values()) for request in server.requests)
    assert "lab-key" in to_the_lab and "gate-" not in to_the_lab
    assert "gate-1" in with_its_own
