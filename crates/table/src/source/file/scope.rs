//! Tells apart the readings of one file that give different records from the same text.

use retide_formats::internal::Input;
use retide_pipeline::internal::Plan;
use xxhash_rust::xxh3::xxh3_64;

/// The digest of the sheet, of the path to the list of `records`, and of the `name=value` folders that give its records
/// a field. `None` if it has none of these. Each scope of a file has a position of its own.
pub(super) fn scope(input: &Input, plan: &Plan, records: Option<&str>) -> Option<u64> {
    let mut parts = Vec::new();
    parts.extend(input.sheet().map(|sheet| format!("sheet {sheet}")));
    parts.extend(records.filter(|path| !path.is_empty()).map(|path| format!("records {path}")));
    parts.extend(input.folder_fields(&plan.spec.wanted).map(|(name, value)| format!("folder {name}={value}")));
    (!parts.is_empty()).then(|| xxh3_64(parts.join("\0").as_bytes()))
}
