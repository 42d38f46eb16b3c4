"""A stand-in for a W&B server on loopback: just what the real client asks of one."""

import gzip
import json
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product

import yaml

ENTITY = "team"


class StandIn(ThreadingHTTPServer):
    """It keeps what it is sent. While `is_down`, it answers everything with status 503."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.runs = defaultdict(lambda: {"history": []})
        self.operations, self.views, self.trials, self.agents = [], [], [], []
        self.sweep, self.is_down = None, False
        self.artifact_files = []

    def handle_error(self, request, client_address):
        """Clients that are killed hang up."""

    def answer(self, query, variables):
        name = re.search(r"(?:query|mutation)\s+(\w+)", query)[1]
        self.operations.append(name)
        reply = getattr(self, "_" + re.sub(r"(?<=.)(?=[A-Z])", "_", name).lower(), None)
        return reply(variables) if reply else {}

    def receive(self, run, stream):
        for name, chunk in stream.get("files", {}).items():
            lines = list(map(json.loads, chunk["content"])) if name.endswith(("l", "n")) else []
            if name == "wandb-history.jsonl":
                self.runs[run]["history"][chunk["offset"] :] = lines
            elif name == "wandb-summary.json":
                self.runs[run]["summary"] = lines[-1]
        if stream.get("complete"):
            self.runs[run]["exit_code"] = stream["exitcode"]

    def _viewer(self, _):
        viewer = {"id": "me", "entity": ENTITY, "username": "me", "flags": "{}"}
        return {"viewer": viewer | {"teams": {"edges": []}}}

    _get_viewer = _get_default_entity = _viewer

    def _upsert_bucket(self, variables):
        run = self.runs[variables["name"]]
        run.update({key: value for key, value in variables.items() if value is not None})
        project = {"id": "p", "name": run.get("project"), "entity": {"id": "e", "name": ENTITY}}
        bucket = {"id": variables["name"], "name": variables["name"], "project": project}
        bucket |= {"displayName": run.get("displayName"), "sweepName": run.get("sweep")}
        return {"upsertBucket": {"bucket": bucket, "inserted": True}}

    def _run_resume_status(self, _):
        return {"model": {"id": "p", "name": "p", "entity": {"id": "e", "name": ENTITY}}}

    def _create_run_files(self, variables):
        files = [{"name": name, "uploadUrl": f"{self.url}/upload"} for name in variables["files"]]
        return {"createRunFiles": {"runID": "run", "uploadHeaders": [], "files": files}}

    def _artifact_type(self, _):
        return {"project": {"artifact": None}}

    def _create_artifact(self, _):
        artifact = {"id": "artifact", "state": "PENDING", "artifactSequence": {}}
        return {"createArtifact": {"artifact": artifact}}

    def _create_artifact_manifest(self, _):
        file = {"id": "file", "uploadUrl": f"{self.url}/upload", "uploadHeaders": []}
        return {"createArtifactManifest": {"artifactManifest": {"id": "manifest", "file": file}}}

    def _create_artifact_files(self, variables):
        node = {"uploadUrl": f"{self.url}/artifact", "uploadHeaders": [], "artifact": {"id": "a"}}
        files = variables["input"]["artifactFiles"]
        return {"createArtifactFiles": {"files": {"edges": [{"node": node} for _ in files]}}}

    def _upsert_sweep(self, variables):
        self.sweep = variables["config"]
        config = yaml.safe_load(self.sweep)
        axes = config["parameters"]
        for point in product(*(axis["values"] for axis in axes.values())):
            trial = {"type": "run", "run_id": f"trial{len(self.trials)}"}
            args = {key: {"value": value} for key, value in zip(axes, point, strict=True)}
            self.trials.append(trial | {"program": config["program"], "args": args})
        project = {"id": "p", "name": variables["projectName"]}
        project["entity"] = {"id": "e", "name": ENTITY}
        sweep = {"name": "grid", "project": project}
        return {"upsertSweep": {"sweep": sweep, "configValidationWarnings": []}}

    def _sweep_with_runs(self, _):
        sweep = {"id": "grid", "name": "grid", "config": self.sweep, "runs": {"edges": []}}
        return {"project": {"sweep": sweep}}

    def _create_agent(self, _):
        self.agents.append(f"agent{len(self.agents)}")
        return {"createAgent": {"agent": {"id": self.agents[-1]}}}

    def _heartbeat(self, variables):
        commands = []
        if not json.loads(variables["runState"]):
            commands.append(self.trials.pop(0) if self.trials else {"type": "exit"})
        return {"agentHeartbeat": {"agent": {}, "commands": json.dumps(commands)}}

    def _upsert_view2(self, variables):
        self.views.append(variables)
        return {"upsertView": {"view": {"id": "view", "name": variables["name"]}}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        reply, server = {}, self.server
        with server.lock:
            if server.is_down:
                self.send_error(503)
                return
            if self.path.endswith("/graphql"):
                request = json.loads(body)
                reply["data"] = server.answer(request["query"], request.get("variables"))
            elif self.path == "/artifact":
                server.artifact_files.append(body)
            elif self.path.endswith("/file_stream"):
                server.receive(self.path.split("/")[-2], json.loads(body))
        content = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_POST

    def log_message(self, *_):
        pass
