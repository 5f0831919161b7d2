//! Holds the quick scanners against the general parsers.

use std::io::Cursor;
use std::ops::ControlFlow;

use retide_formats::internal::*;

/// All that a visitor is told.
#[derive(Default)]
struct Log(Vec<(Place, String)>);

impl Visitor for Log {
    fn record(&mut self, cells: &[Cell<'_>], hint: Hint<'_>, place: Place) -> ControlFlow<()> {
        self.0.push((place, format!("{cells:?} {hint:?}")));
        ControlFlow::Continue(())
    }

    fn fault(&mut self, place: Place, fault: Fault) {
        self.0.push((place, format!("{fault:?}")));
    }

    fn doubt(&mut self, kind: &'static str, place: Place, _: &str) {
        self.0.push((place, kind.into()));
    }
}

/// Both must give the same cells, faults and places for each chunk of `bytes`.
pub fn compare(bytes: &[u8], format: Format, names: &[&str]) {
    let wanted = Wanted { names: names.iter().map(ToString::to_string).collect(), ..Wanted::default() };
    let source = Data::Stream("input".into(), Box::new(Cursor::new(bytes.to_vec())));
    let options = ReadOptions { format: Some(format), chunk_bytes: 1 << 13, ..ReadOptions::default() };
    let mut reader = Reader::new(vec![source], wanted.clone(), options);
    while let Ok(Some(chunk)) = reader.next(Vec::new()) {
        let (mut quick, mut general) = (Log::default(), Log::default());
        let lines = scan(&chunk, &wanted, &mut quick);
        let gained = scan_generally(&chunk, &wanted, &mut general) - lines;
        general.0.retain(|(place, _)| gained == 0 || place.line < lines);
        assert!(gained <= u32::from(format == Format::Csv));
        assert_eq!(quick.0, general.0);
    }
}
