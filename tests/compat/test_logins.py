"""Logging in by certificate, and through a load balancer."""

import contextlib
import socket
import struct

import pika
import pytest
from certificates import END_ENTITY, Certificates
from node import wait_for
from pika.exceptions import AMQPConnectionError

EXTERNAL = ("auth_mechanisms.1 = PLAIN", "auth_mechanisms.2 = EXTERNAL")
VERIFY = "ssl_options.verify = verify_peer"
GREETING = b"AMQP\0\0\x09\x01"


@pytest.fixture
def certificates(tmp_path, monkeypatch):
    monkeypatch.setenv("PLUGINS", "rabbitmq_auth_mechanism_ssl")
    made = Certificates(tmp_path)
    made.issue("server")
    return made


def by_certificate(certificates, identity):
    options = pika.SSLOptions(certificates.context(identity), "localhost")
    credentials = pika.credentials.ExternalCredentials()
    return pika.BlockingConnection(
        pika.ConnectionParameters("127.0.0.1", certificates.port, credentials=credentials, ssl_options=options)
    )


def add_user(node, name):
    node.ctl("add_user", name, "unused")
    node.ctl("clear_password", name)
    node.ctl("set_permissions", name, ".*", ".*", ".*")


@pytest.mark.parametrize(
    "conf, user",
    [
        ([], r"EMAILADDRESS=b@shop.example,CN=billing,O=Shop\,Inc,C=DE"),
        (["ssl_cert_login_from = common_name"], "billing"),
        (
            ["ssl_cert_login_from = subject_alt_name", "ssl_cert_login_san_type = dns", "ssl_cert_login_san_index = 1"],
            "billing.example",
        ),
        (
            ["ssl_cert_login_from = subject_alt_name", "ssl_cert_login_san_type = uri", "ssl_cert_login_san_index = 0"],
            "spiffe://shop/billing",
        ),
    ],
)
def test_a_certificate_names_the_user(own_node, certificates, conf, user):
    names = f"{END_ENTITY},URI:spiffe://shop/billing,DNS:billing.example"
    certificates.issue("billing", extensions=names, subject="/C=DE/O=Shop,Inc/CN=billing/emailAddress=b@shop.example")
    certificates.issue("nobody")
    node = own_node(*certificates.conf(), VERIFY, *EXTERNAL, *conf)
    add_user(node, user)
    by_certificate(certificates, "billing").close()
    pytest.raises(AMQPConnectionError, by_certificate, certificates, "nobody")


@pytest.mark.parametrize(
    "conf, identity",
    [
        ([VERIFY], "billing"),
        (EXTERNAL, "billing"),
        ([*EXTERNAL, VERIFY, "ssl_options.fail_if_no_peer_cert = false"], None),
    ],
    ids=["not configured", "not verified", "not shown"],
)
def test_external_needs_the_setting_and_a_verified_certificate(own_node, certificates, conf, identity):
    certificates.issue("billing")
    add_user(own_node(*certificates.conf(), *conf), "CN=billing")
    pytest.raises(AMQPConnectionError, by_certificate, certificates, identity)


def answer_to_guest(link, mechanism="PLAIN"):
    """What the broker says to `guest`, on a socket to which the protocol's header has been sent."""
    assert link.recv(4096)[0] == 1
    properties = {"capabilities": {"authentication_failure_close": True}}
    link.sendall(pika.frame.Method(0, pika.spec.Connection.StartOk(properties, mechanism, b"\0guest\0guest")).marshal())
    reply = link.recv(4096)
    return pika.frame.decode_frame(reply)[1].method.NAME if reply else None


def test_a_mechanism_that_is_not_listed_cannot_be_used(own_node):
    node = own_node("auth_mechanisms.1 = AMQPLAIN")
    with socket.create_connection(("127.0.0.1", node.port)) as link:
        link.sendall(GREETING)
        assert answer_to_guest(link) != "Connection.Tune"


def version_1(ip):
    return f"PROXY TCP4 {ip} 127.0.0.1 40000 5672\r\n".encode()


def version_2(ip):
    fields = socket.inet_aton(ip) + socket.inet_aton("127.0.0.1") + struct.pack(">HH", 40000, 5672) + b"\x04\0\x01\0"
    return b"\r\n\r\n\0\r\nQUIT\n\x21\x11" + struct.pack(">H", len(fields)) + fields


@pytest.mark.beyond
@pytest.mark.parametrize("header", [version_1, version_2])
@pytest.mark.parametrize("over_tls", [False, True])
def test_the_proxy_protocol_gives_the_clients_own_address(own_node, certificates, header, over_tls):
    """So `guest` is refused from elsewhere. RabbitMQ goes by the address of the proxy, and lets it in."""
    node = own_node("proxy_protocol = true", *certificates.conf())
    for ip, answer in [("192.0.2.7", "Connection.Close"), ("127.0.0.1", "Connection.Tune")]:
        link = socket.create_connection(("127.0.0.1", certificates.port if over_tls else node.port))
        link.sendall(header(ip))
        with certificates.context().wrap_socket(link, server_hostname="localhost") if over_tls else link as link:
            link.sendall(GREETING)
            assert answer_to_guest(link) == answer
    log = (node.dir / "out").read_text()
    assert "192.0.2.7:40000" in log and "ctl add_user" in log and "RABBITMQ_DEFAULT_USER" in log


@pytest.mark.beyond
@pytest.mark.parametrize(
    "first",
    [GREETING * 3, b"", version_2("192.0.2.7")[:14] + b"\xff\xff" + bytes(5000)],
    ids=["none", "silent", "huge"],
)
def test_a_connection_without_a_good_proxy_header_is_closed(own_node, first):
    node = own_node("proxy_protocol = true", "handshake_timeout = 500")
    with socket.create_connection(("127.0.0.1", node.port)) as link:
        link.sendall(first)
        wait_for(lambda: "header" in (node.dir / "out").read_text())
        with contextlib.suppress(ConnectionResetError):
            assert link.recv(1) == b""
