"""The routes' surface, from the server's OpenAPI document."""

import json
from collections.abc import Iterator
from typing import Any

from compat.project import output_of
from compat.surfaces.shapes import Shapes

METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")


def request_facts(route: str, operation: dict[str, Any], shapes: Shapes) -> Iterator[str]:
    for parameter in operation["parameters"]:
        name = f"{parameter['in']} {parameter['name']}"
        yield from shapes.input_facts(f"{route} {name}", parameter["schema"])
        if parameter.get("required"):
            yield f"{route}: requires {name}"

    body = operation.get("requestBody", {})
    if body.get("required"):
        yield f"{route}: requires a body"
    for media_type, content in body.get("content", {}).items():
        yield from shapes.input_facts(f"{route} {media_type} body", content.get("schema", {}))

    # An empty entry among the alternatives means that credentials are optional.
    if operation["security"] and {} not in operation["security"]:
        yield f"{route}: requires credentials"


def response_facts(route: str, operation: dict[str, Any], shapes: Shapes) -> Iterator[str]:
    for status, response in operation["responses"].items():
        yield f"{route}: answers {status}"
        for header, details in response.get("headers", {}).items():
            yield from shapes.output_facts(f"{route} {status} header {header}", details.get("schema", {}))
        for media_type, content in response.get("content", {}).items():
            yield f"{route}: answers {status} as {media_type}"
            # Every route refuses in the same form, which is long, so it is listed once.
            owner = "any route" if status == "default" else route
            yield from shapes.output_facts(f"{owner} {status} {media_type} answer", content.get("schema", {}))


def document_facts(document: dict[str, Any]) -> Iterator[str]:
    shapes = Shapes(document["components"]["schemas"])
    for scheme in document["components"].get("securitySchemes", {}).values():
        yield f"any route: accepts credentials of the kind {scheme.get('scheme', scheme['type'])}"
    for path, item in document["paths"].items():
        for method in item.keys() & METHODS:
            route = f"{method.upper()} {path}"
            operation = {"security": document.get("security", [])} | item[method]
            operation["parameters"] = item.get("parameters", []) + operation.get("parameters", [])
            yield f"{route}: operation {operation['operationId']}"
            yield from request_facts(route, operation, shapes)
            yield from response_facts(route, operation, shapes)


def facts() -> Iterator[str]:
    return document_facts(json.loads(output_of("retide", "serve", "--openapi")))
