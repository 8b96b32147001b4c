"""A STAC API on loopback: rustac, behind a proxy that can be made to fail."""

import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
import requests

from support import free_port, wait_until
from support.sentinel2 import write_json


class FaultyProxy(BaseHTTPRequestHandler):
    """Passes requests on to rustac. From search number `fails_from` on, it gives the `fault`."""

    def do_GET(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.searches += self.path.startswith("/search")
        if server.fault and server.searches >= server.fails_from:
            status, content = server.fault
        else:
            headers = {"Content-Type": "application/json"}
            answer = requests.request(
                self.command, server.behind + self.path, data=body, headers=headers
            )
            status, content = answer.status_code, answer.content
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def serving(items, folder):
    """Serves the items, and yields the proxy, whose `url` is the catalogue's."""
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("no_proxy", "127.0.0.1")
        proxy = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), FaultyProxy))
        address = f"127.0.0.1:{free_port()}"
        proxy.url, proxy.behind = f"http://127.0.0.1:{proxy.server_port}", f"http://{address}"
        proxy.searches, proxy.fault = 0, None
        file = write_json(folder / "served.json", {"type": "FeatureCollection", "features": items})
        command = [Path(sys.executable).with_name("rustac"), "serve", file, "--create-collections"]
        rustac = subprocess.Popen(
            [*command, "--addr", proxy.url, "--bind", address],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        stack.enter_context(rustac)
        stack.callback(rustac.kill)

        def is_up():
            with suppress(requests.ConnectionError):
                return requests.get(proxy.behind).ok

        wait_until(is_up)
        Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(proxy.shutdown)
        yield proxy
