//! The archive, through crashes and damage.

use std::fs;
use std::path::{Path, PathBuf};

use retide_store::Result;
use retide_store::log::Keep;

use crate::{assert_numbered, code, numbers, open};

pub fn segments(directory: &Path) -> Vec<PathBuf> {
    let topics = directory.read_dir().unwrap().map(|topic| topic.unwrap().path());
    let mut paths: Vec<_> =
        topics.flat_map(|topic| topic.read_dir().unwrap().map(|file| file.unwrap().path())).collect();
    paths.sort();
    paths
}

#[tokio::test]
async fn a_crash_at_each_step_loses_and_repeats_nothing() -> Result<()> {
    for crash_at in 0.. {
        let (store, directory) = (open("memory:").await, tempfile::tempdir().unwrap());
        let (topic, location) = (store.topic("t"), directory.path().to_str().unwrap());
        topic.append(&numbers(1..=20_000)).await?;
        let mut steps = 0..;
        let doomed = retide_testbed::faulty(&store, move || steps.next() >= Some(crash_at));
        let result = doomed.topic("t").archive(location, Keep::Last(100)).await;
        assert_numbered(&topic.read(0, usize::MAX).await?, 1..=20_000);

        // The next run wants other segments than the one that crashed.
        topic.append(&numbers(20_001..=20_050)).await?;
        assert_eq!(topic.archive(location, Keep::Last(10)).await?.unwrap().through, 20_040);
        assert_eq!(topic.info().await?.unwrap().floor, 20_040);
        assert_numbered(&topic.read(0, usize::MAX).await?, 1..=20_050);
        let stored: u64 = segments(directory.path()).iter().map(|path| path.metadata().unwrap().len() - 42).sum();
        assert_eq!(stored, numbers(1..=20_040).iter().map(|entry| 12 + entry.len() as u64).sum::<u64>());
        if result.is_ok() {
            assert_eq!(crash_at, 10, "two segments, each indexed and marked, and then a trim");
            break;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_damaged_segment_is_named() -> Result<()> {
    let (store, directory) = (open("memory:").await, tempfile::tempdir().unwrap());
    store.topic("t").append(&numbers(1..=6)).await?;
    for keep in [4, 2] {
        store.topic("t").archive(directory.path().to_str().unwrap(), Keep::Last(keep)).await?;
    }
    let [first, second] = &segments(directory.path())[..] else { panic!() };
    let whole = fs::read(second).unwrap();
    let flipped = (0..whole.len()).map(|at| [&whole[..at], &[whole[at] ^ 4], &whole[at + 1..]].concat());
    let cut = (0..whole.len()).map(|len| whole[..len].to_vec());
    for damaged in flipped.chain(cut).chain([fs::read(first).unwrap()]).map(Some).chain([None]) {
        damaged.map_or_else(|| fs::remove_file(second), |bytes| fs::write(second, bytes)).unwrap();
        let error = store.topic("t").read(0, 9).await.unwrap_err();
        assert!(error.code() == "damaged-segment" && error.to_string().contains(second.to_str().unwrap()), "{error}");
    }
    assert_numbered(&store.topic("t").read(0, 2).await?, 1..=2);
    Ok(())
}

#[tokio::test]
async fn an_archive_moves_only_once_it_is_copied() -> Result<()> {
    let (store, directory) = (open("memory:").await, tempfile::tempdir().unwrap());
    let ([old, new], topic) =
        (["old", "new"].map(|name| directory.path().join(name).display().to_string()), store.topic("t"));
    topic.append(&numbers(1..=6)).await?;
    topic.trim(Keep::After(1)).await?;
    topic.archive(&old, Keep::Last(3)).await?;
    assert_eq!(code(topic.archive(&new, Keep::Last(1)).await), "invalid");
    fs::rename(&old, &new).unwrap();
    assert_eq!(topic.archive(&new, Keep::Last(1)).await?.unwrap().location, new);
    assert_numbered(&store.topic("t").read(1, 9).await?, 2..=6);
    assert_eq!(topic.read(0, 9).await.unwrap_err().floor(), Some(1));
    Ok(())
}

#[tokio::test]
async fn nothing_is_trimmed_when_the_archive_cannot_be_written() -> Result<()> {
    let store = retide_store::Options::new().s3_credentials("nobody", "wrong-secret").open("memory:").await?;
    let (topic, file) = (store.topic("t"), tempfile::NamedTempFile::new().unwrap());
    topic.append(&numbers(1..=6)).await?;
    assert_eq!(code(topic.archive(file.path().to_str().unwrap(), Keep::Last(0)).await), "backend");
    assert_eq!(code(topic.archive(&retide_testbed::s3(), Keep::Last(0)).await), "denied");
    let info = topic.info().await?.unwrap();
    assert_eq!((info.floor, info.archive), (0, None));
    Ok(())
}

#[tokio::test]
async fn memory_is_a_ring() -> Result<()> {
    let topic = open("memory:?ring=3").await.topic("t");
    topic.append(&numbers(1..=5)).await?;
    assert_eq!(topic.read(0, 9).await.unwrap_err().floor(), Some(2));
    assert_numbered(&topic.read(2, 9).await?, 3..=5);
    Ok(())
}

/// A stand-in for S3, since a real one gives a 409 only in a race. It answers its first requests with these statuses.
fn scripted_s3(statuses: &'static [u16]) -> (String, std::thread::JoinHandle<Vec<String>>) {
    use std::io::{BufRead, BufReader, Read, Write};

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let location = format!("s3://archive/a?endpoint=http://{}", listener.local_addr().unwrap());
    let answer = move |status: &u16| {
        let mut socket = BufReader::new(listener.accept().unwrap().0);
        let head: Vec<_> = (&mut socket).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        socket.read_exact(&mut vec![0; length.unwrap_or(0)]).unwrap();
        let headers = "etag: \"1\"\r\ncontent-length: 0\r\nconnection: close";
        write!(socket.get_mut(), "HTTP/1.1 {status} Scripted\r\n{headers}\r\n\r\n").unwrap();
        head[0].split(' ').next().unwrap().to_owned()
    };
    (location, std::thread::spawn(move || statuses.iter().map(answer).collect()))
}

#[tokio::test]
async fn a_conflict_on_s3_is_tried_again() -> Result<()> {
    let (location, methods) = scripted_s3(&[409, 404, 200]);
    let topic = retide_store::Options::new().s3_credentials("key", "secret").open("memory:").await?.topic("t");
    topic.append(&numbers(1..=3)).await?;
    assert_eq!(topic.archive(&location, Keep::Last(1)).await?.unwrap().through, 2);
    assert_eq!(methods.join().unwrap(), ["PUT", "HEAD", "PUT"]);
    Ok(())
}
