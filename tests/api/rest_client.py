"""A client of one replica's HTTP port."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage, HTTPResponse
from typing import Any
from urllib.parse import urlencode

from cluster import PATIENCE_SECONDS, wait_for

PREFIX = "/api/v1"
IDLE_JOB = {"script": "#!/bin/sh\nexec sleep 600", "working_directory": "/", "output": "/dev/null"}

Object = dict[str, Any]
# An object goes as JSON, and an iterable in chunks.
Body = Object | str | Iterable[bytes] | None


@dataclass
class Reply:
    status: int
    headers: HTTPMessage
    text: str

    def expect(self, status: int, code: str | None = None) -> Object:
        """Returns the JSON of an answer that must have this status and, if it is a problem, this code."""
        assert self.status == status, f"{self.status}, not {status}: {self.text}"
        content: Object = json.loads(self.text or "{}")
        assert code is None or content["code"] == code, self.text
        return content


@dataclass
class Api:
    address: str
    token: str | None = None

    @contextmanager
    def open(self, method: str, path: str, body: Body, headers: Mapping[str, str]) -> Iterator[HTTPResponse]:
        credentials = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        with closing(HTTPConnection(self.address, timeout=PATIENCE_SECONDS)) as connection:
            content = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, content, {**credentials, **headers})
            with connection.getresponse() as response:
                yield response

    def fetch(self, method: str, path: str, body: Body = None, headers: Mapping[str, str] = {}) -> Reply:
        with self.open(method, path, body, headers) as response:
            return Reply(response.status, response.headers, response.read().decode(errors="replace"))

    def call(self, method: str, path: str, body: Body = None, key: str | None = None) -> Reply:
        """Like `fetch`, below the API's prefix."""
        return self.fetch(method, PREFIX + path, body, {} if key is None else {"Idempotency-Key": key})

    def get(self, path: str, **query: object) -> Object:
        return self.call("GET", f"{path}?{urlencode(query, doseq=True)}").expect(200)

    def pages(self, path: str, **query: object) -> Iterator[Object]:
        page = self.get(path, **query)
        yield page
        while page["next"] is not None:
            page = self.get(path, **query, after=page["next"])
            yield page

    def ids(self, path: str = "/jobs", /, **query: object) -> list[int]:
        return [job["id"] for page in self.pages(path, **query) for job in page["jobs"]]

    def submit(self, **fields: object) -> int:
        return int(self.call("POST", "/jobs", IDLE_JOB | fields).expect(201)["id"])

    def cancel(self, job: int | str) -> None:
        self.call("DELETE", f"/jobs/{job}").expect(204)

    def job_in(self, job: int | str, state: str) -> Object:
        """Waits for the job to have the state."""

        def find() -> Object | None:
            found = self.get(f"/jobs/{job}")
            return found if found["state"] == state else None

        return wait_for(f"job {job} to be {state}", find)

    @contextmanager
    def events(self, last_id: str | None = None, /, **query: object) -> Iterator[Iterator[Object]]:
        """The data of each server-sent event. The stream has begun when the body does."""
        headers = {"Last-Event-ID": last_id} if last_id else {}
        with self.open("GET", f"{PREFIX}/events?{urlencode(query, doseq=True)}", None, headers) as response:
            assert (response.status, response.headers["Content-Type"]) == (200, "text/event-stream"), response.read()
            yield _messages(response)


def _messages(response: HTTPResponse) -> Iterator[Object]:
    fields: dict[str, str] = {}
    for line in response:
        if line != b"\n":
            name, _, value = line.decode().removesuffix("\n").partition(": ")
            fields[name] = value
            continue
        data = json.loads(fields.pop("data"))
        assert fields == {"id": data["cursor"], "event": data["kind"]}
        fields = {}
        yield data


def until(events: Iterator[Object], kind: str, job: int | None = None) -> list[Object]:
    """The events up to the first that is of this kind and about this job, without heartbeats."""
    seen = []
    for event in events:
        if event["kind"] != "cursor":
            seen.append(event)
        if event["kind"] == kind and event.get("job", {}).get("id") == job:
            return seen
    raise AssertionError(f"the stream ended without {kind} of {job}, after {seen}")
