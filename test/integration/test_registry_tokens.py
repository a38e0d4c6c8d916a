"""Bearer tokens for a schema registry: a fixed one, or those that an OAuth issuer gives."""

import json
import re
import time

import psycopg
import pytest

from cloud import Cloud
from harness.registry import Registry
from harness.service import Answer
from harness.system import free_port
from harness.wait import wait_until
from secured import PASSWORD, USER
from test_hosted import add_mapping, check_secrecy, jwt


@pytest.fixture
def cloud():
    with Cloud() as cloud:
        yield cloud


class GuardedRegistry:
    """A registry behind `cloud`, which wants a token, and a stream that decodes with it."""

    def __init__(self, db, cloud, registry):
        self.db = db
        self.cloud = cloud
        self.registry = registry
        self.requests = []
        cloud.script = self.route
        statement = 'ALTER SERVER kafka OPTIONS ("schema.registry.url" %s)'
        db.execute(statement, f"{cloud.url}/registry")
        db.execute("CREATE TABLE t (n int)")
        db.create_stream("s", "t", target="t", format="avro", paused=True)

    def route(self, call):
        if not call.target.startswith("/registry"):
            return self.cloud.route(call)
        self.requests.append(call.headers)
        if call.headers.get("authorization", "").removeprefix("Bearer ") not in self.cloud.tokens:
            return Answer({"error_code": 401}, 401)
        return Answer(self.registry.answers[call.target.removeprefix("/registry").split("?")[0]])

    def decode(self):
        """The number in a record of a new schema, or the error."""
        schema = {"type": "record", "name": "r", "fields": [{"name": "n", "type": "int"}]}
        try:
            return self.db.call("value_json", "s", self.registry.writer(schema)({"n": 7}))["n"]
        except psycopg.Error as error:
            return str(error)


@pytest.fixture
def guarded(offline_db, cloud):
    with Registry() as registry:
        yield GuardedRegistry(offline_db, cloud, registry)


def test_registry_gets_a_fixed_token_in_place_of_a_password(guarded, cloud):
    pool = {"bearer.auth.identity.pool.id": "pool-1", "basic.auth.user.info": "me:mine"}
    add_mapping(guarded.db, pool | {"bearer.auth.token": "a-fixed-token"})
    guarded.db.execute("""ALTER SERVER kafka OPTIONS ("bearer.auth.logical.cluster" 'lsrc-1')""")
    error = guarded.decode()
    assert re.search("HTTP status 401.*bearer.auth", error, re.DOTALL)

    cloud.tokens["a-fixed-token"] = 0
    assert guarded.decode() == 7
    sent = guarded.requests[-1]
    assert (sent["target-sr-cluster"], sent["confluent-identity-pool-id"]) == ("lsrc-1", "pool-1")
    check_secrecy(guarded.db, cloud, error)


def test_registry_gets_tokens_by_client_credentials_and_a_new_one_once_it_refuses(guarded, cloud):
    add_mapping(guarded.db, {"bearer.auth.client.id": USER, "bearer.auth.client.secret": PASSWORD})
    assert 'needs option "bearer.auth.issuer.endpoint.url"' in guarded.decode()
    statement = 'ALTER SERVER kafka OPTIONS ("bearer.auth.issuer.endpoint.url" %s)'
    guarded.db.execute(statement, f"{cloud.url}/token")
    assert [guarded.decode(), guarded.decode()] == [7, 7]
    assert len(cloud.asked("/token")) == 1

    cloud.tokens.clear()
    wait_until(lambda: guarded.decode() == 7, "a new token")
    assert len(cloud.asked("/token")) == 2
    check_secrecy(guarded.db, cloud)


@pytest.mark.parametrize("encoding", ["UTF8", "LATIN1"])
def test_issuers_and_options_that_librdkafka_accepts_are_accepted(postgres, cloud, encoding):
    """Version 0.1.0 left OAuth to librdkafka."""
    padded = {"bearer.auth.client.id": f" {USER}", "bearer.auth.client.secret": f"\n{PASSWORD}"}
    db = postgres.create_database(encoding=encoding)
    issuer = {"bearer.auth.issuer.endpoint.url": f"{cloud.url}/token"}
    db.create_server(f"127.0.0.1:{free_port()}", options=issuer)
    add_mapping(db, padded)
    with Registry() as registry:
        guarded = GuardedRegistry(db, cloud, registry)

        def route(call):
            answer = guarded.route(call)
            if call.target != "/token" or answer.status != 200:
                return answer
            if call.headers["accept"] != "application/json":
                return Answer(status=406)
            body = answer.body | {"name": "\u017d\\u", "id_token": "x" * 100_000}
            return Answer(json.dumps(body).encode("utf-8-sig"), 201)

        cloud.script = route
        assert guarded.decode() == 7


@pytest.mark.slow
def test_token_that_expires_sooner_than_its_issuer_says_is_renewed_in_time(guarded, cloud):
    """A cache in front of an issuer repeats the first answer's "expires_in"."""
    add_mapping(guarded.db, {"bearer.auth.client.id": USER, "bearer.auth.client.secret": PASSWORD})
    statement = 'ALTER SERVER kafka OPTIONS ("bearer.auth.issuer.endpoint.url" %s)'
    guarded.db.execute(statement, f"{cloud.url}/token")

    def route(call):
        if call.target != "/token":
            return guarded.route(call)
        token = jwt(exp=int(time.time()) + 6)
        cloud.tokens[token] = 0
        return Answer({"access_token": token, "expires_in": 3600})

    cloud.script = route
    wait_until(lambda: guarded.decode() == 7 and len(cloud.tokens) > 1, "a new token", timeout=20)


def test_token_endpoint_must_have_a_certificate_that_the_server_trusts(
    guarded, cloud, service, make_nginx, certificates
):
    service.script = cloud.route
    add_mapping(guarded.db, {"bearer.auth.client.id": USER, "bearer.auth.client.secret": PASSWORD})
    statement = 'ALTER SERVER kafka OPTIONS ("{}" %s)'
    guarded.db.execute(
        statement.format("bearer.auth.issuer.endpoint.url"), f"{make_nginx().url}/token"
    )
    assert "certificate" in guarded.decode()
    guarded.db.execute(statement.format("https.ca.pem"), certificates.text("ca.crt"))
    assert guarded.decode() == 7
