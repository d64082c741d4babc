"""registry.py PORT: as much of a schema registry as Confluent's client and Keyweir use, and an OAuth token endpoint."""

import base64
import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

CLIENT = "Basic " + base64.b64encode(b"alice:alice-has-a-password").decode()
schemas, subjects = [], {}


def token():
    """Kafka takes an unsigned one, unless it is told otherwise."""
    parts = [{"alg": "none"}, {"sub": "alice", "iat": int(time.time()), "exp": int(time.time()) + 600}]
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


def version(subject, schema):
    number = subjects[subject].index(schema) + 1
    return {**schema, "subject": subject, "version": number, "id": schemas.index(schema) + 1}


def get(path):
    match path:
        case ["subjects"]:
            return list(subjects)
        case ["schemas", "ids", number]:
            return schemas[int(number) - 1]
        case ["subjects", subject, "versions", number]:
            return version(subject, subjects[subject][-1 if number == "latest" else int(number) - 1])
    raise LookupError


def post(path, body):
    schema = {"schemaType": "AVRO", "references": []}
    schema.update((key, value) for key, value in json.loads(body).items() if key in ("schema", *schema) and value)
    match path:
        case ["subjects", subject]:
            return version(subject, schema)
        case ["subjects", subject, "versions"]:
            for known in (schemas, subjects.setdefault(subject, [])):
                if schema not in known:
                    known.append(schema)
            return version(subject, schema)
    raise LookupError


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        path = [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            if path != ["token"]:
                return 200, get(path) if self.command == "GET" else post(path, body)
            if self.headers["Authorization"] == CLIENT and body == b"grant_type=client_credentials":
                return 200, {"access_token": token(), "expires_in": 600}
            return 401, {"error": "invalid_client"}
        except (LookupError, ValueError):
            return 404, {"error_code": 40403, "message": "not found"}

    def do_GET(self):
        status, answer = self.answer()
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print("listening", flush=True)
server.serve_forever()
