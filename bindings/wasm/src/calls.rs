//! What JavaScript may ask.

use std::collections::BTreeMap;

use retide_core::latest::{Kind, Status, decide};
use retide_core::{Engine, Outcome, Refusal, Time, View};
use retide_formats::protocol::{self, Stream};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::shapes::{self, Change, Columns, Failure, Settings};

#[derive(Deserialize)]
#[serde(tag = "call", rename_all = "camelCase")]
enum Call {
    Run,
    Resume,
    Replay,
    Check,
    Inspect,
    Window,
    Decide { stored: Option<(String, f64)>, incoming: (String, f64) },
    NewEngine { settings: Box<Settings>, seed: u32, restores: bool },
    NewView,
    NewStream,
    Free { handle: u32 },
    Apply { handle: u32, changes: Vec<Change> },
    Advance { handle: u32, to: Time, forgets: bool },
    Rows { handle: u32 },
    Position { handle: u32 },
    Snapshot { handle: u32 },
    Fold { handle: u32, outcome: shapes::Outcome },
    Answer { handle: u32 },
}

enum Object {
    Engine(Box<Engine>, Columns),
    View(View),
    Stream(Box<Stream>),
}

#[derive(Default)]
pub struct Objects {
    held: BTreeMap<u32, Object>,
    last: u32,
}

fn mark((kind, time): &(String, f64)) -> Result<(Kind, i64), Failure> {
    // The time becomes an integer that sorts as the double does: a negative one has all but its sign bit flipped.
    // Adding 0.0 first turns -0.0 into 0.0.
    let bits = (time + 0.0).to_bits() as i64;
    let kind = [("upsert", Kind::Upsert), ("terminal", Kind::Terminal)].into_iter().find(|(name, _)| name == kind);
    Ok((kind.ok_or_else(|| Failure::new("invalid", "a kind is upsert or terminal"))?.1, bits ^ (bits >> 63) & i64::MAX))
}

fn outcome(result: Result<Outcome, Refusal>, columns: &Columns) -> Result<Value, Failure> {
    result.map(|outcome| shapes::write_outcome(&outcome, columns)).map_err(Failure::from)
}

impl Objects {
    fn add(&mut self, object: Object) -> Value {
        self.last += 1;
        self.held.insert(self.last, object);
        self.last.into()
    }

    pub fn answer(&mut self, call: &[u8], data: &[u8]) -> Result<Vec<u8>, Failure> {
        let answer = match serde_json::from_slice(call).map_err(|error| Failure::new("invalid", error))? {
            Call::Run => return Ok(protocol::run(data)?.json().into()),
            Call::Resume => return Ok(protocol::resume(data)?.json().into()),
            Call::Replay => return Ok(retide_lab::replay(data)?.into()),
            Call::Check => return Ok(retide_lab::check(data)?.into()),
            Call::Inspect => return Ok(retide_lab::inspect(data)?.into()),
            Call::Window => return Ok(retide_lab::window(data)?.into()),
            Call::Decide { stored, incoming } => {
                json!(match decide(stored.as_ref().map(mark).transpose()?, mark(&incoming)?) {
                    Status::Refreshed => "refreshed",
                    Status::Stale => "stale",
                    Status::BlockedByTerminal => "blocked-by-terminal",
                    _ => "applied",
                })
            }
            Call::NewEngine { settings, seed, restores } => {
                let (config, columns) = settings.config()?;
                let config = config.hash_seed(seed.into());
                self.add(Object::Engine(
                    (if restores { Engine::restore(config, data) } else { Engine::new(config) })?.into(),
                    columns,
                ))
            }
            Call::NewView => self.add(Object::View(View::new())),
            Call::NewStream => self.add(Object::Stream(Box::default())),
            Call::Free { handle } => self.held.remove(&handle).is_some().into(),
            call => return self.on_object(call, data),
        };
        Ok(answer.to_string().into())
    }

    fn on_object(&mut self, call: Call, data: &[u8]) -> Result<Vec<u8>, Failure> {
        use Call::*;
        let object = match &call {
            Apply { handle, .. } | Advance { handle, .. } | Fold { handle, .. } => self.held.get_mut(handle),
            Rows { handle } | Position { handle } | Snapshot { handle } | Answer { handle } => {
                self.held.get_mut(handle)
            }
            _ => None,
        };
        let answer = match (call, object) {
            (Apply { changes, .. }, Some(Object::Engine(engine, columns))) => {
                let changes = changes.into_iter().map(|change| change.read(columns)).collect::<Result<Vec<_>, _>>()?;
                outcome(engine.apply(&changes), columns)?
            }
            (Advance { to, forgets, .. }, Some(Object::Engine(engine, columns))) => {
                outcome(if forgets { engine.forget(to) } else { engine.advance(to) }, columns)?
            }
            (Rows { .. }, Some(Object::Engine(engine, columns))) => {
                engine.rows().iter().map(|row| shapes::write_row(row, columns)).collect()
            }
            (Position { .. }, Some(Object::Engine(engine, _))) => json!([engine.version(), engine.watermark()]),
            (Snapshot { .. }, Some(Object::Engine(engine, _))) => return Ok(engine.snapshot()?),
            (Fold { outcome, .. }, Some(Object::View(view))) => view.apply(&outcome.read()).map(|()| Value::Null)?,
            (Rows { .. }, Some(Object::View(view))) => view.rows().map(shapes::kept_row).collect(),
            (Position { .. }, Some(Object::View(view))) => json!([view.version(), view.watermark()]),
            (Answer { .. }, Some(Object::Stream(stream))) => {
                return Ok(stream.answer(&String::from_utf8_lossy(data))?.unwrap_or_else(|| "null".into()).into());
            }
            (Snapshot { .. }, Some(Object::Stream(stream))) => {
                return Ok(stream.checkpoint().unwrap_or_else(|| "null".into()).into());
            }
            _ => return Err(Failure::new("invalid", "this object has been freed")),
        };
        Ok(answer.to_string().into())
    }
}
