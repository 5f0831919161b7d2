//! `retide demo`: a short story, run on the real engine and drawn as a timeline.

use retide_core::{Agg, Change, Config, Delta, Engine, Error, Event, Outcome, Phase, Refusal, Row, Time, Window};

const GAP: Time = 10;
/// The timeline has one column per tick.
const TICKS: usize = 32;

enum Action {
    Apply(Vec<Change>),
    Advance(Time),
}

pub fn screen() -> Result<String, Error> {
    let put = |id: &str, time, value: i64| Change::put(Event::at(time).id(id).field("value", value));
    let story = [
        ("Two events, too far apart to join: two sessions.", Action::Apply(vec![put("a", 0, 20), put("b", 16, 35)])),
        ("c arrives late and bridges them: a merge.", Action::Apply(vec![put("c", 8, 12)])),
        ("c is retracted: the session splits again.", Action::Apply(vec![Change::remove("c")])),
        ("The watermark (|) reaches 12: the first session is final.", Action::Advance(12)),
        ("d arrives at 5, inside the final session: a refusal.", Action::Apply(vec![put("d", 5, 99)])),
    ];
    let mut engine = Engine::new(Config::new(Window::session(GAP)).aggregates([Agg::count(), Agg::sum("value")]))?;
    let mut screen = format!("Sessions with a gap of {GAP}. [---) is open and [###) is final; letters are events.\n");
    let axis: String = (0..TICKS).step_by(10).map(|tick| format!("{tick:<10}")).collect();
    screen += &format!("   {axis:<width$}changelog\n", width = TICKS + 8);
    for ((caption, action), number) in story.into_iter().zip(1..) {
        let result = match action {
            Action::Apply(changes) => engine.apply(&changes),
            Action::Advance(to) => engine.advance(to),
        };
        screen += &format!("{number}. {caption}\n");
        let (drawing, notes) = (draw(&engine), notes(&result));
        for line in 0..drawing.len().max(notes.len()) {
            let [left, right] = [&drawing[..], &notes].map(|lines| lines.get(line).map_or("", String::as_str));
            screen += format!("   {left:<width$}{right}", width = TICKS + 8).trim_end();
            screen.push('\n');
        }
    }
    Ok(screen + "Next: retide inspect FILE, or retide window --help\n")
}

/// The events and the watermark, over the rows.
fn draw(engine: &Engine) -> [String; 2] {
    let (mut events, mut rows) = (['.'; TICKS], [' '; TICKS]);
    if let Some(watermark) = engine.watermark() {
        events[watermark as usize] = '|';
    }
    for event in engine.events() {
        events[event.time as usize] = event.id.chars().next().unwrap_or('?');
    }
    for row in engine.rows() {
        let (start, end) = (row.start as usize, row.end as usize);
        rows[start..end].fill(if row.phase == Phase::Final { '#' } else { '-' });
        rows[start] = '[';
        rows[end] = ')';
    }
    [events, rows].map(String::from_iter)
}

fn notes(result: &Result<Outcome, Refusal>) -> Vec<String> {
    let describe = |row: &Row| {
        format!("[{}, {}) count {} sum {} {}", row.start, row.end, row.values()[0], row.values()[1], row.phase)
    };
    let line = |delta: &Delta| match (&delta.before, &delta.after) {
        (Some(_), Some(after)) => Some(format!("~ {}", describe(after))),
        (None, Some(after)) => Some(format!("+ {}", describe(after))),
        (before, None) => before.as_ref().map(|before| format!("- {}", describe(before))),
    };
    match result {
        Ok(outcome) => outcome.deltas.iter().filter_map(line).collect(),
        Err(refusal) => {
            let row = refusal.row().map_or(String::new(), |row| format!(" row [{}, {})", row.start, row.end));
            vec![format!("refused: {}{row}", refusal.reason().code()), "nothing changes".into()]
        }
    }
}
