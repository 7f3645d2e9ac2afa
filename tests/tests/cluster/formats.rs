//! What a released build stored must open in every later one. `tests/fixtures` has a directory for each format.

use onecron_core::{Time, model::*, request::*, stored};
use onecron_tests::*;

/// What `make.sh` put into the fixtures.
fn assert_whole(cluster: &Cluster) {
    let text = std::fs::read_to_string(source("tests/fixtures/1/jobs.cron")).unwrap();
    assert_eq!(cluster.ok("export all"), text);
    assert_eq!(cluster.run_with("fails", "failed")["exit_code"], 3);
    assert!(cluster.cli("logs fails").stdout.contains("out of cheese"));
    assert_eq!(
        cluster
            .rows("runs parts")
            .iter()
            .filter(|run| run["outcome"] == "succeeded")
            .count(),
        3
    );
    assert!(
        cluster
            .rows("jobs")
            .iter()
            .all(|job| job["paused"] == (job["name"] == "web"))
    );
    assert!(cluster.rows("locks report")[0]["token"].is_u64());
    cluster.ok("run parts --wait");
}

#[test]
fn a_data_directory_and_a_backup_of_format_1_open_whole() {
    for (unpack, tokens) in [
        ("tar xzf $FIXTURES/data.tar.gz", 1),
        ("onecron restore $FIXTURES/backup --data data1", 0),
    ] {
        let mut cluster = Setup {
            voters: Some(1),
            ..Setup::default()
        }
        .prepare("");
        Ran::of(
            cluster
                .shell(unpack)
                .env("FIXTURES", source("tests/fixtures/1")),
        )
        .expect(0, "");
        cluster.start_all();
        assert_whole(&cluster);
        assert_eq!(cluster.rows("token list").len(), tokens);
    }
}

/// A field or variant that moves changes these bytes, and what another release would make of them.
#[test]
fn a_claim_and_a_result_keep_their_bytes_in_both_layouts() {
    let firing = AtFence {
        job: JobId(7),
        version: 2,
        follows: Time::from_micros(10),
        at: Time::from_micros(20),
    };

    let terms = Terms {
        good_until: Time::from_micros(30),
        next_firing: None,
        pick: Pick {
            among: 3,
            ..Pick::default()
        },
    };

    let commands = vec![
        Command::Fire {
            firing,
            wall: Some(4),
            due: firing.at,
            terms,
            wait: true,
        },
        Command::Finish {
            job: JobId(7),
            token: Token(9),
            ending: Ending::new(Outcome::Lost, Some(Reason::Unknown)).into(),
        },
        Command::Booted("b".into()),
    ];
    let request = Request::Batch(Batch {
        lease: LeaseId(5),
        number: 6,
        heard: 8,
        commands,
    });

    let (batch, fire) = (
        [1, 1, 5, 6, 8, 3],
        [0, 7, 2, 20, 40, 1, 8, 40, 60, 0, 0, 3, 0, 0, 1],
    );
    let format_1 = [
        &batch[..],
        &fire,
        &[6, 7, 9, 6, 1, 27, 0, 0, 0, 0, 0, 0],
        &[11, 1, b'b'],
    ]
    .concat();
    assert_eq!(stored::decode::<Request>(&format_1).unwrap(), request);

    let (batch, fire) = (
        [2, 1, 42, 5, 6, 8, 3],
        [
            0, 18, 4, 7, 2, 20, 40, 1, 8, 40, 8, 60, 0, 5, 0, 3, 0, 0, 0, 1,
        ],
    );
    let format_2 = [
        &batch[..],
        &fire,
        &[6, 13, 7, 9, 10, 6, 1, 27, 0, 0, 0, 0, 0, 0, 0],
        &[11, 1, b'b'],
    ]
    .concat();
    assert_eq!(stored::encode(&request), format_2);
}
