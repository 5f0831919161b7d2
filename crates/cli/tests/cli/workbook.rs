//! Excel's workbooks.

use std::io::Cursor;

use zip::write::{SimpleFileOptions, ZipWriter};

use crate::inputs::suggestion;
use crate::*;

const FLAGS: &str = "--time day --key site --tumbling 1mo --agg count,sum:kwh";
const ROWS: &str = "site,start,end,count,sum_kwh\nLyon,2026-03-01T00:00:00Z,2026-04-01T00:00:00Z,3,3.734\n";
const RELATIONSHIPS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

fn archive(parts: &[(String, String)]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in parts {
        zip.start_file(name.as_str(), SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored))
            .unwrap();
        zip.write_all(content.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// A cell is a date after `@`, a formula after `=`, a number if it is one, and otherwise text.
fn cell(text: &str) -> String {
    match text.split_at_checked(1) {
        None => "<c/>".into(),
        Some(("@", serial)) => format!(r#"<c s="1"><v>{serial}</v></c>"#),
        Some(("=", formula)) => format!("<c><f>{formula}</f></c>"),
        _ if text.parse::<f64>().is_ok() => format!("<c><v>{text}</v></c>"),
        _ => format!(r#"<c t="inlineStr"><is><t>{text}</t></is></c>"#),
    }
}

/// Each sheet is its name, and its rows as lines with bars between the cells.
fn workbook(sheets: &[(&str, &str)]) -> Vec<u8> {
    let relationship = |id: usize, kind: &str, target: &str| {
        format!(r#"<Relationship Id="r{id}" Type="{RELATIONSHIPS}/{kind}" Target="{target}"/>"#)
    };
    let (mut parts, mut listed, mut related) = (Vec::new(), String::new(), String::new());
    for (id, (name, rows)) in sheets.iter().enumerate() {
        let row = |line: &str| format!("<row>{}</row>", line.split('|').map(cell).collect::<String>());
        let rows: String = rows.lines().map(row).collect();
        parts
            .push((format!("xl/worksheets/{id}.xml"), format!("<worksheet><sheetData>{rows}</sheetData></worksheet>")));
        listed += &format!(r#"<sheet name="{name}" r:id="r{id}"/>"#);
        related += &relationship(id, "worksheet", &format!("worksheets/{id}.xml"));
    }
    let root = relationship(0, "officeDocument", "xl/workbook.xml");
    let others = [
        ("_rels/.rels", format!("<Relationships>{root}</Relationships>")),
        ("xl/_rels/workbook.xml.rels", format!("<Relationships>{related}</Relationships>")),
        ("xl/workbook.xml", format!(r#"<workbook xmlns:r="{RELATIONSHIPS}"><sheets>{listed}</sheets></workbook>"#)),
        (
            "xl/styles.xml",
            r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs></styleSheet>"#.into(),
        ),
    ];
    parts.extend(others.map(|(name, content)| (name.into(), content)));
    archive(&parts)
}

const USAGE: &str =
    "Usage report\n\nSite|Day|kWh\nLyon|@46085|1.234\n\nSite|Day|kWh\nLyon|@46086.5|2,5\nLyon|2026-03-06|N/A";

fn window(file: &[u8], flags: &str) -> Ran {
    retide(&format!("window {FLAGS} --output-format csv {flags}"), file)
}

#[test]
fn a_sheet_is_read_like_csv_but_keeps_its_types() {
    let file = workbook(&[("Notes", "Exported on|@46100"), ("Usage", USAGE)]);
    for flags in ["", "--decimal comma", "--sheet usage", "--input-format xlsx"] {
        window(&file, flags).exits(0).prints(ROWS);
    }
    let desk = Desk::new().with("in.xlsx", &file);
    let command = suggestion(&desk, "in.xlsx");
    assert!(command.contains("--sheet Usage --time Day"), "{command}");
    desk.run(&command, "").exits(0).says("applied 3");

    desk.run(&format!("table create t {FLAGS}"), "").exits(0);
    desk.run("table ingest t in.xlsx --sheet Usage", "").exits(0).says("applied 3");
    desk.run("table ingest t in.xlsx", "").exits(0).says("read 0");
    assert_eq!(json_lines(&desk.run("table rows t", "").out)[0]["sum_kwh"], 3.734);
}

#[test]
fn a_rebuild_reads_other_columns_of_a_sheet_and_still_knows_the_file() {
    let desk = Desk::new().with("in.xlsx", workbook(&[("Usage", USAGE)]));
    desk.run("table create t --time day --tumbling 1mo", "").exits(0);
    desk.run("table ingest t in.xlsx", "").exits(0);
    desk.run(&format!("table rebuild t {FLAGS} --keep-as old"), "").exits(0).says("applied 3");
    desk.run("table ingest t in.xlsx", "").exits(0).says("read 0");
    assert_eq!(json_lines(&desk.run("table rows t", "").out)[0]["sum_kwh"], 3.734);
}

#[test]
fn sheets_that_start_alike_have_positions_of_their_own() {
    let (short, long) = ("Site|Day|kWh\nLyon|@46085|1", "Site|Day|kWh\nLyon|@46085|1\nLyon|@46086|20");
    let desk = Desk::new().with("in.xlsx", workbook(&[("North", short), ("South", long)]));
    desk.run(&format!("table create t {FLAGS}"), "").exits(0);
    for (sheet, expected) in [("North", "applied 1"), ("South", "applied 2"), ("North", "read 0"), ("South", "read 0")]
    {
        desk.run(&format!("table ingest t in.xlsx --sheet {sheet}"), "").exits(0).says(expected);
    }
    assert_eq!(json_lines(&desk.run("table rows t", "").out)[0]["sum_kwh"], 22);
}

#[test]
fn a_choice_of_sheets_is_never_made_silently() {
    let file = workbook(&[("March", USAGE), ("April", "Site|Day|kWh\nLyon|@46120|1")]);
    window(&file, "").exits(2).says("the sheets \"March\", \"April\" both have these fields; name one with --sheet");
    window(&file, "--sheet March").exits(0).prints(ROWS);
    window(&file, "--sheet May").exits(2).says("its sheets are \"March\", \"April\"");
    window(&workbook(&[("a", "Notes"), ("b", "Site|Day|Wh")]), "").exits(2).says("no record has a field \"kwh\"");
}

#[test]
fn a_cell_without_a_usable_value_is_refused_by_its_row() {
    let file = workbook(&[("Usage", &format!("{USAGE}\nLyon|@46085|=1+1\nTotal||9"))]);
    window(&file, "")
        .exits(1)
        .prints(ROWS)
        .says("stdin:9: \"kwh\" is \"#UNCALCULATED_FORMULA!\"")
        .says("stdin:10: \"day\" is empty");
    window(&workbook(&[("Usage", "Site|Day|kWh\nLyon|46085|1")]), "").exits(2).says("--time-format excel");
}

#[test]
fn what_is_too_large_damaged_or_no_workbook_is_an_error() {
    let good = workbook(&[("Usage", USAGE)]);
    let claiming = |entry: usize, size: u32| {
        let entries = (0..good.len()).filter(|at| good[*at..].starts_with(b"PK\x01\x02"));
        let unpacked_size = entries.into_iter().nth(entry).unwrap() + 24;
        let mut file = good.clone();
        file[unpacked_size..unpacked_size + 4].copy_from_slice(&size.to_le_bytes());
        file
    };
    window(&claiming(0, 513 << 20), "").exits(2).says("unpacked, the workbook is larger than 512 MiB");
    window(&claiming(4, 17 << 20), "").exits(2).says("styles.xml is larger than 16 MiB");
    window(&claiming(0, 10), "").exits(2).says("damaged");
    window(&archive(&[("a.csv".into(), "day\n".into())]), "").exits(2).says("no .xlsx workbook; unpack it");
    window(&good[..good.len() / 2], "").exits(2).says("damaged");
    for at in (4..good.len()).step_by(97) {
        let mut bad = good.clone();
        bad[at] ^= 1;
        let ran = window(&bad, "");
        assert!(
            (ran.code, &*ran.out) == (0, ROWS) || ran.code == 2 && !ran.err.contains("panicked"),
            "byte {at}: {ran:?}"
        );
    }
}

#[test]
fn a_table_knows_a_row_by_its_sheet_and_the_columns_that_it_reads() {
    let first = "Site|Day|kWh\nLyon|@46085|1\nLyon|@46086|2";
    let wider = "Note|Day|Site|kWh\nchecked|@46085|Lyon|1\n|@46086|Lyon|2\nnew|@46087|Lyon|4";
    let desk = Desk::new().with("in.xlsx", workbook(&[("A", first)]));
    desk.run(&format!("table create t {FLAGS}"), "").exits(0);
    desk.run("table ingest t in.xlsx", "").exits(0).says("read 2 =");
    let desk = desk.with("in.xlsx", workbook(&[("A", wider), ("B", first)]));
    for (sheet, summary) in [("A", "read 1 ="), ("B", "read 2 ="), ("A", "read 0 =")] {
        desk.run(&format!("table ingest t in.xlsx --sheet {sheet}"), "").exits(0).says(summary);
    }
    assert_eq!(json_lines(&desk.run("table rows t", "").out)[0]["sum_kwh"], 10);
}

#[test]
fn a_title_that_has_the_start_of_a_dotted_name_is_no_header() {
    let file = workbook(&[("Usage", "Date|@46085\nDate.Time\n@46085")]);
    retide("window --time Date.Time --tumbling 1d", file).exits(0).says("read 1 = applied 1");
}
