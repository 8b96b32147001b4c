"""A web server on loopback that misbehaves as told. It runs as a process of its own.

It serves its working folder. `faults.json` there may hold:
  ranges: false, to ignore Range headers
  every: a fault for each request for the file in `name`, from its byte `from_byte` on
  log: true, to add the name and the size of each answer to `.served`
  once: a fault for the requests with these numbers, counted from when the file was written
A fault is an HTTP status, "drop", "cut", "garble" or "stall".
"""

import json
import re
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from urllib.parse import unquote

counters = {}


def settings():
    with suppress(FileNotFoundError):
        return json.loads(Path("faults.json").read_text())
    return {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = Path(unquote(self.path[1:].partition("?")[0]))
        rules = settings()
        byte_range = re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        byte_range = byte_range if rules.get("ranges", True) else None
        number = next(counters.setdefault(json.dumps(rules), count()))
        fault = rules.get("once", {}).get(str(number))
        if path.name == rules.get("name") and (
            not byte_range or int(byte_range[2]) >= rules["from_byte"]
        ):
            fault = rules["every"] if self.command == "GET" or not rules["from_byte"] else None
        if fault == "stall":
            Path("stalled").touch()
            time.sleep(120)
        if fault == "drop":
            return
        if isinstance(fault, int) or not path.is_file():
            self.send_error(fault if isinstance(fault, int) else 404)
            return
        data = path.read_bytes()
        self.send_response(206 if byte_range else 200)
        if byte_range:
            first, last = int(byte_range[1]), min(int(byte_range[2]), len(data) - 1)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(data)}")
            data = data[first : last + 1]
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        middle = len(data) // 2
        if fault == "garble" and middle > 10_000:
            data = bytes(len(data))
        if self.command == "GET":
            if rules.get("log"):
                with Path(".served").open("a") as log:
                    print(path.name, len(data), file=log)
            self.wfile.write(data[:middle] if fault == "cut" else data)

    do_HEAD = do_GET  # noqa: N815


class Server(ThreadingHTTPServer):
    # GDAL opens many connections at once. One that finds the queue full waits a whole second.
    request_queue_size = 128


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
