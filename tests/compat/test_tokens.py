"""Logging in with OAuth 2 tokens."""

import hashlib
import hmac
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from certificates import Certificates
from node import Node, wait_for
from pika.exceptions import AMQPConnectionError, ChannelClosedByBroker, ConnectionClosedByBroker
from services import EVERYTHING, Service, Signer, encoded

OAUTH = ("auth_backends.1 = internal", "auth_backends.2 = oauth2", "auth_oauth2.resource_server_id = rabbitmq")


@pytest.fixture(scope="module", autouse=True)
def plugin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLUGINS", "rabbitmq_auth_backend_oauth2")
        yield


@pytest.fixture(scope="module")
def signers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    return {name: Signer(folder, name, name) for name in Signer.KINDS} | {"other": Signer(folder, "other")}


@pytest.fixture(scope="module")
def token(signers):
    return signers["RS256"].token


@pytest.fixture(scope="module")
def broker(plugin, signers):
    started = Node(
        *OAUTH,
        *(f"auth_oauth2.signing_keys.{name} = {signers[name].pem}" for name in Signer.KINDS),
        "auth_oauth2.default_key = RS256",
        "auth_oauth2.preferred_username_claims.1 = email",
        "auth_oauth2.additional_scopes_key = realm.roles",
        "auth_oauth2.resource_server_type = broker",
        "auth_oauth2.scope_aliases.maker = rabbitmq.configure:*/made.*",
        "auth_oauth2.scope_aliases.1.alias = api://maker",
        "auth_oauth2.scope_aliases.1.scope = rabbitmq.configure:*/made.*",
    )
    yield started
    started.close()


def login(node, token):
    return node.connect(user="", password=token)


def refused(node, token):
    try:
        login(node, token).close()
    except AMQPConnectionError:
        return True
    return False


def may_declare(connection, queue):
    try:
        connection.channel().queue_declare(queue, durable=True)
    except ChannelClosedByBroker as error:
        assert error.reply_code == 403
        return False
    return True


def bearer(node, token, path="overview", method="GET", **options):
    return requests.request(method, f"{node.http}/api/{path}", headers={"Authorization": f"Bearer {token}"}, **options)


def test_a_tokens_scopes_are_its_permissions(broker, token):
    with login(broker, token(["rabbitmq.configure:%2F/shop.*", "other.configure:*/*"])) as connection:
        assert [may_declare(connection, name) for name in ("shop.orders", "billing.orders")] == [True, False]
    broker.connect().close()


def test_a_token_gains_nothing_by_the_name_of_an_internal_user(broker, token):
    modest = token(["rabbitmq.read:*/nothing", "rabbitmq.tag:management"], sub="guest")
    with login(broker, modest) as connection:
        assert not may_declare(connection, "guests")
    assert bearer(broker, modest, "users").status_code == 401
    assert bearer(broker, modest, "queues/%2F/guests", "PUT", json={"durable": True}).status_code == 401


@pytest.mark.parametrize("algorithm", ["RS256", "PS256", "ES256", pytest.param("EdDSA", marks=pytest.mark.beyond)])
def test_each_kind_of_key_signs(broker, signers, algorithm):
    assert not refused(broker, signers[algorithm].token())


def test_a_token_that_names_no_key_has_the_default(broker, token):
    assert not refused(broker, token(header={"kid": None}))


@pytest.mark.parametrize(
    "flaw",
    [{"lasts": -2}, {"aud": "other"}, {"aud": None}, {"scope": []}, {"scope": ["rabbitmq.read:other/*"]}]
    + [{"header": {"kid": "absent"}}, {"header": {"kid": "ES256"}}]
    + [pytest.param(flaw, marks=pytest.mark.beyond) for flaw in [{"exp": "never"}, {"nbf": 2**40}]],
    ids=str,
)
def test_a_bad_token_is_refused(broker, token, flaw):
    assert refused(broker, token(**flaw))


def test_only_the_keys_owner_can_sign(broker, signers, token):
    unsigned, by_hmac = (token(header={"alg": name}).rpartition(".")[0] for name in ("none", "HS256"))
    mac = hmac.digest(signers["RS256"].pem.read_bytes(), by_hmac.encode(), hashlib.sha256)
    for bad in [signers["other"].token(header={"kid": "RS256"}), f"{unsigned}.", f"{by_hmac}.{encoded(mac)}"]:
        assert refused(broker, bad)


@pytest.mark.parametrize(
    "claims",
    [
        {"scope": ["maker"]},
        {"scope": ["api://maker"]},
        {"scope": [], "realm": {"roles": ["maker"]}},
        {"scope": [], "authorization": {"permissions": [{"scopes": ["rabbitmq.configure:*/made.*"]}]}},
        {"scope": ["rabbitmq.configure:*/{team}.*"], "team": "made"},
        {
            "scope": [],
            "authorization_details": [
                {"type": "broker", "locations": ["cluster:rabbit*/queue:made.*"], "actions": ["configure"]},
                {"type": "broker", "locations": ["cluster:elsewhere"], "actions": ["configure"]},
                {"type": "other", "locations": ["cluster:rabbitmq"], "actions": ["configure"]},
            ],
        },
    ],
    ids=["alias", "indexed alias", "additional claim", "keycloak", "variable", "rich request"],
)
def test_scopes_are_found_wherever_providers_put_them(broker, token, claims):
    with login(broker, token(**claims)) as connection:
        assert [may_declare(connection, name) for name in ("made.here", "elsewhere")] == [True, False]


@pytest.mark.parametrize("scope, is_allowed", [("*/*/order.*", True), ("*/*/refund.*", False), ("*/*", False)])
def test_a_topic_exchange_needs_a_scope_with_the_routing_key(broker, token, scope, is_allowed):
    with login(broker, token([f"rabbitmq.write:{scope}"])) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.basic_publish("amq.direct", "order.paid", b"")
        if is_allowed:
            channel.basic_publish("amq.topic", "order.paid", b"")
        else:
            pytest.raises(ChannelClosedByBroker, channel.basic_publish, "amq.topic", "order.paid", b"")


@pytest.mark.beyond
def test_the_user_is_named_by_the_preferred_claim_or_else_the_subject(broker, token):
    """RabbitMQ calls the second one `unknown`."""
    tagged = ["rabbitmq.tag:management"]
    names = [bearer(broker, token(tagged, email=email), "whoami").json()["name"] for email in ("a@b.example", None)]
    assert names == ["a@b.example", "checkout"]


@pytest.mark.beyond
def test_a_token_runs_out_unless_it_is_renewed(broker, token):
    """RabbitMQ refuses new operations too, but lets the consumer go on."""
    renewed, left = (login(broker, token(lasts=4)) for _ in range(2))
    renewed.update_secret(token(), "renewal")
    channel = left.channel()
    channel.queue_declare("expiring", durable=True)
    channel.basic_consume("expiring", print)
    with pytest.raises(ChannelClosedByBroker, match="403"):
        channel.start_consuming()
    assert [may_declare(connection, "expiring") for connection in (renewed, left)] == [True, False]
    left.update_secret(token(), "late")
    assert may_declare(left, "expiring")


def test_a_renewal_can_narrow_rights(broker, token):
    with login(broker, token()) as connection:
        connection.update_secret(token(["rabbitmq.read:*/*"]), "less")
        assert not may_declare(connection, "narrowed")


@pytest.mark.parametrize("flaw", [{"email": "another@b.example"}, {"aud": "other"}], ids=str)
def test_a_bad_renewal_closes_the_connection(broker, token, flaw):
    connection = login(broker, token())
    with pytest.raises(ConnectionClosedByBroker, match="530"):
        connection.update_secret(token(**flaw), "swap")
        connection.channel()


def test_the_http_api_takes_a_token_with_a_tag(broker, token):
    assert [bearer(broker, token(scope)).status_code for scope in (["rabbitmq.tag:monitoring"], EVERYTHING)] == [
        200,
        401,
    ]
    maker = token(["rabbitmq.tag:management", "maker"])
    put = [bearer(broker, maker, f"queues/%2F/{name}", "PUT", json={"durable": True}) for name in ("made.web", "web")]
    assert [reply.status_code for reply in put] == [201, 401]


@pytest.mark.beyond
@pytest.mark.parametrize("user", ["guest", "outsider"])
def test_a_vhost_made_by_token_gives_no_internal_user_permissions(broker, token, user):
    administrator = token(["rabbitmq.tag:administrator"], sub=user)
    assert bearer(broker, administrator, f"vhosts/{user}", "PUT").status_code == 201
    assert bearer(broker, administrator, f"vhosts/{user}/permissions").json() == []


@pytest.mark.beyond
def test_a_console_session_ends_with_its_token(broker, token):
    browser = requests.Session()
    browser.post(f"{broker.http}/login", {"username": "-", "password": token(["rabbitmq.tag:management"], lasts=4)})
    assert browser.get(f"{broker.http}/api/whoami").json()["name"] == "checkout"
    wait_for(lambda: browser.get(f"{broker.http}/api/whoami").status_code == 401, 30)


def test_basic_auth_can_be_switched_off(own_node, signers, token):
    key = f"auth_oauth2.signing_keys.RS256 = {signers['RS256'].pem}"
    node = own_node(*OAUTH, key, "management.disable_basic_auth = true")
    assert requests.get(f"{node.http}/api/overview", auth=("guest", "guest")).status_code == 401
    assert bearer(node, token(["rabbitmq.tag:monitoring"])).ok


def test_each_audience_has_its_own_provider_and_prefix(own_node, signers):
    node = own_node(
        "auth_backends.1 = oauth2",
        *(
            f"auth_oauth2.oauth_providers.{name}.signing_keys.{name} = {signers[name].pem}"
            for name in ("RS256", "ES256")
        ),
        "auth_oauth2.resource_servers.shop.oauth_provider_id = RS256",
        "auth_oauth2.resource_servers.billing.oauth_provider_id = ES256",
    )

    def lets_in(signer, audience, prefix):
        return not refused(node, signers[signer].token([f"{prefix}.read:*/*"], aud=audience))

    assert lets_in("RS256", "shop", "shop") and lets_in("ES256", "billing", "billing")
    assert not lets_in("RS256", "billing", "billing") and not lets_in("RS256", "shop", "billing")
    pytest.raises(AMQPConnectionError, node.connect)


def test_only_the_algorithms_listed_are_taken(own_node, signers):
    keys = [f"auth_oauth2.signing_keys.{name} = {signers[name].pem}" for name in ("RS256", "ES256")]
    node = own_node(*OAUTH, *keys, "auth_oauth2.algorithms.1 = ES256")
    assert [refused(node, signers[name].token()) for name in ("RS256", "ES256")] == [True, False]


@pytest.fixture
def provider(tmp_path, signers):
    """An OpenID provider whose published keys are `provider.keys`."""
    certificates = Certificates(tmp_path)
    certificates.issue("server")

    def answer(path, _):
        if path == "/realm/.well-known/openid-configuration":
            return json.dumps({"issuer": f"{service.url}/realm", "jwks_uri": f"{service.url}/keys"})
        return json.dumps({"keys": service.keys})

    service = Service(answer, certificates)
    service.keys = [{"kty": "unheard of", "kid": "odd"}, signers["RS256"].jwk()]
    service.trust = f"auth_oauth2.https.cacertfile = {tmp_path}/ca.pem"
    service.conf = (*OAUTH, f"auth_oauth2.issuer = {service.url}/realm", service.trust)
    yield service
    service.close()


def test_keys_are_discovered_once_and_follow_a_rotation(own_node, provider, signers, token):
    node = own_node(*provider.conf)
    assert not refused(node, token()) and not refused(node, token())
    assert len(provider.asked("/keys")) == 1
    connection = login(node, token())
    provider.keys = [signers["other"].jwk()]
    connection.update_secret(signers["other"].token(), "rotated")
    assert may_declare(connection, "rotated")
    assert refused(node, token())


@pytest.mark.beyond
def test_a_provider_must_be_trusted(own_node, provider, token):
    keys = f"auth_oauth2.jwks_uri = {provider.url}/keys"
    assert refused(own_node(*OAUTH, keys), token())
    assert not refused(own_node(*OAUTH, keys, "auth_oauth2.https.peer_verification = verify_none"), token())


@pytest.mark.beyond
def test_logins_with_unknown_keys_share_their_downloads(own_node, provider, token):
    node = own_node(*provider.conf)
    tokens = [token(header={"kid": f"absent-{number}"}) for number in range(16)]
    with ThreadPoolExecutor(len(tokens)) as pool:
        assert all(pool.map(lambda one: refused(node, one), tokens))
    assert len(provider.asked("/keys")) < len(tokens) / 2


@pytest.mark.beyond
def test_a_provider_that_hangs_or_is_gone_holds_up_only_unknown_keys(own_node, provider, signers, token):
    node = own_node(*provider.conf, "log.level = debug")
    known, unknown = token(), signers["other"].token()
    assert not refused(node, known)
    provider.awake.clear()
    asked = len(provider.requests)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(refused, node, unknown)
        wait_for(lambda: len(provider.requests) > asked)
        assert not refused(node, known) and not waiting.done()
        assert waiting.result()
    provider.close()
    assert refused(node, unknown) and not refused(node, known)
    log = (node.dir / "out").read_text()
    assert "cannot ask https://localhost" in log
    assert not any(part in log for one in (known, unknown) for part in one.split(".")[1:])


def test_a_token_may_name_a_user_whose_rights_are_stored_here(own_node, signers, token):
    chain = ["auth_backends.1.authn = oauth2", "auth_backends.1.authz = internal", OAUTH[2]]
    key = f"auth_oauth2.signing_keys.RS256 = {signers['RS256'].pem}"
    node = own_node(*chain, key, "management.disable_basic_auth = true")
    assert [bearer(node, token(sub=name), "users").status_code for name in ("guest", "nobody")] == [200, 401]
