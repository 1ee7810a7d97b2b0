"""Object stores on loopback. The S3 server can be told to fail or to stall."""

import base64
import hmac
import json
import logging
import os
import subprocess
import threading
import time
from contextlib import contextmanager
from email.utils import formatdate

import requests
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from support.processes import REPOSITORY, free_port


class Store:
    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.failures_left = self.requests = 0
        self.failure = "400 Bad Request"  # one that the S3 client does not retry itself, or "cut"
        self.failing = "/data/"  # only requests for paths with this in them fail
        self.holds = None  # requests for paths with this in them wait
        self.is_open = threading.Event()
        self.is_open.set()
        self._app = DomainDispatcherApplication(create_backend_app)
        self.server = make_server("127.0.0.1", 0, self._handle, threaded=True)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        self.options = {
            "aws_endpoint": f"http://127.0.0.1:{self.server.port}",
            "aws_region": "us-east-1",
            "aws_access_key_id": "key",
            "aws_secret_access_key": "secret",
            "aws_allow_http": "true",
        }
        self.env = {key.upper(): value for key, value in self.options.items()}
        bucket = f"{self.options['aws_endpoint']}/bucket"
        requests.put(bucket, proxies={"http": None}).raise_for_status()

    def _handle(self, environ, start_response):
        self.requests += 1
        self.is_open.wait()
        while self.holds and self.holds in environ["PATH_INFO"]:
            time.sleep(0.05)
        if self.failures_left > 0 and self.failing in environ["PATH_INFO"]:
            self.failures_left -= 1
            if self.failure == "cut":
                return self._cut(environ, start_response)
            start_response(self.failure, [])
            return [b"<Error><Code>RequestTimeout</Code></Error>"]
        return self._app(environ, start_response)

    def _cut(self, environ, start_response):
        body = b"".join(self._app(environ, start_response))
        yield body[: len(body) // 2]
        raise ConnectionResetError


class GoogleStore(Store):
    """Google's XML API is S3's, but for the generations by which it makes a write conditional."""

    def __init__(self):
        super().__init__()
        account = {"gcs_base_url": self.options["aws_endpoint"], "disable_oauth": True}
        account |= dict.fromkeys(["client_email", "private_key", "private_key_id"], "")
        self.env = {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account), "GOOGLE_ALLOW_HTTP": "true"}

    def _handle(self, environ, start_response):
        def with_generation(status, headers, *more):
            tags = [value.strip('"') for name, value in headers if name.lower() == "etag"]
            generations = [("x-goog-generation", tag) for tag in tags]
            return start_response(status, [*headers, *generations], *more)

        scope = "key/20260101/us-east-1/s3/aws4_request"
        environ["HTTP_AUTHORIZATION"] = f"AWS4-HMAC-SHA256 Credential={scope}"
        for key in ("RAW_URI", "REQUEST_URI"):
            environ[key] = environ[key].replace("%2F", "/")
        if (generation := environ.get("HTTP_X_GOOG_IF_GENERATION_MATCH")) == "0":
            environ["HTTP_IF_NONE_MATCH"] = "*"
        elif generation:
            environ["HTTP_IF_MATCH"] = f'"{generation}"'
        return super()._handle(environ, with_generation)


@contextmanager
def azurite(folder):
    """Gives the variables for Microsoft's emulator, with a container named `bucket`."""
    tools, port, key = REPOSITORY / ".venv-azurite", free_port(), base64.b64encode(b"key").decode()
    command = [tools / "bin/node", tools / "node_modules/.bin/azurite-blob", "--location", folder]
    command += ["--blobHost", "127.0.0.1", "--blobPort", str(port), "--disableTelemetry"]
    command += ["--silent", "--skipApiVersionCheck"]
    env = os.environ | {"AZURITE_ACCOUNTS": f"tests:{key}"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("listens" in line for line in server.stdout)
            endpoint = f"http://127.0.0.1:{port}/tests"
            _make_container(f"{endpoint}/bucket", b"key")
            settings = {"ACCOUNT_NAME": "tests", "ACCOUNT_KEY": key, "ENDPOINT": endpoint}
            yield {f"AZURE_STORAGE_{k}": v for k, v in settings.items()} | {
                "AZURE_ALLOW_HTTP": "true"
            }
        finally:
            server.kill()


def _make_container(url, key):
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    named = [f"{name}:{value}" for name, value in headers.items()]
    signed = "\n".join(["PUT", *[""] * 11, *named, "/tests/tests/bucket", "restype:container"])
    signature = base64.b64encode(hmac.digest(key, signed.encode(), "sha256")).decode()
    headers["Authorization"] = f"SharedKey tests:{signature}"
    requests.put(
        f"{url}?restype=container", headers=headers, proxies={"http": None}
    ).raise_for_status()
