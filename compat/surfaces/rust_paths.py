"""Finds the paths by which users can name each item of the public crates, from rustdoc's JSON."""

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
Identity = tuple[str, ...]
"""An item's kind and the path where it is defined. It is the same in every crate's JSON, but is often private."""


@dataclass(frozen=True)
class Item:
    document: Json
    """The JSON of the crate that defines the item. An id has meaning only within its own document."""
    json: Json

    @property
    def name(self) -> str:
        return str(self.json["name"])

    @property
    def kind(self) -> str:
        return str(next(iter(self.json["inner"])))

    @property
    def body(self) -> Any:
        return self.json["inner"][self.kind]

    def children(self, ids: list[int | None]) -> list["Item"]:
        """The items with these ids, less those that rustdoc left out as private or hidden."""
        index = self.document["index"]
        return [Item(self.document, index[str(id)]) for id in ids if str(id) in index]


def identity_of(document: Json, id: int) -> Identity | None:
    summary = document["paths"].get(str(id))
    return (summary["kind"], *summary["path"]) if summary else None


class PublicPaths:
    def __init__(self, documents: dict[str, Json], released: Set[str]) -> None:
        """`documents` are by crate, with dependencies first. `released` has the paths that a release made public."""
        self.documents = documents
        self.items: dict[Identity, Item] = {}
        for document in documents.values():
            for json in document["index"].values():
                identity = identity_of(document, json["id"])
                if identity and json["crate_id"] == 0:
                    self.items[identity] = Item(document, json)

        self.paths: dict[Identity, list[str]] = defaultdict(list)
        for crate, document in documents.items():
            root = Item(document, document["index"][str(document["root"])])
            for path, identity in self._exports(crate, root):
                self.paths[identity].append(path)

        # An item goes by the first of its paths. Released paths come first, so that a new re-export renames nothing.
        crates = list(documents)
        for paths in self.paths.values():
            paths.sort(key=lambda path: (path not in released, crates.index(path.split("::")[0]), len(path), path))

    def _exports(self, prefix: str, parent: Item) -> Iterator[tuple[str, Identity]]:
        for child in parent.children(parent.body["variants" if parent.kind == "enum" else "items"]):
            is_use = child.kind == "use"
            identity = identity_of(child.document, child.body["id"] if is_use else child.json["id"])
            if is_use and child.body["is_glob"]:
                # A private module has no identity, but its public items can be re-exported all the same.
                sources = [self.items[identity]] if identity in self.items else child.children([child.body["id"]])
                for source in sources:
                    yield from self._exports(prefix, source)
            elif identity:
                path = f"{prefix}::{child.body['name'] if is_use else child.name}"
                yield path, identity
                if identity[0] == "module" and identity in self.items:
                    yield from self._exports(path, self.items[identity])
