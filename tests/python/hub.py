"""A web server and a Hugging Face Hub on loopback.

The Hub's routes, headers and error codes are those that huggingface_hub asks for and looks at.
"""

import hashlib
import json
import re
from urllib.parse import quote, unquote, urlsplit

from proxy import Reply, Scripted


def send_file(request, data, headers=None):
    """All of a file, or the range that is asked for."""
    headers = {"etag": f'"{hashlib.md5(data).hexdigest()}"'} if headers is None else headers
    asked = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
    if not asked:
        return Reply(200, data, headers)
    first, last = int(asked[1]), min(int(asked[2]), len(data) - 1)
    if first >= len(data):
        return Reply(416)
    span = {"content-range": f"bytes {first}-{last}/{len(data)}"}
    return Reply(206, data[first : last + 1], headers | span)


class Site(Scripted):
    """Serves `files`, unless `intercept` gives a reply."""

    def __init__(self, files):
        self.files, self.intercept = dict(files), lambda request: None
        super().__init__(lambda request: self.intercept(request) or self.serve(request))

    def serve(self, request):
        data = self.files.get(unquote(urlsplit(request.path).path[1:]))
        return Reply(404, b"<html>Not found</html>") if data is None else send_file(request, data)


def error(status, code=None, message="refused"):
    headers = {"x-error-message": message} | ({"x-error-code": code} if code else {})
    return Reply(status, json.dumps({"error": message}).encode(), headers)


class Hub(Scripted):
    """One repository. Its files of over 1000 bytes lie on a CDN, behind signed addresses."""

    def __init__(self, name="datasets/org/name"):
        self.name, self.commits, self.refs = name, {}, {}
        self.token, self.gated, self.private = "hf_secret", False, False
        self.page_size, self.signature, self.intercept = 7, 1, lambda request: None
        self.cdn = Site({})
        self.cdn.intercept = self.check_signature
        super().__init__(lambda request: self.intercept(request) or self.serve(request))

    def close(self):
        self.cdn.close()
        super().close()

    def push(self, files, ref="main"):
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit], self.refs[ref] = dict(files), commit
        return commit

    def asked(self, word):
        return [path for _, path, *_ in self.log if word in path]

    def check_signature(self, request):
        if request.query().get("Signature") != str(self.signature):
            return Reply(403, b"<Error><Code>AccessDenied</Code></Error>")

    def serve(self, request):
        path = urlsplit(request.path).path
        api = self.name if self.name.startswith("datasets/") else f"models/{self.name}"
        route = re.fullmatch(f"/api/{api}/(revision|tree)/([^/]+)/?(.*)", path) or re.fullmatch(
            f"/{self.name}/(resolve)/([^/]+)/(.*)", path
        )
        given = request.headers.get("Authorization")
        if given not in (None, f"Bearer {self.token}"):
            return error(401, message="Invalid credentials in Authorization header")
        if not route or (self.private and not given):
            return error(404, "RepoNotFound") if given else error(401)
        action, revision, name = route[1], unquote(route[2]), unquote(route[3])
        commit = self.refs.get(revision, revision)
        if commit not in self.commits:
            return error(404, "RevisionNotFound")
        if action == "revision":
            return Reply(200, json.dumps({"_id": "0", "sha": commit}).encode())
        if action == "tree":
            return self.tree(request, self.commits[commit], name)
        if self.gated and not given:
            return error(401, "GatedRepo")
        return self.resolve(request, commit, name)

    def tree(self, request, files, folder):
        prefix, query, entries = f"{folder}/".lstrip("/"), request.query(), {}
        for name, data in files.items():
            if name.startswith(prefix):
                parts = name.removeprefix(prefix).split("/")
                oid = hashlib.sha1(data).hexdigest()
                entry = {"type": "file", "oid": oid, "size": len(data), "path": name}
                if len(parts) > 1:
                    top = prefix + parts[0]
                    entries[top] = {"type": "directory", "oid": "0", "size": 0, "path": top}
                if len(parts) == 1 or query["recursive"] == "true":
                    entries[name] = entry
        if not entries:
            return error(404, "EntryNotFound")
        ordered = sorted(entries.values(), key=lambda entry: entry["type"])
        first, headers = int(query.get("cursor", 0)), {}
        if first + self.page_size < len(ordered):
            more = f"recursive={query['recursive']}&cursor={first + self.page_size}"
            headers["link"] = f'<{self.url}{urlsplit(request.path).path}?{more}>; rel="next"'
        return Reply(200, json.dumps(ordered[first : first + self.page_size]).encode(), headers)

    def resolve(self, request, commit, name):
        data = self.commits[commit].get(name)
        if data is None:
            return error(404, "EntryNotFound")
        if len(data) > 1000:
            oid = hashlib.sha256(data).hexdigest()
            self.cdn.files[oid] = data
            location = f"{self.cdn.url}/{oid}?Signature={self.signature}"
            return Reply(302, b"Found", {"location": location})
        if "cached" not in request.query():
            location = f"/{self.name}/resolve/{commit}/{quote(name)}?cached=1"
            return Reply(307, b"", {"location": location})
        return send_file(request, data)
