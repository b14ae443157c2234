"""What a model request sends, and which way it goes."""

import gzip
import os
import ssl
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from agents_app import llm
from agents_app.llm.providers import client

from .support import DONE, HELLO, Heard, delta, run

ANSWER = delta(content="Hi") + delta("stop") + DONE


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    client.tls_context.cache_clear()
    yield
    client.tls_context.cache_clear()
    client._proxy_for.cache_clear()


@asynccontextmanager
async def serving(body=ANSWER, tls=None, **response):
    async def answer(request):
        await request.read()
        server.peers.add(request.transport.get_extra_info("peername"))
        server.seen.append(request)
        return web.Response(body=body, content_type="text/event-stream", **response)

    server = RawTestServer(answer)
    server.seen, server.peers = [], set()
    await server.start_server(ssl=tls)
    async with server:
        yield server


async def said(url, **config):
    config, heard = llm.ModelConfig(model="small", base_url=str(url), **config), Heard()
    await llm.stream(config, llm.ModelRequest(HELLO), heard)
    return heard.said


def test_keys_share_a_connection_and_nothing_else(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))

    async def check():
        async with serving(headers={"Set-Cookie": "tenant=a"}) as server:
            for key in ("a", "b", ""):
                await said(f"http://localhost:{server.port}/v1", api_key=key)
        return server.seen, server.peers

    seen, peers = run(check())
    assert [one.headers.get("Authorization") for one in seen] == ["Bearer a", "Bearer b", None]
    assert not any("Cookie" in one.headers for one in seen)
    assert len(peers) == 1


def test_a_compressed_answer_is_read_and_a_query_is_kept():
    async def check():
        async with serving(gzip.compress(ANSWER), headers={"Content-Encoding": "gzip"}) as server:
            assert await said(f"http://127.0.0.1:{server.port}/a%2Fb?sig=x%2By%26z") == "Hi"
        assert server.seen[0].raw_path == "/a%2Fb/chat/completions?sig=x%2By%26z"

    run(check())


def test_a_redirect_is_not_followed():
    async def check():
        async with serving(b"", status=307, headers={"Location": "/elsewhere"}) as server:
            with pytest.raises(llm.ModelError, match="base URL looks wrong"):
                await said(server.make_url("/v1"))
        assert len(server.seen) == 1

    run(check())


@pytest.mark.parametrize(
    ("variable", "host", "exempt", "proxied"),
    [
        ("HTTP_PROXY", "localhost", "", True),
        ("ALL_PROXY", "localhost", "host, .localhost, localhost:1, https://localhost, [", True),
        ("HTTP_PROXY", "127.0.0.1", "10.0.0.0/8,::1", True),
        ("HTTPS_PROXY", "localhost", "", False),
        ("HTTP_PROXY", "localhost", "example.test, *", False),
        ("HTTP_PROXY", "localhost", "example.test, LocalHost", False),
        ("HTTP_PROXY", "localhost", "http://localhost:{port}", False),
        ("HTTP_PROXY", "127.0.0.1", "127.0.0.0/8", False),
    ],
)
def test_the_environment_names_the_proxy(monkeypatch, variable, host, exempt, proxied):
    async def check():
        async with serving() as proxy, serving() as model:
            monkeypatch.setenv(variable, f"me:secret@127.0.0.1:{proxy.port}")
            monkeypatch.setenv("NO_PROXY", exempt.format(port=model.port))
            assert await said(f"http://{host}:{model.port}/v1") == "Hi"
        (request,) = (proxy if proxied else model).seen
        assert ("Proxy-Authorization" in request.headers) == proxied

    run(check())


def test_a_certificate_must_be_trusted(tmp_path, monkeypatch):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=model")
    now, day, pem = datetime.now(UTC), timedelta(days=1), serialization.Encoding.PEM
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := tmp_path / "model.pem").write_bytes(certificate.public_bytes(pem) + secret)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(path)

    async def check():
        async with serving(tls=tls) as server:
            with pytest.raises(llm.ModelError, match="could not be reached"):
                await said(f"https://localhost:{server.port}/v1")
            monkeypatch.setenv("SSL_CERT_FILE", str(path))
            client.tls_context.cache_clear()
            assert await said(f"https://localhost:{server.port}/v1") == "Hi"

    run(check())
