"""A loopback stand-in for the Hub, written from huggingface_hub's `_commit_api.py`, `lfs.py` and `file_download.py`.

It stores revisions, requires a token for private repositories, and receives large files through Git LFS, in one part
or several. It does not implement Xet.
"""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

import pytest
from huggingface_hub import constants, set_client_factory
from huggingface_hub.utils import httpx
from huggingface_hub.utils._http import default_client_factory, hf_request_event_hook

TOKEN = "hf_stand_in"
_LFS_CHUNK_SIZE, _LFS_SUFFIXES = 100_000, (".safetensors", ".onnx")
_INITIAL_COMMIT = "0" * 40


class StandInHub(ThreadingHTTPServer):
    """`requests` lists each request as "METHOD /path"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.parts, self.transfers, self.requests = {}, {}, {}, set(), []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def create_repo(self, repo, private=False):
        record = {"private": private, "branches": {"main": _INITIAL_COMMIT}, "commits": {_INITIAL_COMMIT: {}}}
        return self.repos.setdefault(repo, record)

    def get_commit(self, repo, revision="main"):
        return self.repos[repo]["branches"].get(revision, revision)

    def get_files(self, repo, revision="main"):
        return self.repos[repo]["commits"][self.get_commit(repo, revision)]

    def commit_files(self, repo, changes, branch="main"):
        """Apply `changes`, which maps a path to its content or to None for a deletion. Return the commit id."""
        record = self.create_repo(repo)
        files = self.get_files(repo, branch) | changes
        commit = hashlib.sha1(f"{repo} {len(record['commits'])}".encode()).hexdigest()
        record["commits"][commit] = {path: content for path, content in files.items() if content is not None}
        record["branches"][branch] = commit
        return commit


@contextmanager
def use_stand_in_hub(cache_directory):
    """Send every Hub request of this process to a new stand-in, as the user "me"."""
    with StandInHub() as hub, pytest.MonkeyPatch.context() as patch:

        def redirect_request(request):
            request.url = request.url.copy_with(scheme="http", host="127.0.0.1", port=hub.server_port)

        hooks = {"request": [redirect_request, hf_request_event_hook]}
        set_client_factory(lambda: httpx.Client(event_hooks=hooks, trust_env=False))
        patch.setenv("HF_TOKEN", TOKEN)
        patch.setattr(constants, "ENDPOINT", hub.url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}")
        patch.setattr(constants, "HF_HUB_CACHE", str(cache_directory))
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        patch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        try:
            yield hub
        finally:
            set_client_factory(default_client_factory)
            hub.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def send_reply(self, body, status=200, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def dispatch_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_authorized = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        request = f"{self.command.replace('HEAD', 'GET')} {unquote(urlparse(self.path).path)}"
        self.server.requests.append(request)
        for pattern, handle in _ROUTES.items():
            if match := re.fullmatch(pattern.replace("REPO", r"(?P<repo>[\w-]+/[\w-]+)"), request):
                if repo := match.groupdict().get("repo"):
                    record = self.server.repos.get(repo)
                    if not record or (not is_authorized and (record["private"] or self.command == "POST")):
                        return self.send_reply({}, 401, {"X-Error-Code": "RepoNotFound"})
                return handle(self, *match.groups())
        return self.send_reply({}, 404)

    do_GET = do_HEAD = do_POST = do_PUT = dispatch_request

    def create_repo(self):
        request = json.loads(self.body)
        repo = f"{request['organization'] or 'me'}/{request['name']}"
        self.server.create_repo(repo, request.get("private") or request.get("visibility") == "private")
        self.send_reply({"url": f"{self.server.url}/{repo}"})

    def create_branch(self, repo, name):
        self.server.repos[repo]["branches"].setdefault(name, self.server.get_commit(repo))
        self.send_reply({})

    def select_upload_modes(self, repo):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(_LFS_SUFFIXES) else "regular" for path in paths}
        self.send_reply({"files": [{"path": path, "uploadMode": modes[path], "shouldIgnore": False} for path in paths]})

    def start_lfs_batch(self, repo):
        objects = json.loads(self.body)["objects"]
        for item in objects:
            href, part_count = f"{self.server.url}/lfs/{item['oid']}", -(-item["size"] // _LFS_CHUNK_SIZE)
            parts = {"chunk_size": str(_LFS_CHUNK_SIZE)} | {str(n): f"{href}/{n}" for n in range(1, part_count + 1)}
            item["actions"] = {
                "upload": {"href": href, "header": parts if part_count > 1 else {}},
                "verify": {"href": f"{href}/verify"},
            }
        self.send_reply({"objects": objects})

    def store_lfs_object(self, oid):
        self.server.blobs[oid] = self.body
        self.server.transfers.add("basic")
        self.send_reply({})

    def store_lfs_part(self, oid, number):
        self.server.parts[f"{oid}-{number}"] = self.body
        self.send_reply({}, headers={"ETag": f"{oid}-{number}"})

    def join_lfs_parts(self, oid):
        parts = json.loads(self.body)["parts"]
        self.server.blobs[oid] = b"".join(self.server.parts.pop(part["etag"]) for part in parts)
        self.server.transfers.add("multipart")
        self.send_reply({})

    def verify_lfs_object(self, oid):
        self.send_reply({}, 200 if hashlib.sha256(self.server.blobs[oid]).hexdigest() == oid else 400)

    def create_commit(self, repo, branch):
        header, *operations = map(json.loads, self.body.splitlines())
        if header["value"].get("parentCommit") not in (None, self.server.get_commit(repo, branch)):
            return self.send_reply({"error": "A commit has happened since."}, 412)
        get_content = {
            "file": lambda value: base64.b64decode(value["content"]),
            "lfsFile": lambda value: self.server.blobs[value["oid"]],
            "deletedFile": lambda value: None,
        }
        changes = {item["value"]["path"]: get_content[item["key"]](item["value"]) for item in operations}
        commit = self.server.commit_files(repo, changes, branch)
        return self.send_reply({"commitUrl": f"{self.server.url}/{repo}/commit/{commit}", "commitOid": commit})

    def get_repo_info(self, repo, revision):
        commit = self.server.get_commit(repo, revision or "main")
        files = self.server.get_files(repo, commit)
        siblings = [{"rfilename": path} for path in files]
        for item in siblings if "blobs=true" in self.path.lower() else ():
            if item["rfilename"].endswith(_LFS_SUFFIXES):
                content = files[item["rfilename"]]
                item["lfs"] = {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
        self.send_reply(
            {"id": repo, "sha": commit, "private": self.server.repos[repo]["private"], "siblings": siblings}
        )

    def list_tree(self, repo, revision, directory):
        rows = [
            {"type": "file", "path": path, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
            for path, content in self.server.get_files(repo, revision).items()
            if path.startswith(directory or "")
        ]
        self.send_reply(rows) if rows else self.send_reply({}, 404, {"X-Error-Code": "EntryNotFound"})

    def download_file(self, repo, revision, path):
        headers = {"X-Repo-Commit": self.server.get_commit(repo, revision)}
        if (content := self.server.get_files(repo, revision).get(path)) is None:
            return self.send_reply({}, 404, headers | {"X-Error-Code": "EntryNotFound"})
        return self.send_reply(content, headers=headers | {"ETag": hashlib.sha256(content).hexdigest()})


_ROUTES = {
    "POST /api/repos/create": _Handler.create_repo,
    "POST /api/validate-yaml": lambda handler: handler.send_reply({}),
    "POST /api/models/REPO/branch/(.+)": _Handler.create_branch,
    "POST /api/models/REPO/preupload/.+": _Handler.select_upload_modes,
    "POST /api/models/REPO/commit/(.+)": _Handler.create_commit,
    r"POST /REPO\.git/info/lfs/objects/batch": _Handler.start_lfs_batch,
    r"PUT /lfs/(\w+)": _Handler.store_lfs_object,
    r"PUT /lfs/(\w+)/(\d+)": _Handler.store_lfs_part,
    r"POST /lfs/(\w+)": _Handler.join_lfs_parts,
    r"POST /lfs/(\w+)/verify": _Handler.verify_lfs_object,
    "GET /api/models/REPO(?:/revision/(.+))?": _Handler.get_repo_info,
    "GET /api/models/REPO/tree/([^/]+)(?:/(.+))?": _Handler.list_tree,
    "GET /REPO/resolve/([^/]+)/(.+)": _Handler.download_file,
}
