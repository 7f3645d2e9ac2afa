//! A line from another cron means what it meant there, or is refused with both readings.

use super::*;

#[test]
fn a_zone_in_front_of_a_schedule_is_that_jobs_alone() {
    for variable in ["TZ", "CRON_TZ"] {
        let jobs = jobs(&format!("{variable}=Europe/Oslo 0 4 * * * A=1 b\n@daily c"));
        assert_eq!(
            (jobs[0].zone.as_deref(), &*jobs[0].command),
            (Some("Europe/Oslo"), "A=1 b")
        );
        assert_eq!(
            (jobs[1].zone.as_deref(), jobs[1].var(variable)),
            (None, None)
        );
    }
    assert_refused("TZ=Europe/Olso @daily b", "did you mean Europe/Oslo");
}

#[test]
fn a_variable_does_not_swallow_a_job() {
    assert_refused("MAILTO=ops 0 4 * * * /bin/b", "a line of its own");
    for line in [
        "WHEN=0 4 * * *",
        "A='ops 0 4 * * * b'",
        "SAY=a few plain words",
    ] {
        assert!(jobs(line).is_empty());
    }
}

#[test]
fn timezone_is_for_the_schedule_and_zone_is_not() {
    let text = "# onecron defaults: timezone=Asia/Tokyo\n@daily a\n# onecron: timezone=utc zone=us/east\n@daily b\n# onecron: timezone=none\n@daily c";
    let zones = Vec::from_iter(
        jobs(text)
            .iter()
            .map(|job| job.zone.as_deref().map(str::to_owned)),
    );
    assert_eq!(zones, [Some("Asia/Tokyo".into()), Some("UTC".into()), None]);

    for zone in ["America/New_York", "europe/berlin", "Europe/Berln", "UTC"] {
        assert_refused(
            &format!("# onecron: zone={zone}\n@daily a"),
            "write timezone=",
        );
    }
    assert_refused(
        "# onecron: timezone=UTC\nTZ=Asia/Tokyo @daily a",
        "two time zones",
    );
}

#[test]
fn a_numeric_weekday_beside_a_question_mark_is_refused_with_both_readings() {
    for (days, hint) in [
        ("2-6", "write TUE-SAT or MON-FRI"),
        ("6L", "write SATL or FRIL"),
        ("1,6#3", "write MON,SAT#3 or SUN,FRI#3"),
    ] {
        assert_refused(&format!("0 0 6 ? * {days} a"), hint);
    }
    assert_eq!(
        jobs("0 0 6 ? * FRI#3 a\n0 0 6 * * 2-6 b\n0 0 6 ? * MON~FRI c\n0 6 ? * 1 d").len(),
        4
    );

    let stored = Schedule::of_stored("0 0 6 ? * 2-6").unwrap();
    assert_eq!(stored.in_words(), "at 06:00 on Tuesday to Saturday");
}

#[test]
fn the_flags_of_cronie_and_the_bsds_are_not_part_of_the_command() {
    let text = "# onecron defaults: overlap=allow\n0 4 * * * -n /bin/b -n\n-0 4 * * * /bin/c\n@daily -q -ns d";
    let read = |job: &JobSpec| {
        (
            job.command.to_string(),
            job.flags.mails_only_failures,
            job.flags.is_quiet,
            job.options().overlap,
        )
    };
    assert_eq!(
        Vec::from_iter(jobs(text).iter().map(read)),
        [
            ("/bin/b -n".into(), true, false, Overlap::Allow),
            ("/bin/c".into(), false, true, Overlap::Allow),
            ("d".into(), true, true, Overlap::Skip),
        ]
    );

    let system = parse_as(b"@daily root -n b", FileKind::System).unwrap();
    assert_eq!(&*system.lines()[0].command, "b");
    assert!(problems("@daily tail -n 5 log", FileKind::System)[0].contains("drop --system"));
    assert_refused("@daily -x b", "only -n, -q and -s");
}

#[test]
fn jenkins_h_is_a_tilde() {
    let pinned = |schedule: &str| {
        jobs(&format!("# onecron: name=a\n{schedule} b"))[0]
            .expression()
            .to_string()
    };
    assert_eq!(pinned("H H(1-5) * * THU"), pinned("~ 1~5 * * THU"));
    assert_eq!(pinned("H/15 H(0-11)/4 * * H"), pinned("~/15 0~11/4 * * ~"));
}

#[test]
fn other_crons_macros_and_delays_are_honoured() {
    let jobs = jobs(
        "@minutely a\nRANDOM_DELAY=10\n@daily b\n# onecron: jitter=none\n@daily c\n1,30,58 * * * * d\n# onecron defaults: jitter=1s\nRANDOM_DELAY=5\n@daily e",
    );
    assert_eq!(
        jobs[0].schedule.parse::<Schedule>().unwrap().in_words(),
        "every minute"
    );
    let jitters = Vec::from_iter(jobs.iter().map(|job| job.options().jitter));
    assert_eq!(
        jitters,
        [None, Some(600), None, Some(180), Some(1)].map(|seconds| seconds.map(Duration::from_secs))
    );
    assert_refused("RANDOM_DELAY=10m", "from 0 to 1440");
}

#[test]
fn eventbridges_schedules_are_answered_with_our_spelling() {
    assert_refused("cron(0 12 * * ? *) a", "write `0 0 12 * * ? *`");
    assert_refused("cron(0 8 ? * 2-6 *) a", "write `0 0 8 ? * MON-FRI *`");
    assert_refused("0 12 * * ? * a", "write `0 0 12 * * ? *`");
    assert_refused("rate(5 minutes) a", "write `@every 5minutes`");
    assert_eq!(jobs("@every 5minutes a").len(), 1);
}

fn advice(text: &str) -> String {
    advise(&jobs(text)[0], &NoHost)
        .iter()
        .map(|problem| format!("{problem} / {}\n", problem.hint))
        .collect()
}

#[test]
fn a_user_column_is_named_whatever_the_user_is_called() {
    assert_refused("5 23 * * * postgres /srv/bin/dump", "pass --system");
    for command in ["billing /srv/bin/dump", "svc_app cd /app && ./run"] {
        assert!(advice(&format!("5 23 * * * {command}")).contains("pass --system"));
    }
    assert_eq!(
        advice("5 23 * * * exec /srv/bin/dump") + &advice("@daily pg_dump app"),
        ""
    );
}

#[test]
fn lines_that_crons_read_differently_get_a_warning_with_the_other_spelling() {
    assert!(
        advice("0 0 5 2,16 * FRI a")
            .contains("as in Spring; robfig's cron takes either / to fire on either")
    );
    assert!(advice(r"@daily find /x -exec echo {} \\;").contains("Debian's cron passes one"));
    assert!(advice("0 0 9 ? * */2 a").contains("Quartz counts from Sunday"));
    assert!(advice("*/90 * * * * a").contains("write `@every 90m`"));
    assert!(advice("0 0 */36 * * * a").contains("write `@every 36h`"));
    assert!(advice("# onecron: zone=Japan\n@daily a").contains("write timezone="));
    assert_eq!(advice(r"*/60 5 2,16 * FRI find /x -exec echo {} \;"), "");
}
