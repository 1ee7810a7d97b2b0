"""A real S3 server on loopback, which can be told to fail or to stall."""

import logging
import threading
import time

import requests
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server


class Store:
    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.failures_left = self.requests = 0
        self.failure = "400 Bad Request"  # one that the S3 client does not retry itself, or "cut"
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
        if self.failures_left > 0 and "/data/" in environ["PATH_INFO"]:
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
