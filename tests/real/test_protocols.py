"""A real server, named by the scheme of another."""

import ssl

import pytest

from tests.exporters.stand_ins import Target
from tests.real import lab
from tests.real.clusters import HEALTHY_PAGE
from tests.real.lab.tls import self_signed_certificate


def said(kvdoctor, url):
    result = kvdoctor.check("--url", url, "--timeout=3s")
    assert (result.json["status"], result.findings) == ("unknown", [])
    return result.json["not_checked"][0]["why"]


@pytest.mark.parametrize("scheme", ["http", "https", "lm", "rediss"])
def test_redis(start, kvdoctor, scheme):
    redis = start(lab.Redis())
    assert f"name it as redis://{redis.address}" in said(kvdoctor, f"{scheme}://{redis.address}")


@pytest.mark.parametrize("scheme", ["redis", "https", "lm"])
def test_a_web_server(start, kvdoctor, scheme):
    server = start(lab.Prometheus({}))
    assert f"name it as http://{server.address}" in said(kvdoctor, f"{scheme}://{server.address}")


def test_tls(start, kvdoctor):
    redis = start(lab.Redis(tls=True))
    assert "another protocol, TLS" in said(kvdoctor, f"http://{redis.address}")


def test_the_zeromq_port_of_an_mp_server(start, kvdoctor):
    server = start(lab.MPServer())
    assert "--http-port" in said(kvdoctor, f"http://127.0.0.1:{server.zmq_port}")


def test_https_is_read_only_with_its_certificate(start, kvdoctor, tmp_path):
    certificate, key = self_signed_certificate(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    engine = Target({"/metrics": HEALTHY_PAGE.read_text(), "/health": ""})
    engine.socket = context.wrap_socket(engine.socket, server_side=True)
    url = f"https://{start(engine).address}"

    assert "pass --ca-file" in said(kvdoctor, url)
    assert kvdoctor.check("--url", url, "--ca-file", certificate, "--window=0").json["status"] == "ok"
