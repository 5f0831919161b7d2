//! `retide verify`.

use crate::*;

fn changelog(emit: &str) -> Vec<String> {
    let input = "id,op,k,t\na,,x,2024-01-01 00:00:00\nb,,x,2024-01-01 00:00:16\nc,,x,2024-01-01 00:00:08\nc,delete,,\nd,,y,2024-01-01 00:01:00\n";
    let flags = format!(
        "window --time t --key k --id id --op op --session 10s --max-delay 20s --agg count,last:k --emit {emit}"
    );
    retide(&flags, input).exits(0).out.lines().map(|line| format!("{line}\n")).collect()
}

#[test]
fn a_sound_changelog_passes_even_if_redelivered_or_reserialized() {
    retide("verify", changelog("triggered --trigger-count 2").concat())
        .exits(0)
        .prints("ok: version 4, rows 3, final 3\n");
    let lines = changelog("changes");
    let twice: String = lines.iter().map(|line| line.repeat(2)).collect();
    let sorted: String = json_lines(&lines.concat()).iter().map(|line| format!("{line}\n")).collect();
    for text in [lines.concat(), twice, sorted] {
        retide("verify", text).exits(0).prints("ok: version 6, rows 3, final 3\n");
    }
}

#[test]
fn the_first_fault_is_named() {
    let lines = changelog("changes");
    let altered = |at: usize, old: &str, new: &str| {
        let mut lines = lines.clone();
        assert!(lines[at].contains(old));
        lines[at] = lines[at].replacen(old, new, 1);
        retide("verify", lines.concat())
    };
    altered(1, &lines[1], "").exits(1).says("stdin:2: version 3 follows version 1 (version-gap)");
    altered(3, "\"count\":3", "\"count\":4")
        .exits(1)
        .says(r#"stdin:4: row "x" [2024-01-01T00:00:00Z, 2024-01-01T00:00:26Z) has a before-image"#);
    altered(2, "delete", "upsert").exits(1).says("(malformed-delta)");
    altered(5, &lines[5], &lines[4].replace("\"version\":5", "\"version\":6"))
        .exits(1)
        .says("stdin:6:")
        .says("(final-changed)");
    altered(2, "}", "").exits(2).says("stdin:3:");
    retide("verify", "{\"start\":0,\"end\":1,\"count\":1}\n").exits(2).says("--emit changes");
}

#[test]
fn a_baseline_lets_a_changelog_start_late() {
    let lines = changelog("changes");
    let desk = Desk::new().with("rows", json_lines(&lines[2])[0]["deltas"][2]["after"].to_string()).with("none", "[]");
    desk.run("verify", lines[3..].concat()).exits(1).says("version-gap");
    desk.run("verify --baseline none", lines[3..].concat()).exits(1).says("stale-before");
    desk.run("verify --baseline rows", lines[3..].concat()).exits(0).prints("ok: version 6, rows 3, final 3\n");
}
