"""The official SDK posts to a table. It has two interfaces, each with a structured and a binary mode."""

import http.client
import json
import subprocess
from datetime import UTC, datetime

import pytest
from cloudevents.core.bindings import http as binding
from cloudevents.core.v1.event import CloudEvent
from cloudevents.v1 import conversion
from cloudevents.v1.http import CloudEvent as OlderEvent

JOB = {"time": "time", "key": ["subject"], "id": "source,id", "tumbling": "1d", "agg": ["count", "sum:tokens"]}
JOB |= {"field": ["tokens=data.input + data.output"], "filter": ["type = 'llm.call'"]}
NOON = datetime(2026, 3, 4, 12, tzinfo=UTC)
USAGE = {"input": 10, "output": 5}


@pytest.fixture
def call():
    command = ["retide", "serve", "--listen", "127.0.0.1:0", "--store", "memory:"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as server:
        connection = http.client.HTTPConnection(json.loads(server.stderr.readline())["url"].removeprefix("http://"))

        def request(method, path, headers, body):
            connection.request(method, f"/v1/tables/usage{path}", body, headers)
            response = connection.getresponse()
            answer = json.load(response)
            assert response.status == 200, answer
            return answer

        try:
            request("PUT", "", {}, json.dumps(JOB))
            yield request
        finally:
            connection.close()
            server.kill()


def current(encode):
    def message(attributes, data):
        encoded = encode(CloudEvent(attributes | {"time": NOON}, data))
        return encoded.headers, encoded.body

    return message


def older(encode):
    return lambda attributes, data: encode(OlderEvent(attributes | {"time": NOON.isoformat()}, data))


@pytest.mark.parametrize(
    "message, subject",
    [
        (current(binding.to_structured_event), 'Zoë "100%" €'),
        (current(binding.to_binary_event), 'Zoë "100%" €'),
        (older(conversion.to_structured), 'Zoë "100%" €'),
        # This one does not encode its headers.
        (older(conversion.to_binary), "acme 100%"),
    ],
)
def test_the_sdk_posts_in_each_mode(call, message, subject):
    def post(source, id, data, **others):
        attributes = {"type": "llm.call", "source": source, "id": id, "subject": subject} | others
        summary = call("POST", "/events", *message(attributes, data))["summary"]
        return [outcome for outcome, count in summary.items() if count and outcome != "read"]

    assert post("/eu", "1", USAGE) == ["applied"]
    assert post("/us", "1", USAGE, datacontenttype="application/json; charset=utf-8") == ["applied"]
    assert post("/eu", "1", json.dumps(USAGE).encode(), datacontenttype="application/json") == ["unchanged"]
    assert post("/eu", "2", b"\xff\x00", datacontenttype="application/octet-stream") == ["applied"]
    assert post("/eu", "3", "hello") == ["applied"]
    assert post("/eu", "4", None, type="ping") == ["filtered"]
    assert post("/eu", "5", {"input": "many", "output": 1}) == ["invalid"]
    [row] = call("GET", "/rows", {}, None)["rows"]
    assert (row["subject"], row["count"], row["sum_tokens"]) == (subject, 4, 30)
