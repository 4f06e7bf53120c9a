"""As much of a W&B server as its client needs to log and to resume, going by that client's source."""

import contextlib
import gzip
import json
import re
import threading
from base64 import b64decode
from collections import defaultdict
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ENTITY = {"id": "1", "name": "team"}


@dataclass
class Run:
    lines: dict = field(default_factory=dict)  # of its history, by offset
    summary: dict = field(default_factory=dict)
    is_complete: bool = False

    @property
    def history(self):
        return [json.loads(line) for _, line in sorted(self.lines.items())]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path != "/graphql" and not self.path.endswith("/file_stream"):
            return self.reply({})
        request = json.loads(gzip.decompress(body) if self.headers.get("Content-Encoding") else body)
        if credentials := self.headers.get("Authorization", "").removeprefix("Basic "):
            self.server.keys.add(b64decode(credentials).decode().removeprefix("api:"))
        if self.path == "/graphql":
            variables = request.get("variables") or {}
            if "UpsertBucket" in request["query"] and variables.get("name") in self.server.deleted:
                return self.send_error(HTTPStatus.CONFLICT, "run was previously created and deleted")
            return self.reply({"data": self.answer(request["query"], variables)})
        run = self.server.runs[self.path.split("/")[-2]]
        if chunk := request.get("files", {}).get("wandb-history.jsonl"):
            run.lines.update(enumerate(chunk["content"], chunk["offset"]))
        if chunk := request.get("files", {}).get("wandb-summary.json"):
            run.summary = json.loads(chunk["content"][-1])
        run.is_complete |= bool(request.get("complete"))
        return self.reply({})

    do_PUT = do_POST

    def answer(self, query, variables):
        name = variables.get("name")
        match re.search(r"(?:query|mutation)\s+(\w+)", query)[1]:
            case "UpsertBucket":
                name = name or variables["id"]
                self.server.runs[name].is_complete = False
                project = {"id": "1", "name": "sweep", "entity": _ENTITY}
                return {"upsertBucket": {"bucket": {"id": name, "name": name, "project": project}}}
            case "CreateRunFiles":
                url = f"http://127.0.0.1:{self.server.server_port}/upload"
                files = [{"name": file, "uploadUrl": url} for file in variables["files"]]
                return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
            case "RunResumeStatus":
                bucket = _status(name, self.server.runs[name]) if name in self.server.runs else None
                return {"model": {"id": "1", "name": "sweep", "entity": _ENTITY, "bucket": bucket}}
        return {"viewer": {"id": "1", "entity": "team", "username": "user", "flags": "{}"}, "serverInfo": {}}

    def reply(self, value):
        data = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


def _status(name, run):
    tail = [json.dumps(row) for row in run.history[-1:]]
    counts = {"historyLineCount": len(run.lines), "eventsLineCount": 0, "logLineCount": 0}
    texts = {"historyTail": json.dumps(tail), "eventsTail": "[]", "config": "{}", "wandbConfig": '{"t": 1}'}
    summary = json.dumps(run.summary | run.history[-1] if run.lines else {})
    return {"id": name, "name": name, "summaryMetrics": summary, **counts, **texts}


@contextlib.contextmanager
def serving():
    """Yield the server, with its `runs` by id, the `keys` that it was shown and the ids of `deleted` runs."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.runs, server.keys = defaultdict(Run), set()
        server.deleted = set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
