"""The routes' lister, on a small OpenAPI document."""

import json
from collections.abc import Iterator

import pytest

from compat.surfaces.routes import document_facts
from compat.tests.changes import assert_verdict

SOURCE = """{
  "paths": {"/tables": {"put": {
    "operationId": "create",
    "parameters": [{"in": "query", "name": "limit", "required": false, "schema": {"type": "integer"}}],
    "requestBody": {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Job"}}}},
    "responses": {"200": {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Status"}}}}}
  }}},
  "components": {"schemas": {
    "Job": {"type": "object", "required": ["time"], "properties": {"time": {}, "emit": {"enum": ["final", "all"]}}},
    "Status": {"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}}}
  }}
}"""


def list_facts(source: str) -> Iterator[str]:
    return document_facts(json.loads(source))


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("Job", "Definition", None),
        ('["time"]', "[]", None),
        ('"time": {}', '"time": {}, "key": {}', None),
        ('"all"', '"all", "changes"', None),
        ('["name"], "properties": {', '["name", "rows"], "properties": {"rows": {}, ', None),
        ('"put"', '"post"', "PUT /tables"),
        ('"create"', '"make"', "operation create"),
        ('"limit"', '"most"', "query limit"),
        ("false", "true", "requires query limit"),
        ('"integer"', '"integer", "maximum": 9', "requires maximum 9"),
        ('["time"]', '["time", "emit"]', "requires the field emit"),
        (', "all"', "", 'accepts "all"'),
        ('"name": {', '"title": {', "answer.name: given"),
        ('["name"]', "[]", "answer.name: may be absent"),
        ('"string"', '["string", "null"]', "answer.name: may be null"),
    ],
)
def test_document(old: str, new: str, named: str | None) -> None:
    assert_verdict(list_facts, SOURCE, old, new, named)
