use std::{sync::Arc, time::Duration};

use onecron_core::{
    Time,
    request::{Action, Request, SignedAction},
};
use openraft::{
    Entry, EntryPayload, RaftLogReader, StorageError,
    storage::{RaftLogStorage, RaftLogStorageExt},
    testing::log::{StoreBuilder, Suite},
};
use tempfile::TempDir;

use super::{
    Stamped, Types,
    log::{Found, Log},
    machine::Machine,
};
use crate::cluster::disk::{Dir, Disk};

/// The writer of a log that was just dropped lets go of the directory a moment later.
async fn open(dir: &TempDir) -> (Log, Machine) {
    for _ in 0..500 {
        if let Ok(locked) = Dir::lock(dir.path(), None) {
            let disk = Disk::open(locked.into()).unwrap();
            let found = Found::read(&disk).unwrap();
            return (
                Log::open(disk.into(), found).unwrap(),
                Machine::open(dir.path().join("snapshot"), Arc::default()).unwrap(),
            );
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("the store does not open");
}

struct Fresh;

impl StoreBuilder<Types, Log, Machine, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let (log, machine) = open(&dir).await;
        Ok((dir, log, machine))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn store_passes_openrafts_suite() {
    Suite::test_all(Fresh).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn largest_entries_make_no_blob_and_survive_reopening() {
    let entry = |index: u64, bytes: usize| {
        let request = Request::Operate(SignedAction {
            input: None,
            id: index,
            // Random, so that it stays as large when it is compressed.
            by: String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(bytes))
                .into(),
            action: Action::Resume { job: None },
        });

        let stamped = Stamped {
            now: Time::default(),
            requests: vec![(None, request.into())],
            process: 0,
        };
        Entry {
            log_id: openraft::testing::log_id::<Types>(1, 1, index),
            payload: EntryPayload::Normal(stamped),
        }
    };

    let sizes: Vec<usize> = [64 << 20]
        .into_iter()
        .chain((0..400).map(|n| [200, 16 << 10, 33 << 10, 300 << 10][n % 4]))
        .collect();
    let dir = TempDir::new().unwrap();
    let (mut log, _) = open(&dir).await;
    for (bytes, index) in sizes.iter().zip(0..) {
        log.blocking_append([entry(index, *bytes)]).await.unwrap();
        assert_eq!(
            dir.path().join("store/blobs").read_dir().unwrap().count(),
            0
        );
    }

    log.purge(entry(9, 0).log_id).await.unwrap();
    log.flush().await.unwrap();
    drop(log);

    let read = open(&dir).await.0.try_get_log_entries(..).await.unwrap();
    let size = |entry: &openraft::type_config::alias::EntryOf<Types>| match &entry.payload {
        EntryPayload::Normal(Stamped { requests, .. })
            if let Request::Operate(operation) = &*requests[0].1 =>
        {
            operation.by.len()
        }
        _ => 0,
    };
    assert_eq!(read.iter().map(size).collect::<Vec<_>>(), sizes[10..]);
}
