//! Cron files mean what crontab(5) says, however they were saved.

mod dialects;
mod holidays;
mod joins;
mod on_demand;

use std::{sync::Arc, time::Duration};

use onecron_schedule::*;

fn parse_as(bytes: &[u8], kind: FileKind) -> Parsed {
    let text = decode(bytes).map_err(|problem| vec![problem])?;
    sections(&text).map_err(|problem| vec![problem])?[0].parse("jobs.cron", kind, &NoHost)
}

fn file(text: &str) -> Arc<CronFile> {
    parse_as(text.as_bytes(), FileKind::User).unwrap()
}

fn jobs(text: &str) -> Vec<JobSpec> {
    file(text).jobs().collect()
}

/// Each problem as `line: message / hint`.
fn problems(text: &str, kind: FileKind) -> Vec<String> {
    let found = parse_as(text.as_bytes(), kind).expect_err(text);
    found
        .iter()
        .map(|p| format!("{}: {} / {}", p.line.unwrap_or(0), p.message, p.hint))
        .collect()
}

#[track_caller]
fn assert_refused(text: &str, wanted: &str) {
    let found = problems(text, FileKind::User);
    assert!(
        found.iter().any(|problem| problem.contains(wanted)),
        "{found:?}"
    );
}

#[test]
fn a_job_sees_the_assignments_above_it() {
    let jobs =
        jobs("A=1\nB = \" two \"\nC='$A'\n@daily x\nA=3\nCRON_TZ=europe/berlin\nE=\n@daily y\n");
    assert_eq!(
        Vec::from_iter(jobs[0].env()),
        [("A", "1"), ("B", " two "), ("C", "$A")]
    );
    assert_eq!((jobs[1].var("A"), jobs[1].var("E")), (Some("3"), Some("")));
    assert_eq!(
        (jobs[0].zone.as_deref(), jobs[1].zone.as_deref()),
        (None, Some("Europe/Berlin"))
    );
}

#[test]
fn a_bare_percent_starts_the_input() {
    let script = |command: &str| {
        let Script { command, stdin } = jobs(&format!("@daily {command}"))[0].script();
        (command, stdin)
    };
    assert_eq!(script(r"date +\%F \$x"), (r"date +%F \$x".into(), None));
    assert_eq!(script(r"cat%a%5\%"), ("cat".into(), Some("a\n5%\n".into())));
}

#[test]
fn the_schedule_ends_where_the_command_starts() {
    for (schedule, command) in [
        ("0 0 * * *", "7z a x"),
        ("0 0 * * *", "w"),
        ("0 0 * * *", "~/1"),
        ("0 0 * * *", "monitor now"),
        ("0 0 * * *", "A=b c # d"),
        ("0 0 9 * * MON", "x"),
        ("0 0 9 * * mon-fri", "x"),
        ("0 30 9 * * mon", "x"),
        ("0 0 7 1/1 * ? *", "x"),
        ("0 0 7 1 1 ? 2030-2040", "x"),
        ("@every 1h 30m", "x"),
    ] {
        let job = &jobs(&format!("{schedule} {command}"))[0];
        assert_eq!((&*job.schedule, &*job.command), (schedule, command));
    }
    assert_refused("0 0 9 * * mon x", "write MON for the day");
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let clean = "# café\nA=é\n# onecron: name=größe retries=2\n30 2 * * * echo ü\n@daily echo b\n";
    let utf16: Vec<u8> = "\u{feff}"
        .encode_utf16()
        .chain(clean.encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect();
    for variant in [
        clean.replace('\n', "\r\n").into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        clean.replace('\n', " \t\n").into_bytes(),
        format!("\u{feff}{clean}").into_bytes(),
        clean.trim_end().into(),
        clean
            .replace("30 2 * * * ", "\t30\t2\u{a0}*  *\t*\t")
            .into_bytes(),
        clean
            .replace("# onecron: name", "#OneCron :\tNAME")
            .replace("@daily", "@DAILY")
            .into_bytes(),
        [b"# caf\xe9", &clean.as_bytes()[7..]].concat(),
        utf16,
    ] {
        assert_eq!(
            parse_as(&variant, FileKind::User).unwrap().lines(),
            file(clean).lines()
        );
    }
    let latin_option = parse_as(b"# onecron: each=caf\xe9\n@daily a", FileKind::User).unwrap_err();
    assert_eq!(latin_option[0].hint, "save the file as UTF-8");
}

#[test]
fn derived_names_survive_moves_and_tell_twins_apart() {
    let names = |text| {
        jobs(text)
            .iter()
            .map(|job| job.name.to_string())
            .collect::<Vec<_>>()
    };
    let twins =
        names("@daily cd /app && python3 bin/report.py\n@daily cd /app && python3 bin/report.py\n");
    assert!(twins[0].starts_with("report.py-"));
    assert_eq!(twins[1], format!("{}-2", twins[0]));
    assert_eq!(
        names("# note\n@hourly other\n\n@daily   cd /app && python3 bin/report.py")[1],
        twins[0]
    );
}

#[test]
fn a_tilde_is_fixed_by_the_name() {
    let minute = |n: u32| -> u32 {
        let job = &jobs(&format!("# onecron: name=j{n}\n0~30 * * * * x"))[0];
        job.expression().split(' ').next().unwrap().parse().unwrap()
    };
    let picked: std::collections::BTreeSet<_> = (0..300).map(minute).collect();
    assert_eq!(Vec::from_iter(picked), Vec::from_iter(0..=30));
    assert_eq!(minute(7), minute(7));
}

#[test]
fn defaults_apply_below_and_a_job_overrides_them() {
    let jobs = jobs(
        "@daily a\n# onecron defaults: timeout=1h retries=2\n@daily b\n\
         # onecron: timeout=none\n# onecron: missed=all each=\"./probe \\\"$ONECRON_ITEM\\\"\"\n@daily c\n",
    );
    let hour = Some(Duration::from_secs(3600));
    assert_eq!(
        Vec::from_iter(jobs.iter().map(|job| job.options().timeout)),
        [None, hour, None]
    );
    assert_eq!(
        Vec::from_iter(jobs.iter().map(|job| job.options().deadline())),
        [hour, hour, None]
    );
    assert_eq!(jobs[2].options().retries, 2);
    assert_eq!(
        jobs[2].options().each.as_deref(),
        Some("./probe \"$ONECRON_ITEM\"")
    );
}

#[test]
fn options_never_drift_to_another_job() {
    assert!(!jobs("# onecron: name=old\n# 0 0 * * * old\n\n@daily new")[0].named);
    assert_refused(
        "# onecron: name=old\n# 0 0 * * * old\n@daily new",
        "may belong to",
    );
    assert_refused("@daily x\n# onecron: name=a\n", "no job below");
}

#[test]
fn all_errors_are_reported_at_once() {
    let text = "0 25 * * * a\n# onecron: retires=2 overlap=queu\n@daily b\nexport A=1\nCRON_TZ=Europe/Berln\n* * * * *\n";
    assert_eq!(
        problems(text, FileKind::User),
        [
            "1: hour 25 is out of range / hours run from 0 to 23",
            "2: unknown option `retires` / did you mean `retries`?",
            "2: unknown value `queu` for overlap / did you mean `queue`?",
            "4: a cron file is not a shell script / write `A=…` without `export`",
            "5: unknown time zone `Europe/Berln` / did you mean Europe/Berlin?",
            "6: the job has no command / write the command after the schedule's five fields",
        ]
    );
}

#[test]
fn contradictions_and_slips_in_options_are_refused() {
    assert_refused(
        "# onecron: name=a\n@daily x\n# onecron: name=a\n@daily y",
        "already used by the job on line 2",
    );
    assert_refused("# onecron: timeout=5\n@daily x", "not a duration");
    assert_refused("# onecron: expect-by=6am\n@daily x", "not a time of day");
    assert_refused(
        "# onecron: warn-after=1h timeout=1h\n@daily x",
        "make warn-after shorter",
    );
    assert_refused("# onecron: ok-exit=3\n@daily x", "write ok-exit=0,3");
    assert_refused("# onecron: ok-exit=0,256\n@daily x", "from 0 to 255");
    assert_refused(
        "# onecron: ok-exit=0,3 type=http\n@daily GET http://a.example",
        "that a shell runs",
    );
    assert_refused("# onecron timeout=5s\n@daily x", "lack their colon");
    assert_refused(
        "# onecron default: timeout=5s\n@daily x",
        "did you mean `defaults`",
    );
    assert_refused("# onecron: after=a\n@daily x", "write @after");
    assert_refused(
        "# onecron: shards=2 on=every-node\n@daily x",
        "exclude each other",
    );
    assert_refused("# onecron: type=http\n@daily curl x", "not an HTTP method");
    assert_refused(&format!("@daily {}", "x".repeat(70_000)), "too long");
}

#[test]
fn the_wrong_kind_of_file_says_so() {
    assert_refused(
        "17 * * * * root cd / && run-parts /etc/cron.hourly",
        "pass --system",
    );
    for line in [
        "@daily /usr/bin/backup now",
        "@daily echo hi",
        "@daily backup",
        "@daily pg_dump -Fc app",
    ] {
        assert!(
            problems(line, FileKind::System)[0].contains("drop --system"),
            "{line}"
        );
    }

    assert_eq!(
        jobs("# onecron file: system\n@daily root x")[0]
            .user
            .as_deref(),
        Some("root")
    );
    assert_eq!(
        &*jobs("# onecron file: user\n@daily root x")[0].command,
        "root x"
    );
}

#[test]
fn after_must_name_a_job_and_form_no_cycle() {
    let links = |text| {
        check_links([&file(text)])
            .into_iter()
            .map(|problem| problem.message)
            .collect::<Vec<_>>()
    };

    assert_eq!(
        links("# onecron: after=b\n@after x"),
        ["jobs.cron:2: `after=b` names no job"]
    );
    assert_eq!(
        links("# onecron: name=a after=b\n@after x\n# onecron: name=b after=a\n@after y"),
        ["jobs.cron:2: `after` forms a cycle: a after b after a"]
    );
    assert!(
        links("# onecron: name=a\n@daily x\n# onecron: after=a\n@after y\n# onecron: after=a\n@after z")
            .is_empty()
    );
}

#[test]
fn advice_points_at_cut_commands_and_host_habits() {
    let advice = |text: &str| {
        advise(&jobs(text)[0], &NoHost)
            .iter()
            .map(|p| format!("{p} / {}", p.hint))
            .collect::<String>()
    };
    assert!(advice("@daily tar cf a-$(date +%F).tar").contains("inside $( )"));
    assert!(advice("@daily rm\u{a0}-f x").contains("no-break space"));
    assert!(advice("@daily echo '100%'").contains("inside quotes"));
    assert!(advice("@daily /usr/bin/flock -n /tmp/l x").contains("overlap=skip"));
    assert!(advice("@daily kill -HUP $(cat /run/x.pid)").contains("on=every-node"));
    assert_eq!(advice("@daily mail -s \"it's\" joe%Dear Joe"), "");
    assert_eq!(
        advice("# onecron: on=every-node\n@daily flock /tmp/l logrotate x"),
        ""
    );
}

#[test]
fn commas_inside_a_url_do_not_split_it() {
    let call = HttpCall::parse("post http://a/x?ids=1,2, https://b/x").unwrap();
    assert_eq!(call.method, "POST");
    assert_eq!(
        Vec::from_iter(call.upstreams.iter().map(|url| url.as_str())),
        ["http://a/x?ids=1,2", "https://b/x"]
    );
}
