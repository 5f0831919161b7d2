//! Seeds, from the repository's test cases and golden files.

use std::path::{Path, PathBuf};

use serde_json::Value;

/// Writes seeds into the folder `$SEED_CORPUS`, if that is set. libFuzzer reads its corpus after this.
pub fn plant<S: AsRef<[u8]>, I: IntoIterator<Item = S>>(seeds: impl FnOnce() -> I) {
    let Some(folder) = std::env::var_os("SEED_CORPUS") else { return };
    for (nth, seed) in seeds().into_iter().enumerate() {
        std::fs::write(Path::new(&folder).join(format!("seed-{nth}")), seed).unwrap();
    }
}

/// A file of the repository.
pub fn file(path: &str) -> Vec<u8> {
    std::fs::read(PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").join(path)).unwrap()
}

/// The command's test cases of one kind.
pub fn cases(kind: &str) -> Vec<Value> {
    let bytes = file(&format!("crates/cli/tests/cases/{kind}.ndjson"));
    serde_json::Deserializer::from_slice(&bytes).into_iter().map(Result::unwrap).collect()
}

/// The same records in each format and encoding, then the inputs of the `window` cases.
pub fn inputs() -> Vec<Vec<u8>> {
    let object = |id, t, k, v| format!(r#"{{"id":"{id}","t":{t},"k":"{k}","v":{v},"r":1,"s":"x","n":{{"v":[7]}}}}"#);
    let objects = [
        object("a", "1772614800000", "ana", "1.50"),
        object("b", "1772614860000", "a key of more than sixteen bytes", "-12e3"),
        object("a", "1772619860000", r#"\u00e9\"é"#, "null"),
    ];
    let change = |op, row: &str| format!(r#"{{"op":"{op}","before":{},"after":{row},"ts_ms":5}}"#, objects[0]);
    let csv = "id,op,t,k,v,r,s\na,,2026-03-04T09:05:00Z,ana,\"1,234.5\",1,x\nb,,2026-03-04 10:20,\"b\"\"\nö\",NA,2,y\n\
        a,delete,,,,3,x\r\nc,,2026-03-09T00:00:00+01:00,ana,7,1,x\n";
    let texts = [
        csv.into(),
        csv.replace(',', ";"),
        csv.replace(',', " | "),
        format!("\u{feff}a title\n\n{}", csv.replace(',', "\t")),
        "t,k,v\n31/12/2026,a,1\n01/02/2027 3:04 PM,b,2\n".into(),
        objects.join("\n") + "\n",
        format!("[{}]", objects.join(",\n ")),
        objects.join("\n").replace(",\"", ",\n \""),
        [change("c", &objects[0]), change("u", &objects[1]), change("d", "null")].join("\n"),
        format!(r#"{{"schema":{{}},"payload":{}}}"#, change("r", &objects[1])),
        "10.0.0.1 - ana [04/Mar/2026:09:05:00 +0100] \"GET /a?b HTTP/1.1\" 200 512 \"-\" \"curl \\\"8\\\"\"\n"
            .repeat(2),
    ];
    let encoded = [
        csv.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("\u{feff}{csv}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        csv.chars().map(|c| c as u8).collect(),
    ];
    let cases = cases("window").into_iter().map(|case| case["input"].as_str().unwrap().into());
    texts.into_iter().map(String::into_bytes).chain(encoded).chain(cases).collect()
}
