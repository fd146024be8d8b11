"""Certificates as operators make and renew them."""

import os
import signal

import pytest
from amqp_helpers import Client
from certificates import AUTHORITY, NEW_KEY, Certificates
from node import wait_for


@pytest.fixture
def certificates(tmp_path):
    return Certificates(tmp_path)


def log(node):
    return (node.dir / "out").read_text()


def test_intermediates_in_the_authorities_file_are_sent(own_node, certificates):
    certificates.issue("upper", extensions=AUTHORITY)
    certificates.issue("lower", by="upper", extensions=AUTHORITY)
    certificates.issue("server", by="lower")
    certificates.join("all.pem", "ca.pem", "upper.pem", "lower.pem")
    own_node(*certificates.conf(authorities="all.pem"))
    assert certificates.served() == "server"


def test_an_encrypted_key_is_opened_with_its_password(own_node, certificates):
    certificates.issue("server")
    certificates.openssl("pkcs8 -topk8 -in server.key -out locked.key -passout pass:plum")
    own_node(*certificates.conf(key="locked.key"), "ssl_options.password = plum")
    assert certificates.served() == "server"


@pytest.fixture
def old_certificates(certificates):
    certificates.openssl(f"req {NEW_KEY} -keyout server.key -out server.csr -subj /CN=localhost")
    certificates.openssl("x509 -req -in server.csr -CA ca.pem -CAkey ca.key -out server.pem")
    if "Version: 1" not in certificates.openssl("x509 -in server.pem -text"):
        pytest.skip("from 3.2 on, OpenSSL makes version 3 by default")
    return certificates


def test_a_version_1_certificate_is_served(own_node, old_certificates):
    own_node(*old_certificates.conf())
    assert old_certificates.served() == "localhost"


@pytest.mark.beyond
def test_the_log_says_how_to_reissue_a_clients_version_1_certificate(own_node, old_certificates):
    node = own_node(*old_certificates.conf(), "ssl_options.verify = verify_peer")
    with pytest.raises(OSError), old_certificates.dial("server") as link:
        link.recv(1)
    wait_for(lambda: "version 1" in log(node) and "-extfile" in log(node))


@pytest.mark.beyond
def test_a_renewed_certificate_is_served_and_a_bad_one_is_not(own_node, certificates):
    certificates.issue("middle", extensions=AUTHORITY)
    for name, issuer in [("first", "ca"), ("renewed", "middle")]:
        certificates.issue(name, by=issuer)
    certificates.join("both.pem", "first.pem", "first.key")
    node = own_node(*certificates.conf("both.pem", "both.pem"))

    with certificates.dial() as older:
        certificates.join("both.pem", "renewed.pem", "first.key")
        wait_for(lambda: "keeps its old certificates: the key in" in log(node), 30)
        assert certificates.served() == "first"

        certificates.join("both.pem", "renewed.pem", "middle.pem", "renewed.key")
        wait_for(lambda: "reloaded the certificates" in log(node), 30)
        assert certificates.served() == "renewed"
        older.sendall(b"AMQP\0\0\x09\x01")
        assert older.recv(1) == b"\x01"


@pytest.mark.beyond
def test_sighup_reloads_certificates(own_node, certificates):
    certificates.issue("server")
    node = own_node(*certificates.conf())
    os.kill(node.pid, signal.SIGHUP)
    wait_for(lambda: "reloaded the certificates" in log(node))
    assert certificates.served() == "server"


@pytest.mark.beyond
def test_sighup_does_not_stop_the_broker(own_node):
    node = own_node()
    mq = Client(node)
    os.kill(node.pid, signal.SIGHUP)
    wait_for(lambda: "SIGHUP" in log(node))
    mq.sync()
