//! A job gets what crontab(5) gives it.

use std::collections::BTreeMap;

use onecron_tests::*;

use crate::TICK;

fn environment(cluster: &Cluster, job: &str) -> BTreeMap<String, String> {
    let printed = cluster.ok(&format!("run {job} --wait"));
    printed
        .lines()
        .filter_map(|line| line.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

#[test]
fn a_job_sees_crons_environment_and_the_assignments_above_it() {
    let cluster = Cluster::start(&format!(
        "A=first\nB='$A x'\n[one]\n{NEVER} env\nA=second\nSHELL=/bin/bash\n[two]\n{NEVER} env; echo V=$BASH_VERSION"
    ));
    let (one, two) = (environment(&cluster, "one"), environment(&cluster, "two"));
    let of_machine = ["/etc/environment", "/etc/default/locale"]
        .map(|file| std::fs::read_to_string(file).unwrap_or_default())
        .concat();
    let is_of_machine = |name: &str| {
        name != "PATH"
            && of_machine.lines().any(|line| {
                line.trim_start_matches("export ")
                    .starts_with(&format!("{name}="))
            })
    };
    let names: Vec<_> = one
        .keys()
        .map(String::as_str)
        .filter(|name| !["_", "SHLVL", "OLDPWD"].contains(name) && !is_of_machine(name))
        .collect();
    let expected = "A B HOME LOGNAME MAILTO MARKS ONECRON_ATTEMPT ONECRON_DATE ONECRON_FENCE ONECRON_JOB ONECRON_KEEPER ONECRON_NODE ONECRON_SCHEDULED PATH PWD SHELL USER";
    assert_eq!(names.join(" "), expected);
    assert_eq!(
        [&one["A"], &one["B"], &one["SHELL"], &two["A"]],
        ["first", "$A x", "/bin/sh", "second"]
    );
    assert!(one["PATH"].contains("/usr/local/bin"));
    assert_eq!(one["PWD"], one["HOME"]);
    assert!(!two["V"].is_empty());
}

#[test]
fn an_inherited_environment_never_has_onecrons_settings() {
    let cluster = Setup::flags("--inherit-env").start(&format!("[env]\n{NEVER} env"));
    let seen = environment(&cluster, "env");
    assert_eq!(seen["TZ"], "UTC");
    assert!(!seen.contains_key("ONECRON_SECRET_FILE"));
}

#[test]
fn percent_feeds_standard_input() {
    let cluster = Cluster::start(&format!(
        "[cat]\n{NEVER} echo 5\\%; cat%one%two\n[none]\n{NEVER} cat"
    ));
    assert_eq!(cluster.ok("run cat --wait"), "5%\none\ntwo\n");
    assert_eq!(cluster.ok("run none --wait"), "");
}

#[test]
fn an_env_file_is_read_at_each_run_and_never_replicated() {
    let cluster = Cluster::start(&format!(
        "[env env-file={{dir}}/app.env]\n{NEVER} [ \"$KEY\" = \"$(cat wanted)\" ]"
    ));
    cluster
        .cli("run env --wait")
        .expect(1, "app.env: cannot read it");
    for (file, value) in [
        ("KEY=opensesame\n", "opensesame"),
        ("\u{feff}# c\r\nexport KEY=\"two words\"", "two words"),
    ] {
        cluster.write("app.env", file);
        cluster.write("wanted", value);
        cluster.ok("run env --wait");
    }

    cluster.write("app.env", "\nKEY='opensesame\n");
    cluster
        .cli("run env --wait")
        .expect(1, "app.env:2: the line is not NAME=value");
    assert!(
        !["data1/store/db", "log1"]
            .iter()
            .any(|file| cluster.read(file).contains("opensesame"))
    );
}

#[test]
fn cron_tz_and_the_clusters_zone_decide_the_time() {
    let jobs = "[local]\n0 12 * * * true\nCRON_TZ=Asia/Kolkata\n[named]\n0 12 * * * true";
    let mut cluster = Setup::each(&["--timezone Asia/Tokyo"; 3]).start(jobs);
    cluster.stop_all();
    (1..=3).for_each(|node| cluster.set_flags(node, ""));
    cluster.start_all();
    let next: Vec<_> = cluster
        .rows("jobs")
        .iter()
        .map(|job| job["next"].as_str().unwrap()[11..].to_owned())
        .collect();
    assert_eq!(next, ["03:00:00Z", "06:30:00Z"]);
}

#[test]
fn reboot_jobs_run_once_on_each_node_per_boot() {
    let mut cluster = Setup::default().prepare(&format!("{TICK}[boot]\n@reboot {{mark}}"));
    cluster.start_all();
    assert_eq!(shares(&cluster.marked("boot", 3)).len(), 3);
    cluster.outage(0);
    cluster.let_run("tick", 2);
    assert_eq!(cluster.marks_of("boot").len(), 3);
}

#[test]
fn a_node_that_lacks_the_user_or_the_shell_does_not_claim() {
    let cluster = Cluster::start(
        "[user user=no-such-user]\n* * * * * * {mark}\nSHELL={dir}/shell\n[shell]\n* * * * * * {mark}",
    );
    cluster.says("status", "has no user `no-such-user`");
    cluster.says("why shell", "has no shell");
    assert_eq!(cluster.marks(), []);
    std::os::unix::fs::symlink("/bin/sh", cluster.path("shell")).unwrap();
    assert!(
        cluster.marked("shell", 1)[0].late() > 1.0,
        "the firings that waited run late"
    );
}

#[test]
fn a_dry_run_records_firings_and_executes_nothing() {
    let monitor = HttpServer::start(|_| 200);
    let cluster = Setup::flags("--dry-run").start(&format!(
        "[tick ping={}]\n* * * * * * {{mark}}",
        monitor.url()
    ));
    wait("three firings are on record", || {
        cluster.ok("runs tick").matches("dry run").count() >= 3
    });
    assert!(cluster.marks().is_empty() && monitor.requests().is_empty());
}

#[test]
fn flags_keep_a_good_run_out_of_the_mail_and_the_log() {
    let mut cluster = Setup::default().prepare("");
    cluster.write_program("bin/sendmail", "#!/bin/sh\ncat >> mail\n");
    cluster.start_all();
    cluster.set_jobs(&format!(
        "MAILTO=ops\n[good]\n-{NEVER} -n echo all well\n[bad]\n-{NEVER} -n echo broken; false"
    ));

    cluster.ok("run good --wait");
    cluster.cli("run bad --wait").expect(1, "broken");
    cluster.stop_all();
    let (mail, logs) = (
        cluster.read("mail"),
        ["log1", "log2", "log3"]
            .map(|log| cluster.read(log))
            .concat(),
    );
    assert!(
        mail.contains("broken") && !mail.contains("all well"),
        "{mail}"
    );
    assert!(
        logs.contains(r#"job="bad""#) && !logs.contains(r#"job="good""#),
        "{logs}"
    );
}

#[test]
fn a_run_that_took_its_user_for_the_command_says_so() {
    let cluster = Cluster::start(&format!("[dump]\n{NEVER} billing-team /bin/true"));
    cluster.cli("run dump --wait").expect(127, "");
    cluster.says("why dump", "if it is a user");
}

#[test]
fn a_file_that_is_ignored_is_reported_at_once_and_counted() {
    let cluster = Setup::each(&["--jobs etc1"]).start(TICK);
    cluster.write("etc1/team.crontab", "@daily true\n");
    cluster.says("status", "team.crontab: the file is ignored");
    cluster.cli("check etc1").expect(0, "1 job, 1 warning");

    std::fs::remove_file(cluster.path("etc1/team.crontab")).unwrap();
    cluster.says("status", "healthy");
}

#[test]
fn bytes_that_are_not_utf_8_reach_the_shell_and_come_back_in_an_export() {
    let cluster = Cluster::start("");
    let command = b" printf '\xe9 \xc3\xa9 '; echo $A; cat%\xff\n";
    let file = [
        b"MAILTO=\nA=\xfc\n# onecron: name=latin\n",
        NEVER.as_bytes(),
        command,
    ]
    .concat();
    std::fs::write(cluster.path("latin"), &file).unwrap();
    cluster.cli("check latin").expect(0, r"printf '\xe9 é '");
    cluster.ok("apply latin --as latin");

    let printed = |words| cluster.command(words).output().unwrap().stdout;
    assert_eq!(printed("run latin --wait"), b"\xe9 \xc3\xa9 \xfc\n\xff\n");
    assert_eq!(printed("export latin"), file);
}

#[test]
fn a_one_off_that_came_too_late_is_on_record_and_never_runs() {
    let (server, just_past) = (HttpServer::start(|_| 200), once_at(now() as i64 - 1));
    let jobs = format!(
        "{TICK}# onecron defaults: missed=all notify={}\n[late]\n{just_past} {{mark}}\n[old]\n0 0 3 12 1 ? 2020 {{mark}}",
        server.url()
    );
    let cluster = Cluster::start(&jobs);

    cluster.says("why late", "its time had passed");
    assert_eq!(
        cluster.run_with("old", "missed")["scheduled"],
        "2020-01-12T03:00:00Z"
    );
    cluster.set_jobs(&jobs.replace("? 2020", "* 2020"));
    cluster.let_run("tick", 2);
    assert_eq!(
        (
            cluster.rows("runs late").len(),
            cluster.rows("runs old").len()
        ),
        (1, 1)
    );
    assert!(cluster.marks().iter().all(|mark| mark.job == "tick"));
    assert_eq!(server.requests().len(), 1);
    cluster.ok("audit");
}

#[test]
fn a_cluster_is_not_founded_in_a_zone_without_a_name_and_its_zone_can_be_changed() {
    let mut cluster = Setup::default().prepare("[noon]\n0 12 * * * true");
    std::fs::copy("/usr/share/zoneinfo/Asia/Tokyo", cluster.path("localtime")).unwrap();
    Ran::of(cluster.serve(1).env("TZ", cluster.path("localtime"))).expect(1, "--timezone");

    cluster.start_all();
    cluster.says("jobs --json", "T12:00:00Z");
    cluster
        .cli("timezone Asia/Tokio")
        .expect(1, "did you mean Asia/Tokyo");
    cluster.cli("timezone asia/tokyo").expect(0, "moved 1 job");
    cluster.says("jobs --json", "T03:00:00Z");
    cluster
        .cli("audit")
        .expect(0, "time zone from UTC to Asia/Tokyo");
}

#[test]
fn a_dry_run_goes_live_by_one_command_and_executes_only_later_firings() {
    let mut cluster = Setup::each(&["--dry-run"; 3])
        .start(&format!("{TICK}[waits tags=late]\n* * * * * * {{mark}}"));
    wait("firings are on record", || {
        cluster.ok("runs tick").matches("dry run").count() >= 2
    });
    cluster.stop([3]);
    let before = now() as i64;
    cluster.cli("go-live").expect(0, "the dry run is over");
    cluster.marked("tick", 2);

    // One that was away and has dropped the flag, and one that is replaced and has kept it.
    cluster.set_flags(3, "--tag late");
    cluster.up([3]);
    cluster.wipe(2);
    cluster.up([2]);
    cluster.let_run("tick", 3);
    cluster.marked("waits", 1);

    assert!(cluster.marks().iter().all(|mark| mark.scheduled > before));
    assert!(assert_each_once(&cluster.marks_of("tick")).is_empty());
    assert!(cluster.ok("runs waits --limit 1000").contains("dry run"));
    cluster.cli("audit").expect(0, "ended the dry run");
    cluster.cli("go-live").expect(0, "already live");
}

#[test]
fn a_job_has_its_nodes_umask_and_runs_without_its_home() {
    let mut cluster = Setup {
        wrapper: Some(|_| "sh strict".into()),
        ..Setup::default()
    }
    .prepare(&format!("HOME=/absent\n[where]\n{NEVER} umask; pwd"));
    cluster.write("strict", "umask 077; exec \"$@\"");
    cluster.start_all();
    cluster.says("jobs", "where");
    assert_eq!(cluster.ok("run where --wait"), "0077\n/\n");
}
