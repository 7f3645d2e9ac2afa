//! `@manual`, `@at`, `@delay` and `params`.

use super::*;

#[test]
fn at_is_read_as_people_write_it() {
    let berlin = Zone::named("Europe/Berlin").unwrap();
    for written in [
        "@at 2027-03-01T03:00",
        "@AT\t2027-03-01t03:00:00",
        "@at 2027-03-01 03:00",
        "@at 2027-03-01T02:00z",
        "@at 2027-03-01T11:00+09:00",
    ] {
        let job = &jobs(&format!("{written} run 1:2"))[0];
        let schedule = Schedule::of_stored(job.expression()).unwrap();
        let firings = Vec::from_iter(schedule.firings(&berlin, 0).map(|firing| firing.at));
        assert_eq!(
            (&*job.command, firings),
            ("run 1:2", vec![1_803_866_400]),
            "{written}"
        );
    }
}

#[test]
fn bad_values_are_refused_with_their_cure() {
    for (text, wanted) in [
        (
            "@at 2027-03-01 run",
            "1: `2027-03-01` is not a date and a time / write @at",
        ),
        ("@at 2027-02-30T03:00 run", "is not a date and a time"),
        ("@delay 500ms run", "the shortest period is 1s"),
        ("@delay run", "is not a duration"),
        ("# onecron: on=every-node\n@delay 5m run", "use @every"),
        (
            "# onecron: params=A\n@daily run",
            "2: the schedule starts the job without parameters",
        ),
        ("# onecron: params=A,A\n@manual run", "has `A` twice"),
        (
            "# onecron: params=A=1,2\n@manual run",
            "a default cannot hold a comma",
        ),
        (
            "# onecron: params=LD_PRELOAD\n@manual run",
            "changes how the job is run",
        ),
        (
            "# onecron: params=https_proxy\n@manual run",
            "changes how the job is run",
        ),
        (
            "# onecron: params=ONECRON_FENCE\n@manual run",
            "changes how the job is run",
        ),
        ("# onecron: expect-by=06:00\n@manual run", "has no day"),
    ] {
        assert_refused(text, wanted);
    }
}
