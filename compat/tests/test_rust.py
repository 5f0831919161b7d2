"""The Rust lister, on a small crate and the real rustdoc."""

import functools
import tempfile
from pathlib import Path

import pytest

from compat.surfaces import rust_items
from compat.surfaces.rust import document_of, feature_facts
from compat.surfaces.rust_paths import PublicPaths
from compat.tests.changes import assert_verdict

SOURCE = """
mod inner {
    pub type Time = i64;
    #[derive(Clone)]
    pub struct Engine { state: u8 }
    impl Engine {
        pub fn put(&self, time: Time) -> Self { self.clone() }
        #[doc(hidden)]
        pub fn tune(&self) {}
    }
    pub struct Row { pub start: i64 }
    #[non_exhaustive]
    pub struct Job { pub time: String }
    pub enum Phase { Open }
    #[non_exhaustive]
    pub enum Reason { Late }
    pub trait Aggregate { fn add(&self); }
}
pub use inner::{Aggregate, Engine, Job, Phase, Reason, Row, Time};
"""


@functools.cache
def list_facts(source: str) -> set[str]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "retide_sample.rs"
        file.write_text(source)
        document = document_of(file, ["--edition=2024"], {})
    return set(rust_items.facts(PublicPaths({"retide_sample": document}, {"retide_sample::Engine"})))


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("inner", "moved", None),
        ("{Aggregate, Engine, Job, Phase, Reason, Row, Time}", "*", None),
        ("pub use inner::{", "pub use inner::{Engine as E, ", None),
        ("time: Time) -> Self", "at: i64) -> Engine", None),
        ("pub fn tune(&self) {}", "pub fn retune(&self, by: u8) {}", None),
        ("state: u8", "shards: Vec<u8>", None),
        ("pub time: String", "pub time: String, pub key: String", None),
        ("Late", "Late, Sealed", None),
        ("fn add(&self);", "fn add(&self); fn merge(&self) {}", None),
        ("pub fn put", "#[doc(hidden)] pub fn put", "Engine::put"),
        ("Time = i64", "Time = u64", "Engine::put"),
        ("#[derive(Clone)]", "", "impl Clone"),
        ("state: u8", "state: std::rc::Rc<u8>", "impl Send"),
        ("pub start: i64", "pub start: i64, pub end: i64", "requires the field end"),
        ("pub start: i64", "pub start: i64, end: i64", "has a braced literal"),
        ("Open", "Open, Final", "requires a match arm for Final"),
        ("pub enum Phase", "#[non_exhaustive] pub enum Phase", "Phase: exhaustive"),
        ("fn add(&self);", "fn add(&self); fn merge(&self);", "requires an implementation of merge"),
        ("trait Aggregate", "trait Aggregate: Send", "Aggregate: trait"),
    ],
)
def test_items(old: str, new: str, named: str | None) -> None:
    assert_verdict(list_facts, SOURCE, old, new, named)


def test_features_leave_out_private_dependencies() -> None:
    found = set(feature_facts("store", {"default": ["sqlite"], "sqlite": ["dep:rusqlite"]}))
    assert found == {"store: crate", "store: feature sqlite", "store: feature default turns on sqlite"}
