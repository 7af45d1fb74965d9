"""A server of the S3 protocol on loopback. Tests import the fixtures `s3_server` and `s3`."""

import functools
import logging
import uuid
from types import SimpleNamespace
from urllib.parse import parse_qs

import pytest

_KEYS = {"key": "testing", "secret": "testing"}
_REGION = "us-east-1"
_UPLOADS = ("PUT", "POST", "DELETE")
_DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


def _with_rights(application):
    """In a bucket named shared-*, allow only what is below ann/, and uploads below inbox/."""

    def guarded(request, respond):
        bucket, _, key = request["PATH_INFO"].lstrip("/").partition("/")
        method, query = request["REQUEST_METHOD"], parse_qs(request["QUERY_STRING"], True)
        if method == "GET" and not key:
            key = query.get("prefix", [""])[0]
        is_allowed = key.startswith("ann/") or (key.startswith("inbox/") and method in _UPLOADS)
        if is_allowed or "delete" in query or not bucket.startswith("shared-"):
            return application(request, respond)
        respond("403 Forbidden", [("Content-Type", "application/xml")])
        return [] if method == "HEAD" else [_DENIED]

    return guarded


@functools.cache
def _endpoint():
    """Start one server for this process, however many test modules import the fixtures."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    server._server.app = _with_rights(server._server.app)
    return f"http://127.0.0.1:{server.get_host_and_port()[1]}"


@pytest.fixture
def s3_server(monkeypatch, tmp_path):
    """The server's address, which is also where a client with no options of its own goes."""
    settings = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": _KEYS["key"],
        "AWS_SECRET_ACCESS_KEY": _KEYS["secret"],
        "AWS_DEFAULT_REGION": _REGION,
        "AWS_CONFIG_FILE": str(tmp_path / "no-config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "no-credentials"),
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_ENDPOINT_URL", _endpoint())
    return _endpoint()


@pytest.fixture
def s3(s3_server):
    """A new, empty bucket.

    It has `bucket`, `url` ("s3://bucket"), `options` to pass as `storage_options`, a boto3
    `client`, and `put({key: bytes})`, which stores objects without a request for each.
    """
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.s3.models import s3_backends

    client, bucket = _client(s3_server), f"test-{uuid.uuid4().hex[:12]}"
    client.create_bucket(Bucket=bucket)

    def put(objects):
        for key, content in objects.items():
            s3_backends[DEFAULT_ACCOUNT_ID]["aws"].put_object(bucket, key, content)

    options = {"endpoint_url": s3_server, **_KEYS, "client_kwargs": {"region_name": _REGION}}
    return SimpleNamespace(
        bucket=bucket, url=f"s3://{bucket}", options=options, client=client, put=put
    )


@functools.cache
def _client(endpoint):
    import boto3

    return boto3.Session(_KEYS["key"], _KEYS["secret"], region_name=_REGION).client(
        "s3", endpoint_url=endpoint
    )
