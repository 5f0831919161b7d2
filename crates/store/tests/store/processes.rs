//! Several processes on one SQLite file.

use std::process::{Command, Stdio};

use retide_store::latest::{Kind, Transition};
use retide_store::log::Keep;
use retide_store::{Result, Store};

use crate::{LONG, open, soon};

const ROUNDS: usize = 40;
const PROCESSES: usize = 8;

/// What one process won is in the log, for the parent to add up.
async fn contend(store: Store, me: usize, archive: &str) -> Result<()> {
    for round in 0..ROUNDS {
        let (name, mut won) = (round.to_string(), vec![format!("round {me} {round}")]);
        won.extend(store.counters().reserve("budget", 7, 500, None).await?.map(|_| "reserved".into()));
        won.extend(store.leases().acquire(&name, "", LONG).await?.map(|_| format!("lease {round}")));
        store.queue("q").enqueue(format!("item {me} {round}"), 0, None).await?;
        won.extend(store.queue("q").drain(1).await?.into_iter().map(|item| String::from_utf8(item.payload).unwrap()));
        let start = if me == round % PROCESSES { Transition::terminal } else { Transition::upsert };
        store.latest::<()>().apply(start(&name, 1)).await?;
        store.topic("won").append(&won).await?;
        if me == round % PROCESSES {
            store.topic("won").archive(archive, Keep::Last(5)).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn races_hold_across_processes() -> Result<()> {
    let url = |directory: &str| format!("sqlite:{directory}/store.db?timeout_ms=60000");
    if let (Ok(directory), Ok(me)) = (std::env::var("RACE_DIRECTORY"), std::env::var("RACE_PROCESS")) {
        return contend(open(&url(&directory)).await, me.parse().unwrap(), &directory).await;
    }
    let directory = tempfile::tempdir().unwrap();
    let start = |me: usize| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "processes::races_hold_across_processes", "--nocapture"]).stdout(Stdio::null());
        command.env("RACE_DIRECTORY", directory.path()).env("RACE_PROCESS", me.to_string()).spawn().unwrap()
    };
    let children: Vec<_> = (0..PROCESSES).map(start).collect();
    let store = open(&url(directory.path().to_str().unwrap())).await;

    let each = (0..PROCESSES * ROUNDS)
        .flat_map(|nth| ["round", "item"].map(|kind| format!("{kind} {} {}", nth / ROUNDS, nth % ROUNDS)));
    let leases = (0..ROUNDS).map(|round| format!("lease {round}"));
    let mut expected: Vec<_> = each.chain(leases).chain(vec!["reserved".into(); 71]).collect();
    let (mut follower, mut seen) = (store.topic("won").follow(0), Vec::new());
    for seq in 1..=expected.len() as u64 {
        let entry = soon(follower.next()).await?;
        assert_eq!(entry.seq, seq);
        seen.push(String::from_utf8(entry.payload).unwrap());
    }
    assert!(children.into_iter().all(|mut child| child.wait().unwrap().success()));
    [&mut seen, &mut expected].into_iter().for_each(|lines| lines.sort());
    assert_eq!((seen, store.counters().get("budget").await?), (expected, 497));
    for round in 0..ROUNDS {
        assert_eq!(store.latest::<()>().get(&round.to_string()).await?.unwrap().kind, Kind::Terminal);
    }
    Ok(())
}
