"""Where HTTP calls can go, what they carry, and TLS. Every address is the test's own server."""

import base64
import posixpath
import urllib.parse

import psycopg
import pytest

from calling import Caller, echo, number_of, numbered
from harness.service import Answer, Service

SECRET = "open-sesame-4711"


@pytest.fixture
def elsewhere():
    """A second service, which no call may reach."""
    with Service() as other:
        yield other
        assert other.calls == []


def everything_shown(db):
    """What the views, the metrics and the log hold."""
    views = db.column(
        """SELECT oid::regclass::text FROM pg_class
           WHERE relnamespace = 'kafkastream'::regnamespace AND relkind IN ('v', 'r')"""
    )
    rows = [db.column(f"SELECT v::text FROM {view} v") for view in [*views, "pg_stat_activity"]]
    return f"{rows} {db.call('metrics')} {db.server.log()}"


@pytest.mark.parametrize("prefix", ["/v1/", "/v1"])
def test_a_path_cannot_leave_the_url(db, caller, service, elsewhere, topic, prefix):
    other = f"127.0.0.1:{elsewhere.port}"
    paths = [
        *("..", "../admin", "a/../../admin", "./../admin", "..?a", "..#a", "..;/admin"),
        *("%2e%2e/admin", ".%2E/admin", "..%2fadmin", "..\\admin", "/admin", "/../admin"),
        *(f"//{other}/", f"@{other}/", f"http://{other}/", f"\\\\{other}/", "-admin"),
        *(
            "a\r\nX-Added: 1",
            "a\nX-Added: 1",
            "a HTTP/1.1\r\nX-Added: 1\r\nB:",
            "a b",
            ".\t./admin",
        ),
    ]
    harmless = ["a..b/c", "users/me@example.com", "search?q=../x"]
    db.execute(
        """CREATE FUNCTION fetch_path(v jsonb) RETURNS kafkastream.http_request LANGUAGE sql
           RETURN ('GET', v->>'path', NULL, NULL)::kafkastream.http_request"""
    )
    service.script = lambda _: Answer()
    topic.produce({"n": n, "path": path} for n, path in enumerate(paths + harmless))
    caller.create_server(service.url + prefix)
    caller.start(topic, request="fetch_path", on_error="dead_letter")
    db.catch_up("s")

    for call in service.calls:
        path = urllib.parse.unquote(call.target.partition("?")[0]).replace("\\", "/")
        assert f"{posixpath.normpath(path.replace(';', '/'))}/".startswith("/v1/"), call.target
        assert "x-added" not in call.headers
    assert {f"/v1/{path}" for path in harmless} <= {call.target for call in service.calls}
    refused = caller.dead_letters()
    assert all("path" in letter.error for letter in refused)
    assert len(refused) + len(service.calls) == len(paths + harmless)


def test_a_record_cannot_add_a_header_or_replace_ours(db, caller, service, topic):
    db.execute(
        """CREATE FUNCTION with_header(v jsonb) RETURNS kafkastream.http_request LANGUAGE sql
           RETURN (v->>'method', 'item?n=' || (v->>'n'),
                   ARRAY[kafkastream.header(v->>'name', v->>'value')],
                   NULL)::kafkastream.http_request"""
    )
    cases = [
        ("GET", "X-Note", "fine"),
        ("GET", "X-Note", "a\r\nX-Added: 1"),
        ("GET", "X-Note", "a\nX-Added: 1"),
        ("GET", "X-Note", "a\rX-Added: 1"),
        ("GET", "X-Note: a\r\nX-Added", "1"),
        ("GET", "X-Added: 1", "1"),
        ("GET /admin HTTP/1.1\r\nX-Added: 1\r\n\r\nGET", "X-Note", "a"),
        ("GET", "Host", "other.invalid"),
        ("GET", "Content-Length", "5"),
        ("GET", "Transfer-Encoding", "chunked"),
        ("GET", "Authorization", "forged"),
        ("GET", "x-api-key", "forged"),
    ]
    topic.produce(
        {"n": n, "method": method, "name": name, "value": value}
        for n, (method, name, value) in enumerate(cases)
    )
    caller.create_server(credentials={"authorization": SECRET, "header.X-Api-Key": SECRET})
    caller.start(topic, request="with_header", on_error="dead_letter")
    db.catch_up("s")

    ours = {"host": f"127.0.0.1:{service.port}", "authorization": SECRET, "x-api-key": SECRET}
    for call in service.calls:
        assert ours.items() <= call.headers.items()
        assert not {"x-added", "content-length", "transfer-encoding"} & set(call.headers)
    assert [call.headers["x-note"] for call in service.calls if number_of(call) == 0] == ["fine"]
    assert {letter.n for letter in caller.dead_letters()} >= set(range(1, 7))


def test_a_redirect_goes_to_the_processor(db, caller, service, elsewhere, topic):
    statuses = [301, 302, 307, 308]
    location = {"Location": elsewhere.url}
    service.script = lambda call: Answer(status=statuses[number_of(call)], headers=location)
    topic.produce(numbered(range(4)))
    caller.start(topic)
    db.catch_up("s")
    assert db.column("SELECT status FROM saved ORDER BY n") == statuses


@pytest.mark.slow
def test_a_proxy_in_the_environment_is_not_used(private_db, service, elsewhere, topic, monkeypatch):
    server = private_db.server
    proxies = {"http_proxy": elsewhere.url, "all_proxy": elsewhere.url, "no_proxy": "other.invalid"}
    environment = server.environment() | proxies
    monkeypatch.setattr(server, "environment", lambda: environment)
    server.restart()
    caller = Caller(private_db, service)
    topic.produce(numbered(range(3)))
    caller.start(topic)
    caller.check(range(3))


@pytest.mark.parametrize(
    ("option", "value", "header", "sent"),
    [
        ("authorization", f"Bearer {SECRET}", "authorization", f"Bearer {SECRET}"),
        ("header.X-Api-Key", SECRET, "x-api-key", SECRET),
        (
            "basic.auth.user.info",
            f"app:{SECRET}",
            "authorization",
            f"Basic {base64.b64encode(f'app:{SECRET}'.encode()).decode()}",
        ),
    ],
    ids=["authorization", "header", "basic"],
)
def test_credentials_are_sent_and_shown_nowhere(db, caller, topic, option, value, header, sent):
    """Some services quote a key that they refuse."""
    service = caller.service
    service.script = lambda call: Answer({"bad key": call.headers[header]}, 401)
    topic.produce(numbered(range(2)))
    caller.create_server(credentials={option: value})
    caller.start(topic, on_error="dead_letter")
    caller.wait_for_error("401")
    shown = everything_shown(db)

    # In one step, since record 1 is being retried and must never meet a script that accepts it.
    service.script = lambda call: (
        Answer({"failed for": sent}, 500) if number_of(call) == 1 else echo(call)
    )
    caller.check([0])
    assert db.call("retry_dead_letters", "s") == 0
    shown += everything_shown(db) + str(db.notices)
    assert {call.headers[header] for call in service.calls} == {sent}
    assert "500" in shown
    assert SECRET not in shown
    assert sent.split()[-1] not in shown


def test_a_running_stream_takes_up_a_new_credential(db, caller, service, topic):
    service.script = lambda call: (
        echo(call) if call.headers["authorization"] == "new" else Answer(status=401)
    )
    topic.produce(numbered(range(3)))
    caller.create_server(credentials={"authorization": "old"})
    caller.start(topic)
    caller.wait_for_error("401")
    db.execute(
        "ALTER USER MAPPING FOR CURRENT_USER SERVER web OPTIONS (SET \"authorization\" 'new')"
    )
    caller.check(range(3))


def test_naming_an_address_and_calling_it_each_need_usage(db, caller, service, topic):
    caller.create_server()
    db.execute(
        """CREATE ROLE app LOGIN;
           GRANT USAGE ON FOREIGN SERVER kafka TO app;
           GRANT USAGE ON SCHEMA kafkastream TO app;
           GRANT ALL ON saved, poison, saved_seq_seq TO app"""
    )
    app = db.another("app")
    settings = {"request": "ask", "request_server": "web", "processor": "save"}
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="kafkastream_http"):
        app.execute(
            "CREATE SERVER own FOREIGN DATA WRAPPER kafkastream_http OPTIONS (url %s)", service.url
        )
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="web"):
        app.create_stream("s", topic, **settings)

    db.execute("GRANT USAGE ON FOREIGN SERVER web TO app")
    with pytest.raises(psycopg.Error, match="url"):
        app.execute("CREATE USER MAPPING FOR app SERVER web OPTIONS (url %s)", service.url)
    app.create_stream("s", topic, **settings)
    topic.produce(numbered([0]))
    caller.check([0])

    db.execute("REVOKE USAGE ON FOREIGN SERVER web FROM app")
    topic.produce(numbered([1]))
    caller.wait_for_error("permission denied")
    assert caller.called() == {0: 1}


def test_calls_share_http2_connections(caller, service, make_nginx, certificates, topic):
    service.hold()
    topic.produce(numbered(range(600), keys=300))
    caller.create_server(make_nginx().url, {"ssl.ca.pem": certificates.text("ca.crt")})
    caller.start(topic, in_flight=300)
    service.wait_for_open(300)
    service.release()
    caller.check(range(600))
    assert {call.headers["x-protocol"] for call in service.calls} == {"HTTP/2.0"}
    assert len({call.headers["x-connection"] for call in service.calls}) <= 30
    assert len(service.calls) == 600


@pytest.mark.slow
def test_http2_survives_closed_connections_and_a_restart(caller, make_nginx, certificates, topic):
    nginx = make_nginx("keepalive_requests 150; http2_max_concurrent_streams 20;")
    topic.produce(numbered(range(3000), keys=300))
    caller.hold(1500)
    caller.create_server(nginx.url, {"ssl.ca.location": str(certificates.path("ca.crt"))})
    caller.start(topic, in_flight=200, on_error="dead_letter", max_attempts=1)
    caller.wait_for_saved(n for n in range(3000) if n < 1500 or n % 300)
    nginx.kill()
    caller.wait_for_error("connect")
    caller.service.release()
    nginx.start()
    caller.check(range(3000))


@pytest.mark.parametrize(("host", "authority"), [("127.0.0.1", "stranger"), ("localhost", "ca")])
def test_a_wrong_certificate_gets_no_call(caller, make_nginx, certificates, topic, host, authority):
    trusted = {"ssl.ca.pem": certificates.text(f"{authority}.crt")}
    caller.create_server(f"https://{host}:{make_nginx().port}/", trusted)
    topic.produce(numbered([0]))
    caller.start(topic, on_error="dead_letter", max_attempts=1)
    caller.wait_for_error("certificate")
    assert caller.service.calls == []


def test_mutual_tls_presents_the_mappings_certificate(db, caller, make_nginx, certificates, topic):
    authority = certificates.path("ca.crt")
    nginx = make_nginx(f"ssl_verify_client on; ssl_client_certificate {authority};")
    key = certificates.text("client.key")
    identity = {"ssl.certificate.pem": certificates.text("client.crt"), "ssl.key.pem": key}
    caller.create_server(nginx.url, {"ssl.ca.location": str(authority)}, identity)
    topic.produce(numbered(range(5)))
    caller.start(topic)
    caller.check(range(5))
    assert {call.headers["x-client"] for call in caller.service.calls} == {"CN=client"}
    assert key.splitlines()[3] not in everything_shown(db)
