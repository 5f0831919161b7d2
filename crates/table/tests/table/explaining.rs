//! Explanations, against what the oracle's rows were after each step.

use fastrand::Rng;
use retide_core::Phase;
use retide_oracle as oracle;
use retide_table::{Explanation, Keep, Post, Result, Store, Table};

use crate::history::{History, Step, as_oracle};
use crate::simulation::seeds;
use crate::{new_table, open, post};

/// The rows of a key that hold a time, by their start.
fn holding(rows: &[oracle::Row], key: &str, at: i64) -> Vec<oracle::Row> {
    let mut rows: Vec<_> = rows.iter().filter(|row| row.key == [key] && (row.start..row.end).contains(&at)).collect();
    rows.sort_by_key(|row| row.start);
    rows.into_iter().cloned().collect()
}

fn check(explanation: &Explanation, history: &History, key: &str, at: i64) {
    let rows_at = |version: u64| &history.steps[version as usize - 2].1;
    let rows = holding(&history.steps.last().unwrap().1, key, at);
    assert_eq!(explanation.rows.iter().map(as_oracle).collect::<Vec<_>>(), rows);
    assert!(explanation.steps.is_sorted_by_key(|step| step.version));
    for row in &rows {
        let members = explanation.members.iter().filter(|member| (row.start..row.end).contains(&member.time));
        let mut ids: Vec<_> = members.map(|member| member.id.clone()).collect();
        ids.sort();
        assert!(!ids.is_empty() && (!history.job.members || ids == row.members), "{row:?} {ids:?}");
    }
    let mut closed = Vec::new();
    for steps in explanation.steps.chunk_by(|a, b| a.version == b.version) {
        let version = steps[0].version;
        let mut left = Vec::new();
        for delta in steps.iter().flat_map(|step| &step.deltas) {
            left.retain(|row: &&retide_core::Row| delta.before.as_ref().is_none_or(|before| before.id() != row.id()));
            left.extend(&delta.after);
        }
        for row in left.into_iter().filter(|row| (row.start..row.end).contains(&at)) {
            let ours = as_oracle(row);
            // The watermark may have changed its phase after the last step.
            let is_ours = |theirs: &oracle::Row| oracle::Row { phase: ours.phase, ..theirs.clone() } == ours;
            assert!(rows_at(version).iter().any(is_ours), "version {version}: {row}");
            if row.phase == Phase::Final {
                assert!(rows_at(version).contains(&ours) && (version == 2 || !rows_at(version - 1).contains(&ours)));
                let was_closing = |theirs: &oracle::Row| (theirs.start, theirs.phase) == (row.start, "closing");
                if version > 2
                    && holding(rows_at(version - 1), key, at)
                        .iter()
                        .any(|theirs| theirs.end == row.end && was_closing(theirs))
                {
                    let mut deltas = steps.iter().flat_map(|step| &step.deltas);
                    let closing = deltas.find(|delta| delta.after.as_ref() == Some(row)).unwrap();
                    assert!(
                        history.job.trigger_count.is_some() || closing.before.as_ref().unwrap().phase == Phase::Closing
                    );
                }
                closed.push(ours);
            }
        }
    }
    assert_eq!(closed, rows.into_iter().filter(|row| row.phase == "final").collect::<Vec<_>>());
}

#[tokio::test]
async fn an_explanation_agrees_with_the_oracle_wherever_its_history_is() -> Result<()> {
    for seed in seeds(60) {
        println!("SEED={seed}");
        let (mut rng, archive) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let history = History::new(&mut rng, 30);
        // One table has its history in runs, one has lost some of it to an archive, and one has written no run.
        let mut tables = Vec::new();
        for store in [open("memory:").await, open("memory:").await, Store::open("memory:").await?] {
            tables.push(Table::create(&store, "t", &history.job).await?);
        }
        for (nth, (step, ..)) in history.steps.iter().enumerate() {
            for table in &tables {
                match step {
                    Step::Post(body) => post(table, body).await,
                    Step::Advance(to) => table.advance(*to).await?,
                };
            }
            if nth == 12 {
                let version = tables[1].version().await?;
                tables[1].archive(archive.path().to_str().unwrap(), Keep::After(version - 4)).await?;
            }
        }
        for _ in 0..6 {
            let (key, at) = (["a", "b"][rng.usize(..2)], rng.i64(-20..100));
            let explanation = tables[0].explain(key, at).await?;
            check(&explanation, &history, key, at);
            for table in &tables[1..] {
                assert_eq!(table.explain(key, at).await?, explanation);
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_transaction_and_a_changed_id_are_each_one_step() -> Result<()> {
    let table = new_table("tumbling=10 id=id key=k agg=sum:v").await;
    let uuid = "0f8fad5b-d9cb-469f-a165-70867728950e";
    table.post(Post::new(format!("id,k,t,v\n{uuid},x,1,1\nb,x,2,20\nc,y,2,5\n")).atomic(true)).await?;
    let before = r#"{"id":"b","k":"x","t":2,"v":20}"#;
    post(
        &table,
        &format!(r#"{{"op":"u","before":{before},"after":{{"id":"d","k":"y","t":3,"v":300}},"source":{{}}}}"#),
    )
    .await;
    let explanation = table.explain("x", 5).await?;
    let story: Vec<_> =
        explanation.steps.iter().map(|step| (step.version, step.cause, step.id.as_deref(), step.time)).collect();
    assert_eq!(story, [(2, "transaction", None, None), (3, "put", Some("d"), Some(3))]);
    assert_eq!(explanation.members.iter().map(|member| member.id.as_str()).collect::<Vec<_>>(), [uuid]);
    Ok(())
}
