#![doc = include_str!("../docs/library.md")]
#![doc = include_str!("../docs/stores.md")]
#![doc = include_str!("../docs/tables.md")]
