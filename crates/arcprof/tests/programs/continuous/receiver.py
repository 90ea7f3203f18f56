"""Runs a bash script while a server on loopback takes profiles at $URL, and prints them as JSON.

OTLP is decoded with the official schema. Pyroscope's has no package, so its fields are read by number.
"""

import argparse
import gzip
import http.server
import json
import os
import socket
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.collector.profiles.v1development import profiles_service_pb2 as service

Json = dict[str, Any]


def plain(value: Any) -> Any:
    kind = value.WhichOneof("value")
    return [plain(item) for item in value.array_value.values] if kind == "array_value" else getattr(value, kind)


def check_rules(request: Any) -> None:
    """Those that the schema's comments state."""
    known = type(request).FromString(request.SerializeToString())
    known.DiscardUnknownFields()
    assert known.ByteSize() == request.ByteSize(), "a field that the schema lacks"
    for field in request.dictionary.DESCRIPTOR.fields:
        table = getattr(request.dictionary, field.name)
        rows = [row.encode() if isinstance(row, str) else row.SerializeToString() for row in table]
        assert rows[0] == b"" and len(set(rows)) == len(rows), field.name


def from_otlp(body: bytes) -> list[Json]:
    request = service.ExportProfilesServiceRequest.FromString(body)
    check_rules(request)
    tables = request.dictionary
    text = tables.string_table

    def attributes(indices: Sequence[int]) -> Json:
        rows = [tables.attribute_table[index] for index in indices]
        found = {text[row.key_strindex]: plain(row.value) for row in rows}
        assert len(found) == len(rows), "a key twice"
        return found

    def sample(row: Any) -> Json:
        locations = [tables.location_table[index] for index in tables.stack_table[row.stack_index].location_indices]
        functions = [tables.function_table[line.function_index] for location in locations for line in location.lines]
        stack = [text[function.name_strindex] for function in functions]
        return {"stack": stack, "labels": attributes(row.attribute_indices), "values": list(row.values)}

    return [
        {
            "labels": {item.key: plain(item.value) for item in resource.resource.attributes},
            "types": [f"{text[profile.sample_type.type_strindex]}/{text[profile.sample_type.unit_strindex]}"],
            "period": profile.period,
            "start": profile.time_unix_nano,
            "duration": profile.duration_nano,
            "id": profile.profile_id.hex(),
            "samples": [sample(row) for row in profile.samples],
        }
        for resource in request.resource_profiles
        for scope in resource.scope_profiles
        for profile in scope.profiles
    ]


def fields(message: bytes, number: int) -> list[Any]:
    return [field.data for field in UnknownFieldSet(Empty.FromString(message)) if field.field_number == number]


def one(message: bytes, number: int) -> Any:
    return (fields(message, number) or [0])[-1]


def numbers(message: bytes, number: int) -> list[int]:
    found = []
    for data in fields(message, number):
        if isinstance(data, int):
            found.append(data)
            continue
        value = shift = 0
        for byte in data:
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                found.append(value)
                value = shift = 0
    return found


def from_series(series: bytes) -> Json:
    (raw,) = fields(series, 2)
    pprof = one(raw, 1)
    text = [item.decode() for item in fields(pprof, 6)]
    names = {one(function, 1): text[one(function, 2)] for function in fields(pprof, 5)}
    frames = {one(place, 1): [names[one(line, 1)] for line in fields(place, 4)] for place in fields(pprof, 4)}

    def value_type(message: bytes) -> str:
        return f"{text[one(message, 1)]}/{text[one(message, 2)]}"

    def sample(row: bytes) -> Json:
        labels = {text[one(label, 1)]: text[one(label, 2)] or one(label, 3) for label in fields(row, 3)}
        stack = [name for place in numbers(row, 1) for name in frames[place]]
        return {"stack": stack, "labels": labels, "values": numbers(row, 2)}

    return {
        "labels": {one(label, 1).decode(): one(label, 2).decode() for label in fields(series, 1)},
        "types": [value_type(item) for item in fields(pprof, 1)],
        "period_type": value_type(one(pprof, 11)),
        "period": one(pprof, 12),
        "start": one(pprof, 9),
        "duration": one(pprof, 10),
        "id": one(raw, 2).decode(),
        "samples": [sample(row) for row in fields(pprof, 2)],
    }


class Handler(http.server.BaseHTTPRequestHandler):
    """Each answer is `hang`, `drop`, `partial`, `STATUS` or `STATUS:RETRY_AFTER`. The last one repeats."""

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        body = gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
        is_otlp = self.headers["content-type"] == "application/x-protobuf"
        profiles = from_otlp(body) if is_otlp else [from_series(series) for series in fields(body, 1)]
        with lock:
            answer = options.answers[min(len(requests), len(options.answers) - 1)]
            headers = {name.lower(): value for name, value in self.headers.items()}
            facts = {"path": self.path, "headers": headers, "answer": answer, "time": time.monotonic()}
            Path(f"request-{len(requests)}").write_bytes(body)
            requests.append({**facts, "profiles": profiles})
        if answer == "hang":
            self.rfile.read(1)
        elif answer == "partial":
            partial = service.ExportProfilesPartialSuccess(rejected_profiles=1, error_message="too old")
            self.reply(200, service.ExportProfilesServiceResponse(partial_success=partial).SerializeToString())
        elif answer != "drop":
            status, _, pause = answer.partition(":")
            complaint = json.dumps({"message": f"not with {self.headers['authorization']}"})
            self.reply(int(status), b"" if status == "200" else complaint.encode(), pause)

    do_GET = do_POST

    def reply(self, status: int, body: bytes, pause: str = "") -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Location", "/elsewhere")
        if pause:
            self.send_header("Retry-After", pause)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--answers", type=lambda text: text.split(","), default=["200"])
parser.add_argument("--tls", action="store_true", help="with server.pem and server.key, for clients of root.pem")
parser.add_argument("script")
options = parser.parse_args()
requests: list[Json] = []
lock = threading.Lock()

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
if options.tls:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("server.pem", "server.key")
    context.load_verify_locations("root.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    server.socket = context.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
# A port that is ours, and on which nobody listens.
absent = socket.socket()
absent.bind(("127.0.0.1", 0))
environment = {name: value for name, value in os.environ.items() if not name.startswith(("OTEL_", "PYROSCOPE_"))}
environment["URL"] = f"{'https' if options.tls else 'http'}://127.0.0.1:{server.server_port}"
environment["ABSENT"] = f"http://127.0.0.1:{absent.getsockname()[1]}"
environment["no_proxy"] = environment["NO_PROXY"] = "127.0.0.1"
status = subprocess.call(["bash", "-e", options.script], env=environment, stdout=sys.stderr)
with lock:
    json.dump(requests, sys.stdout)
sys.exit(status)
