"""Only its owner, and whoever was given its token, can read a dashboard or what it shows."""

import http.client
import json
import os
import socket
import stat
import subprocess
import sys
from urllib.parse import urlsplit

import dask
import psutil
import pytest

import shoal
from shoal.cluster.dashboard import peers
from tests import stand_ins
from tests.support import fetch, worker_pids

TOKEN = "0123456789abcdef"
OURS = ["/shoal", "/shoal/runs.json", "/shoal/metrics", "/any/prefix/shoal/runs.json"]
DASKS = ["/status", "/metrics", "/json/counts.json", "/info/main/logs.html", "/health"]
WEBSOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "c2l4dGVlbiBsZXR0ZXJzLg==",
}
AS_ANOTHER_USER = """
import http.client, json, os, sys, encodings.idna
os.setuid(54321)
for port, path, headers in json.loads(sys.argv[1]):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", path, headers=headers)
    print(connection.getresponse().status)
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux knows the owner")


def answer(port, path, headers=None, host="127.0.0.1"):
    connection = http.client.HTTPConnection(host, port, timeout=60)
    connection.request("GET", path, headers=headers or {})
    response = connection.getresponse()
    connection.close()
    return response


def statuses_for_another_user(requests):
    if os.geteuid():
        pytest.skip("only root can act as a second user")
    command = [sys.executable, "-IS", "-c", AS_ANOTHER_USER, json.dumps(requests)]
    return [int(status) for status in subprocess.check_output(command).split()]


def port_of(connection):
    return urlsplit(connection.dashboard_url).port


def token_of(connection):
    return connection.shareable_url.split("token=")[1].removesuffix("/shoal")


@pytest.fixture(
    scope="module",
    params=["threads", "local", pytest.param("pbs", marks=pytest.mark.slow), "the user's own"],
)
def served(request, tmp_path_factory):
    """A connection that has had a run, with the paths that shoal answers for."""
    target, options = request.param, {"dashboard_address": "127.0.0.1:0", "workers": 1}
    if target == "the user's own":
        target, options = request.getfixturevalue("cluster"), {}
    elif target == "pbs":
        options["host"] = "127.0.0.1"
    with (
        stand_ins.installed("pbs", tmp_path_factory.mktemp("pbs") / "queue"),
        shoal.connect(target, dashboard=True, quiet=True, **options) as connection,
    ):
        shoal.map(abs, [1], name="secret").compute()
        yield connection, OURS + DASKS * (target in ("local", "pbs"))


def test_the_owner_needs_no_token(served):
    connection, paths = served
    assert "token" not in connection.dashboard_url + repr(connection)
    assert {answer(port_of(connection), path).status for path in paths} == {200}
    for host in ("localhost:9000", "[::1]:9000", socket.gethostname()):  # As through a tunnel.
        assert answer(port_of(connection), "/shoal", {"Host": host}).status == 200


def test_another_user_needs_the_token(served):
    connection, paths = served
    port, token = port_of(connection), token_of(connection)
    cookie = answer(port, f"/shoal?token={token}").headers["Set-Cookie"].partition(";")[0]

    def offering(offered, paths=paths):
        ways = [
            ("/token=" + offered + "{}", {}),
            ("{}?token=" + offered, {}),
            ("{}", {"Authorization": f"Bearer {offered}"}),
            ("{}", {"Cookie": cookie.replace(token, offered)}),
        ]
        return [(port, form.format(path), headers) for form, headers in ways for path in paths]

    refused = [*offering(""), *offering(TOKEN), *offering(token[:-1])]
    assert set(statuses_for_another_user(refused)) == {403}
    assert set(statuses_for_another_user(offering(token, paths[-3:]))) == {200}
    assert "secret" in fetch(f"{connection.shareable_url}/runs.json")


def test_another_user_reaches_no_websocket_and_no_worker(served):
    connection, paths = served
    if paths == OURS:
        pytest.skip("shoal did not start Dask's servers here")
    (worker,) = worker_pids(connection.client)
    (port,) = connection.client.run(lambda dask_worker: dask_worker.http_server.port).values()
    listening = [x for x in psutil.Process(worker).net_connections() if x.status == "LISTEN"]
    assert len(listening) == 2 and answer(port, "/metrics").status == 200  # The other has TLS.
    requests = [(port, "/metrics", {}), (port_of(connection), f"/proxy/{port}/127.0.0.1/", {})]
    requests += [(port_of(connection), path, WEBSOCKET) for path in ("/eventstream", "/status/ws")]
    assert statuses_for_another_user(requests) == [403] * 4


def test_another_site_cannot_use_the_owners_browser(served):
    connection, paths = served
    port = port_of(connection)
    cookie = {"Cookie": f"shoal-token-{port}={token_of(connection)}"}
    for headers in (
        {"Host": f"rebound.example:{port}"},
        {"Host": "localhost.example", "X-Forwarded-For": "127.0.0.1"},
        {"Origin": "http://site.example"},
        {"Origin": "http://127.0.0.1:9", **cookie},
        {"Origin": "null"},
    ):
        assert {answer(port, path, headers).status for path in paths} == {403}
    if paths != OURS:
        for origin, status in [(f"http://127.0.0.1:{port}", 101), ("http://site.example", 403)]:
            assert answer(port, "/eventstream", WEBSOCKET | {"Origin": origin}).status == status


def test_status_takes_a_link_with_its_token(served, cli):
    connection, _ = served
    for link in (
        connection.shareable_url,
        f"{connection.dashboard_url}?token={token_of(connection)}",
    ):
        assert cli("status", link).stdout.startswith("secret: 1/1")


def test_the_owners_jupyter_server_may_pass_on_the_hubs_name(monkeypatch):
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/me/")
    with shoal.connect("sync", dashboard=True, dashboard_address="127.0.0.1:0") as connection:
        port = int(connection.dashboard_url.split("/")[-2])
        forwarded = {"Host": "hub.example", "X-Forwarded-For": "127.0.0.1"}
        assert answer(port, "/shoal", forwarded).status == 200
        assert answer(port, "/shoal", forwarded | {"Host": f"site.example:{port}"}).status == 403
        assert statuses_for_another_user([(port, "/shoal", forwarded)]) == [403]


@pytest.mark.parametrize(
    ("listening", "dialled"),
    [("127.0.0.1",) * 2, ("127.0.0.2",) * 2, ("::1",) * 2, ("127.0.0.1", "::ffff:127.0.0.1")],
)
def test_the_kernel_vouches_only_for_an_open_connection(listening, dialled):
    family = socket.AF_INET6 if ":" in listening else socket.AF_INET
    try:
        server = socket.create_server((listening, 0), family=family)
        reader = socket.create_connection((dialled, server.getsockname()[1]))
    except OSError:
        pytest.skip("this machine has no IPv6")
    with server, reader, server.accept()[0] as connection:
        assert peers.is_own(connection)
        reader.close()  # It is now listed as root's, whoever opened it.
        assert not peers.is_own(connection)


def test_where_the_kernel_cannot_tell_the_address_has_the_token(monkeypatch, tmp_path, cli):
    monkeypatch.setattr(peers, "is_own", lambda _: False)
    monkeypatch.setattr(peers, "can_tell", lambda: False)
    for mode in (0o600, 0o644):
        with (log := tmp_path / "log").open("w") as file, monkeypatch.context() as patch:
            log.chmod(mode)
            patch.setattr(sys, "stderr", file)
            connection = shoal.connect("sync", dashboard=True, dashboard_address="127.0.0.1:0")
        with connection:
            assert fetch(f"{connection.dashboard_url}/runs.json") == "[]"
            assert "is private" in cli("status", f"127.0.0.1:{port_of(connection)}").stderr
            assert (token_of(connection) in log.read_text()) == (mode == 0o600)


def test_a_chosen_token_is_used_unless_it_could_be_guessed():
    options = {"dashboard": True, "dashboard_address": "127.0.0.1:0"}
    with dask.config.set({"shoal.dashboard-token": TOKEN}), shoal.connect("sync", **options) as it:
        assert token_of(it) == TOKEN
    with (
        dask.config.set({"shoal.dashboard-token": "secret"}),
        pytest.raises(shoal.InputError, match="16 or more"),
    ):
        shoal.connect("sync", **options)


@pytest.mark.parametrize(("folder", "file"), [(0o755, 0o600), (0o775, 0o640)])
def test_a_status_file_is_for_those_who_may_run_in_its_folder(tmp_path, folder, file):
    tmp_path.chmod(folder)
    shoal.map(abs, [1]).compute(checkpoint=tmp_path, scheduler="sync")
    assert stat.S_IMODE((tmp_path / "status.json").stat().st_mode) | file == file


def test_a_job_script_is_private_while_it_is_submitted(tmp_path, monkeypatch):
    (qsub := tmp_path / "qsub").write_text('#!/bin/sh\nstat -c "mode %a" "$3" >&2; exit 1\n')
    qsub.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    from shoal.cluster.batch.job_spec import JobSpec

    request = JobSpec("pbs", None, {"job_script_prologue": ["export KEY=secret"]})
    with pytest.raises(shoal.InputError, match="mode 600"):
        request.submit(request.job("module", "subject", "name", tmp_path, []))
