"""The logins of hosted services, against a real broker that has a stand-in check each token."""

import base64
import concurrent.futures
import json
import re
import shutil
import time

import psycopg
import pytest
from confluent_kafka import admin

from audit import Audit
from cloud import CONTAINER_TOKEN, IDENTITY, REGION, ROLE, Cloud, cloud_broker
from harness.group import Group
from harness.manual import examples, psql
from harness.postgres import Postgres
from harness.service import Answer
from harness.system import free_port, make_directory, run
from harness.wait import wait_until
from output import Output, wait_for_complaint
from secured import PASSWORD, USER
from test_prefixes import counting, set_prefixes

SLOW = pytest.mark.slow
BEARER = {"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER"}
IAM = BEARER | {"sasl.oauthbearer.method": "aws_msk_iam", "aws.region": REGION}
MACHINE = IAM | {"aws.credentials.provider": "default"}
CLIENT = {"sasl.oauthbearer.client.id": USER, "sasl.oauthbearer.client.secret": PASSWORD}

# With one try at connecting, a refusal stays the last error that the client has seen.
ONE_TRY = {"reconnect.backoff.ms": 600_000, "reconnect.backoff.max.ms": 600_000}


@pytest.fixture(scope="module")
def shared_cloud():
    with Cloud() as cloud:
        yield cloud


@pytest.fixture
def cloud(shared_cloud):
    shared_cloud.reset()
    return shared_cloud


@pytest.fixture(scope="module")
def hosted(stage, certificates, shared_cloud):
    with cloud_broker(stage.scratch, certificates, shared_cloud) as broker:
        yield broker


@pytest.fixture
def oauth(cloud):
    endpoint = {"sasl.oauthbearer.token.endpoint.url": f"{cloud.url}/token"}
    return BEARER | {"sasl.oauthbearer.method": "oidc"} | endpoint


def add_mapping(db, options, role="CURRENT_USER"):
    listed = ", ".join(f'"{name}" %s' for name in options)
    clause = f"OPTIONS ({listed})" if options else ""
    db.execute(f"CREATE USER MAPPING FOR {role} SERVER kafka {clause}", *options.values())


@pytest.fixture
def connect(hosted, certificates):
    """connect(server, options, mapping): a database whose server `kafka` logs in with tokens."""

    def make(server, options, mapping=None):
        db = server.create_database()
        authority = {"ssl.ca.pem": certificates.text("ca.crt")}
        db.create_server(hosted.address("TOKENS"), options=options | authority)
        add_mapping(db, mapping or {})
        return db

    return make


def without_broker(server, options, mapping=None):
    db = server.create_database()
    db.create_server(f"127.0.0.1:{free_port()}", options=options)
    add_mapping(db, mapping or {})
    return db


def list_topics(db):
    return db.column("SELECT topic FROM kafkastream.topics('kafka')")


def refusal(db):
    with pytest.raises(psycopg.Error) as raised:
        list_topics(db)
    return str(raised.value)


def check_secrecy(db, cloud, *texts):
    views = ["streams", "status", "publishers", "workers"]
    shown = [db.rows(f"SELECT * FROM kafkastream.{view}") for view in views]
    shown += db.rows("SELECT * FROM pg_stat_activity WHERE backend_type ^@ 'kafkastream'")
    text = f"{texts}{shown}{db.server.log()}"
    assert [secret for secret in cloud.secrets() if secret in text] == []


@pytest.mark.every_librdkafka
def test_iam_token_equals_that_of_the_signer_of_aws_for_every_kind_of_client(
    postgres, connect, hosted, cloud
):
    db = connect(postgres, IAM, cloud.new_keys("mapping").mapping())
    topic = hosted.create_topic()
    assert topic.name in list_topics(db)
    Output(db, hosted.create_topic()).publish(10)
    audit = Audit(db)
    audit.produce(topic, 10)
    audit.create_stream(topic)
    audit.check()
    assert cloud.accepted
    assert cloud.refused == []
    check_secrecy(db, cloud)


@SLOW
def test_iam_refuses_a_wrong_secret_key_and_the_stream_picks_up_the_right_one(
    postgres, connect, hosted, cloud
):
    keys = cloud.new_keys("mapping", temporary=False)
    db = connect(postgres, IAM, keys.mapping() | {"aws.secret.access.key": "not-the-secret"})
    topic = hosted.create_topic()
    audit = Audit(db)
    audit.produce(topic, 10)
    audit.create_stream(topic)
    assert "invalid_token" in db.wait_for_status("audit", state="retrying").last_error
    assert cloud.accepted == []
    check_secrecy(db, cloud, refusal(db))

    change = 'ALTER USER MAPPING FOR CURRENT_USER SERVER kafka OPTIONS (SET "{}" %s)'
    db.execute(change.format("aws.secret.access.key"), keys.secret)
    audit.check()


class Machine:
    """A server on which each of AWS's sources of keys can be set up."""

    def __init__(self, server, cloud):
        self.server = server
        self.cloud = cloud
        self.directory = make_directory(server.stage.scratch, "aws")

    def file(self, name, text):
        (self.directory / name).write_text(text)
        (self.directory / name).chmod(0o644)
        return self.directory / name

    def profile(self, heading, keys):
        return (
            f"[other]\naws_access_key_id = ASIAOTHER\n\n[{heading}]\r\n# aws_session_token = no\n"
            f"aws_access_key_id={keys.id}\r\naws_secret_access_key = {keys.secret} \n"
            f"aws_session_token = {keys.session_token}\n[last]\naws_secret_access_key = x"
        )

    def sources(self):
        """The variables of each, in the order in which they count."""
        keys = self.cloud.new_keys("environment")
        credentials = self.profile("team", self.cloud.new_keys("credentials file"))
        config = self.profile("profile team", self.cloud.new_keys("config file"))
        return {
            "environment": {
                "AWS_ACCESS_KEY_ID": keys.id,
                "AWS_SECRET_ACCESS_KEY": keys.secret,
                "AWS_SESSION_TOKEN": keys.session_token,
            },
            "web identity": {
                "AWS_WEB_IDENTITY_TOKEN_FILE": self.file("identity", f"{IDENTITY}\n"),
                "AWS_ROLE_ARN": ROLE,
                "AWS_ENDPOINT_URL_STS": f"{self.cloud.url}/sts",
            },
            "credentials file": {"AWS_SHARED_CREDENTIALS_FILE": self.file("keys", credentials)},
            "config file": {"AWS_CONFIG_FILE": self.file("config", config), "AWS_PROFILE": "team"},
            "container": {
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.cloud.url}/container",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": self.file("token", CONTAINER_TOKEN),
            },
            "instance": {
                "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"{self.cloud.url}/",
                "AWS_EC2_METADATA_DISABLED": "false",
            },
        }

    def restart(self, *variables):
        self.server.aws_variables = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": ""}
        for some in variables:
            self.server.aws_variables |= some
        self.server.restart()


@pytest.fixture(scope="module")
def machine_server(stage):
    with Postgres(stage) as server:
        yield server


@pytest.fixture
def machine(machine_server, cloud):
    yield Machine(machine_server, cloud)
    with machine_server.connect() as admin:
        for name in admin.column("SELECT datname FROM pg_database WHERE oid >= 16384"):
            machine_server.drop_database(name)
    assert not machine_server.crashed()


@SLOW
def test_sources_of_the_machines_keys_count_in_the_order_of_aws(machine, connect, cloud):
    db = connect(machine.server, MACHINE)
    sources = machine.sources()
    for first in list(sources):
        machine.restart(*sources.values())
        cloud.accepted.clear()
        list_topics(db)
        assert {cloud.keys_of(token).source for token in cloud.accepted} == {first}
        del sources[first]
    check_secrecy(db, cloud)


@SLOW
def test_keys_of_a_mapping_come_before_those_of_the_machine(machine, connect, cloud):
    machine.restart(machine.sources()["environment"])
    list_topics(connect(machine.server, MACHINE, cloud.new_keys("mapping").mapping()))
    assert {cloud.keys_of(token).source for token in cloud.accepted} == {"mapping"}


@SLOW
def test_source_that_is_broken_is_named_and_not_passed_over(machine, cloud):
    db = without_broker(machine.server, MACHINE)
    sources = machine.sources()
    for variables, complaint in [
        ({"AWS_ACCESS_KEY_ID": "ASIAHALF"}, "the environment has no valid"),
        (sources["web identity"] | {"AWS_ROLE_ARN": "other"}, "400, InvalidIdentityToken"),
        (sources["web identity"] | {"AWS_ROLE_ARN": ""}, "AWS_ROLE_ARN is not"),
        ({"AWS_PROFILE": "absent"}, "AWS_PROFILE names does not exist"),
        ({"AWS_CONFIG_FILE": machine.file("role", "[default]\nrole_arn = x")}, '"role_arn"'),
        ({"AWS_CONFIG_FILE": machine.directory}, "could not read the config file"),
        ({"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{cloud.url}/container"}, "HTTP status 403"),
        ({"AWS_EC2_METADATA_DISABLED": "TRUE"}, "AWS_EC2_METADATA_DISABLED is set"),
    ]:
        machine.restart(sources["instance"], variables)
        assert complaint in refusal(db)
    assert not [call for call in cloud.calls if call.target.startswith("/latest")]
    check_secrecy(db, cloud)


@SLOW
def test_machines_keys_are_used_only_under_the_superusers_option(machine, cloud):
    machine.restart(machine.sources()["container"])
    assert "the user mapping has no valid" in refusal(without_broker(machine.server, IAM))
    half = without_broker(machine.server, MACHINE, {"aws.access.key.id": "ASIAHALF"})
    assert "the user mapping has no valid" in refusal(half)
    assert cloud.asked("/container") == []


def keep_flowing(db, member, hosted, until):
    """Runs a stream, a group and a publisher until `until()`, and requires that none restarts."""
    topic, shared = hosted.create_topic(), hosted.create_topic()
    audit = Audit(db)
    audit.create_stream(topic)
    member.execute("CREATE TABLE grouped (n int PRIMARY KEY, kafka_partition int)")
    Group(shared, target="grouped", state_tables=["grouped"]).join(member)
    output = Output(db, hosted.create_topic())
    rounds = []

    def flow():
        audit.produce(topic, 5)
        shared.send({"n": len(rounds)})
        output.publish(5)
        audit.check()
        member.catch_up("s")
        rounds.append(
            [each.pids(role) for each in (db, member) for role in ("consumer", "publisher")]
        )
        return until()

    wait_until(flow, "enough tokens", timeout=180)
    flow()
    assert rounds[0] == rounds[-1]
    assert member.column("SELECT n FROM grouped ORDER BY n") == list(range(len(rounds)))


def outlives_two_tokens(cloud):
    """Whether the broker has by now ended the sessions of two tokens, one after the other."""
    end = time.time() + 2.5 * cloud.lifetime
    return lambda: time.time() > end


@SLOW
@pytest.mark.every_librdkafka
def test_oauth_tokens_are_renewed_before_they_expire(postgres, connect, hosted, cloud, oauth):
    cloud.lifetime = 12
    db = connect(postgres, oauth, CLIENT)
    keep_flowing(db, connect(postgres, oauth, CLIENT), hosted, outlives_two_tokens(cloud))
    assert cloud.refused == []
    check_secrecy(db, cloud)


@SLOW
def test_iam_tokens_are_renewed_before_their_keys_expire(machine, connect, hosted, cloud):
    machine.restart(machine.sources()["instance"])
    cloud.lifetime = 12
    db = connect(machine.server, MACHINE)
    keep_flowing(db, connect(machine.server, MACHINE), hosted, outlives_two_tokens(cloud))
    assert cloud.refused == []
    check_secrecy(db, cloud)


@SLOW
def test_token_is_renewed_while_catch_up_waits_for_a_group(postgres, connect, hosted, cloud, oauth):
    cloud.lifetime = 10
    db = connect(postgres, oauth, CLIENT)
    topic = hosted.create_topic()
    group = counting(db, topic)
    group.wait_until_spread()
    holder = db.another()
    with concurrent.futures.ThreadPoolExecutor() as pool, holder.transaction():
        holder.execute("LOCK counts IN SHARE MODE")
        topic.send(1, "k")
        waiting = pool.submit(db.catch_up, "s")
        wait_until(outlives_two_tokens(cloud), "enough tokens")
        assert not waiting.done()
    waiting.result()
    assert cloud.refused == []


@SLOW
def test_issuer_that_hung_is_asked_again_before_the_token_expires(
    postgres, connect, hosted, cloud, oauth
):
    cloud.lifetime = 60
    mark = postgres.log_mark()
    db = connect(postgres, oauth, CLIENT)
    Audit(db).create_stream(hosted.create_topic())
    db.catch_up("audit")
    (first_expiry,) = cloud.tokens.values()

    cloud.hold(lambda call: call.target == "/token")
    wait_until(lambda: len(cloud.asked("/token")) == 2, "a renewal")
    hung_until = time.time() + 5  # nine times as long is past the token's end
    wait_until(lambda: time.time() > hung_until, "the issuer to have hung for a while")
    cloud.script = lambda call: None if call.target == "/token" else cloud.route(call)
    cloud.release()
    wait_until(lambda: "could not renew" in postgres.log(mark), "the failure")
    cloud.script = cloud.route
    wait_until(lambda: len(cloud.tokens) == 2, "a new token", timeout=first_expiry - time.time())


@SLOW
def test_stream_says_that_the_issuer_is_down_and_goes_on_afterwards(
    postgres, connect, hosted, cloud, oauth
):
    cloud.lifetime = 8
    db = connect(postgres, oauth, CLIENT)
    topic = hosted.create_topic()
    audit = Audit(db)
    audit.create_stream(topic)
    audit.produce(topic, 10)
    audit.check()

    cloud.script = lambda call: Answer(status=503) if call.target == "/token" else cloud.route(call)
    complaint = "could not get an OAuth token: HTTP status 503"
    db.wait_for_status("audit", lambda status: complaint in (status.current_error or ""))
    assert f"keeps a token that it could not renew: {complaint}" in postgres.log()
    audit.produce(topic, 10)
    cloud.script = cloud.route
    audit.check()


@SLOW
def test_session_keeps_its_token_until_a_broker_refuses_it(postgres, connect, cloud, oauth):
    mapping = {"sasl.oauthbearer.scope": "read write&audience=a%2Fb"}
    db = connect(
        postgres, oauth | {"sasl.oauthbearer.extensions": r"a=1\,2 , b=x=y ,none"}, CLIENT | mapping
    )
    list_topics(db)
    list_topics(db)
    (asked,) = cloud.asked("/token")
    assert asked.body == b"grant_type=client_credentials&scope=read%20write&audience=a%2Fb"
    assert cloud.extensions == {"{a=1,2, b=x=y}"}

    def logs_in():
        try:
            return list_topics(db) is not None
        except psycopg.Error:
            return False

    cloud.tokens.clear()
    wait_until(logs_in, "a new token")
    assert cloud.refused
    check_secrecy(db, cloud)


@SLOW
@pytest.mark.every_librdkafka
def test_refused_token_stays_out_of_messages_once_it_is_replaced(postgres, connect, cloud, oauth):
    db = connect(postgres, oauth | ONE_TRY, CLIENT)
    list_topics(db)
    cloud.tokens.clear()
    message = refusal(db)
    assert "invalid_token" in message
    assert cloud.tokens, "no new token was obtained before the call gave up"
    check_secrecy(db, cloud, message)


@SLOW
@pytest.mark.every_librdkafka
def test_refused_token_stays_out_of_messages_after_many_renewals(
    postgres, connect, hosted, cloud, oauth
):
    cloud.lifetime = 4
    db = connect(postgres, oauth | ONE_TRY, CLIENT)
    output = Output(db, hosted.create_topic())
    output.publish(1)
    cloud.script = lambda call: (
        Answer(b"refused") if "/validate" in call.target else cloud.route(call)
    )
    enough = len(cloud.tokens) + 14
    wait_until(lambda: len(cloud.tokens) >= enough, "more tokens than a client recognizes")
    output.produce(1)
    check_secrecy(db, cloud, wait_for_complaint(db, "invalid_token"))


def allow_prefix(broker, principal, prefix):
    kinds = admin.ResourceType.TOPIC, admin.ResourceType.GROUP, admin.ResourceType.TRANSACTIONAL_ID
    grant = [f"User:{principal}", "*", admin.AclOperation.ALL, admin.AclPermissionType.ALLOW]
    for kind in kinds:
        fields = [kind, prefix, admin.ResourcePatternType.PREFIXED, *grant]
        rule, described = admin.AclBinding(*fields), admin.AclBindingFilter(*fields)
        broker.admin.create_acls([rule])[rule].result()
        wait_until(lambda d=described: broker.admin.describe_acls(d).result(), "the rule to apply")


@SLOW
def test_team_that_may_use_only_its_prefix_is_led_to_the_options_and_can_do_everything(
    postgres, connect, hosted, cloud, oauth
):
    cloud.principal = "payments"
    allow_prefix(hosted, "payments", "payments.")
    db, member = (connect(postgres, oauth, CLIENT) for _ in range(2))
    output = Output(db, hosted.create_topic("payments.output"))
    output.produce(10)
    wait_for_complaint(db, '"internal.topic.prefix"')
    set_prefixes(db, "payments.", "internal.topic")
    wait_for_complaint(db, '"transactional.id.prefix"')
    set_prefixes(db, "payments.", "transactional.id")
    output.check()

    psql(member, examples("docs/hosted.md")[-1])
    topic = hosted.create_topic("payments.input")
    topic.send(5, "k")
    group = counting(member, topic, "payments.counting")
    group.settle()
    assert group.rows("SELECT total FROM counts") == [(5,)]


RECIPES = ["Confluent", "Confluent with OAuth", "MSK", "machine", "Azure", "Aiven", "Redpanda"]
LISTENERS = {"Confluent with OAuth": "TOKENS", "MSK": "TOKENS", "Aiven": "MUTUAL"}


def on_loopback(recipe, bootstrap, cloud, keys):
    """The recipe with our own addresses and credentials. No other host may be left in it."""
    recipe = re.sub(r"""("bootstrap.servers" )'[^']*'""", rf"\1'{bootstrap}'", recipe)
    recipe = re.sub(r"'https://[^']*'", f"'{cloud.url}/token'", recipe)
    recipe = re.sub(r"'(API_KEY|CLIENT_ID|USER|\$ConnectionString)'", f"'{USER}'", recipe)
    recipe = re.sub(r"'(API_SECRET|CLIENT_SECRET|PASSWORD|Endpoint=.*)'", f"'{PASSWORD}'", recipe)
    recipe = recipe.replace("SECRET_ACCESS_KEY", keys.secret).replace("ACCESS_KEY_ID", keys.id)
    addresses = re.findall(r"""(?:servers|url)"\s+'([^']*)'""", recipe)
    assert bootstrap in addresses
    assert set(addresses) <= {bootstrap, f"{cloud.url}/token"}
    return recipe


@SLOW
@pytest.mark.librdkafka("2.6.1")
@pytest.mark.parametrize("name", [name for name in RECIPES if name != "machine"])
def test_recipe_of_the_manual_logs_in(postgres, hosted, cloud, certificates, tmp_path, name):
    recipes = dict(zip(RECIPES, examples("docs/hosted.md")[:-1], strict=True))
    bootstrap = hosted.address(LISTENERS.get(name, "SASL"))
    recipe = on_loopback(recipes[name], bootstrap, cloud, cloud.new_keys("", temporary=False))
    files = {"ca.pem": "ca.crt", "service.cert": "client.crt", "service.key": "client.key"}
    for theirs, ours in files.items():
        shutil.copy(certificates.path(ours), tmp_path / theirs)
    db = postgres.create_database()
    db.execute("CREATE ROLE app LOGIN; GRANT USAGE ON SCHEMA kafkastream TO app")

    psql(db, recipe + (recipes["machine"] if name == "MSK" else ""), cwd=tmp_path)
    if "ssl.ca.pem" not in recipe:
        db.execute('ALTER SERVER kafka OPTIONS ("ssl.ca.pem" %s)', certificates.text("ca.crt"))
    db.execute("GRANT USAGE ON FOREIGN SERVER kafka TO app")
    topic = hosted.create_topic()
    app = db.another("app")
    app.call("produce", "kafka", topic.name, "sent")
    wait_until(topic.read, "the record")
    assert app.column("SELECT value_text FROM kafkastream.peek('kafka', %s)", topic.name) == [
        "sent"
    ]


def jwt(**claims):
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.c2ln"


def test_bad_answers_of_the_issuer_are_named_and_never_quoted(postgres, cloud, oauth):
    db = without_broker(postgres, oauth, CLIENT)
    mark = postgres.log_mark()
    for answer, complaint in [
        (Answer({"error": "invalid_scope"}, 400), "HTTP status 400, invalid_scope"),
        (Answer({"error": "hush"}, 401), "HTTP status 401\n"),
        (Answer(b'{"access_token": "hush", '), "the answer holds none"),
        (Answer({"access_token": "hush\r\nHost: x"}), "the answer holds none"),
        (Answer({"access_token": "hush\0"}), "the answer holds none"),
        (Answer({"access_token": "hush" * 300_000}), "larger than 1048576 bytes"),
        (Answer({"access_token": jwt(exp=1, pad="???>>>")}), "has already expired"),
        (Answer(status=302, headers={"Location": f"{cloud.url}/elsewhere"}), "HTTP status 302"),
    ]:
        cloud.script = lambda _, answer=answer: answer
        error = refusal(db)
        assert complaint in error
        assert "hush" not in error + postgres.log(mark)
    assert cloud.asked("/elsewhere") == []


def test_missing_or_bad_option_of_a_login_is_named(postgres, oauth):
    no_region = BEARER | {"sasl.oauthbearer.method": "aws_msk_iam"}
    for options, mapping, complaint in [
        (BEARER, {}, 'needs option "sasl.oauthbearer.method"'),
        (no_region, {}, 'needs option "aws.region"'),
        (oauth, {}, 'needs option "sasl.oauthbearer.client.id"'),
        (oauth, CLIENT | {"sasl.oauthbearer.extensions": "1=2"}, "sasl.oauthbearer.extensions"),
    ]:
        assert complaint in refusal(without_broker(postgres, options, mapping))


def test_wait_for_a_token_answers_a_cancel(postgres, cloud, oauth):
    db = without_broker(postgres, oauth, CLIENT)
    pid = db.value("SELECT pg_backend_pid()")
    cloud.hold()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        error = pool.submit(refusal, db)
        cloud.wait_for_open(1)
        db.another().execute("SELECT pg_cancel_backend(%s)", pid)
        assert "canceling statement" in error.result()
    cloud.wait_for_open(0)


@SLOW
def test_wait_for_a_token_has_a_deadline(postgres, cloud, oauth):
    cloud.hold()
    assert "OAuth token: Timeout was reached" in refusal(without_broker(postgres, oauth, CLIENT))


def restart_with(machine, monkeypatch, variables, *sources):
    environment = Postgres.environment(machine.server) | variables
    monkeypatch.setattr(machine.server, "environment", lambda: environment)
    machine.restart(*sources)


@SLOW
def test_proxy_of_the_environment_is_used_for_the_issuer_but_not_for_the_machines_keys(
    machine, connect, cloud, oauth, service, monkeypatch
):
    service.script = cloud.route
    proxy = {"http_proxy": service.url}
    restart_with(machine, monkeypatch, proxy, machine.sources()["container"])
    hidden = f"http://127.0.0.1:{free_port()}/token"
    db = connect(machine.server, oauth | {"sasl.oauthbearer.token.endpoint.url": hidden}, CLIENT)
    list_topics(db)
    list_topics(connect(machine.server, MACHINE))
    assert [call.target for call in service.calls] == [hidden]

    restart_with(machine, monkeypatch, proxy | {"no_proxy": "127.0.0.1"})
    list_topics(connect(machine.server, oauth, CLIENT))
    assert len(service.calls) == 1


@SLOW
def test_authority_of_the_environment_is_trusted_for_the_issuer(
    machine, connect, cloud, oauth, service, make_nginx, certificates, monkeypatch
):
    service.script = cloud.route
    options = oauth | {"sasl.oauthbearer.token.endpoint.url": f"{make_nginx().url}/token"}
    authority = machine.file("authority", certificates.text("ca.crt"))
    name = run("openssl", "x509", "-hash", "-noout", "-in", authority).strip()
    machine.file(f"{name}.0", certificates.text("ca.crt"))
    for variables in [
        {"SSL_CERT_FILE": str(authority)},
        {"SSL_CERT_DIR": str(machine.directory), "SSL_CERT_FILE": f"{authority}.gone"},
    ]:
        restart_with(machine, monkeypatch, variables)
        list_topics(connect(machine.server, options, CLIENT))
    restart_with(machine, monkeypatch, {})
    assert "certificate" in refusal(connect(machine.server, options, CLIENT))
