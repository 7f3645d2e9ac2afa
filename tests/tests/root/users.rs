//! A root node gives no user more than that user has.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use onecron_tests::*;

#[test]
#[ignore = "needs root"]
fn a_job_runs_as_its_user_with_that_users_groups_and_cannot_read_the_store() {
    struct Account(String);
    impl Drop for Account {
        fn drop(&mut self) {
            drop(Command::new("userdel").args(["-rf", &self.0]).output());
        }
    }
    let Account(user) = &Account(format!("onecron-test-{}", std::process::id()));
    sh(&format!("useradd -m -G daemon,games {user}"));

    let cluster = Setup::flags("--system").start("");
    fs::set_permissions(cluster.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    let command = format!(
        "id; pwd; echo $USER $LOGNAME; ls {} 2>/dev/null",
        cluster.path("data1").display()
    );
    cluster.write(
        "system",
        &format!("MAILTO=\n# onecron: name=column\n@yearly {user} {command}\n"),
    );
    cluster.write(
        "user",
        &format!(
            "# onecron file: user\nMAILTO=\n# onecron: name=option user={user}\n@yearly {command}\n"
        ),
    );
    for (file, job) in [("system", "column"), ("user", "option")] {
        cluster.ok(&format!("apply {file} --as {file}"));
        let expected = format!("{}/home/{user}\n{user} {user}\n", sh(&format!("id {user}")));
        assert_eq!(
            cluster
                .cli(&format!("run {job} --wait"))
                .expect(2, "")
                .stdout,
            expected
        );
    }
}

/// One root node whose jobs run as `nobody`, in a directory that all can enter.
fn prepare(jobs: &str) -> Cluster {
    let cluster = Setup {
        voters: Some(1),
        flags: "--user nobody",
        ..Setup::default()
    }
    .prepare(jobs);
    cluster.open_to_all("open");
    cluster
}

fn shell(cluster: &Cluster, script: &str) {
    Ran::of(&mut cluster.shell(&format!("set -e; {script}"))).expect(0, "");
}

#[test]
#[ignore = "needs root"]
fn a_root_node_refuses_what_another_user_could_have_written() {
    let cluster = prepare("");
    for (arrange, flags, cure) in [
        ("touch a; chown nobody a", "--jobs a", "chown -h root"),
        ("touch b; chmod 666 b", "--jobs b", "chmod go-w"),
        ("touch c; chmod 664 c", "--jobs c", "chmod go-w"),
        ("mkdir -m 777 d", "--jobs d", "chmod go-w"),
        ("mkdir -m 1777 e", "--jobs e", "chmod go-w"),
        (
            "mkdir f; touch f/jobs; chown nobody f/jobs",
            "--jobs f",
            "chown -h root",
        ),
        (
            "mkdir g; touch g/jobs; chown nobody g",
            "--jobs g/jobs",
            "move it",
        ),
        (
            "mkdir h; touch open/h; ln -s ../open/h h/jobs",
            "--jobs h",
            "move it",
        ),
        (
            "mkdir -m 1777 i; touch j; ln -s ../j i/jobs; chown -h nobody i/jobs",
            "--jobs i/jobs",
            "chown -h root",
        ),
        (
            "mkdir -m 1777 k; touch l; ln l k/jobs",
            "--jobs k/jobs",
            "move it",
        ),
        (
            "cp secret m; chown nobody m",
            "--secret-file m",
            "chown -h root",
        ),
        ("mkdir n; chown nobody n", "--data n", "chown -h root"),
        ("true", "--data open/data", "move it"),
    ] {
        shell(&cluster, arrange);
        let mut serve = cluster.serve(1);
        serve.args(flags.split(' '));
        Ran::of(&mut through("timeout 10", serve))
            .expect(1, "root cannot trust it")
            .expect(1, cure);
    }
}

#[test]
#[ignore = "needs root"]
fn a_file_that_is_opened_to_others_later_is_not_taken_until_that_is_mended() {
    let mut cluster = prepare("[first]\n@yearly true");
    cluster.start_all();
    cluster.says("jobs", "first");

    cluster.set_mode("etc1", 0o777);
    cluster.write_jobs(1, "[second]\n@yearly true");
    cluster.says("status", "other users can write to");
    cluster.cli("jobs").expect(0, "first");

    cluster.set_mode("etc1", 0o755);
    cluster.says("jobs", "second");
}

#[test]
#[ignore = "needs root"]
fn files_and_volumes_work_as_compose_and_kubernetes_mount_them() {
    let mut cluster = prepare("");
    cluster.write(
        "config/..2027/jobs.cron",
        "# onecron: name=mounted\n@yearly true\n",
    );
    shell(
        &cluster,
        "cd config; ln -s ..2027 ..data; ln -s ..data/jobs.cron .; cp ../secret ..2027; chmod 777 .; chown -hR 1000 .",
    );
    shell(&cluster, "mkdir jobs.d volume");
    let mounts = "mount --bind -o ro config jobs.d; mount -t tmpfs -o mode=777 none volume";
    cluster.write_program(
        "in-pod",
        &format!("#!/bin/sh\nexec unshare --mount sh -ec '{mounts}; exec \"$@\"' - \"$@\"\n"),
    );

    cluster.set_flags(
        1,
        "--jobs jobs.d --secret-file jobs.d/..data/secret --data volume/data",
    );
    cluster.spawn(
        1,
        through(cluster.path("in-pod").to_str().unwrap(), cluster.serve(1)),
    );
    cluster.says("jobs", "mounted");
}

#[test]
#[ignore = "needs root"]
fn a_user_cannot_steer_which_env_file_root_opens() {
    let server = HttpServer::start(|_| 200);
    let mut cluster = prepare("");
    cluster.start_all();
    shell(
        &cluster,
        "mkdir -m 700 private; echo KEY=hunter2 > private/env; chmod 600 private/env; mkdir home
        ln -s ../private/env home/link; ln -s ../private home/directory; echo KEY=own > home/own; chown -hR nobody home",
    );

    for (options, file, code, words) in [
        ("", "private/env", 0, "[hunter2]"),
        ("", "home/own", 0, "[own]"),
        ("", "home/link", 1, "Permission denied"),
        ("", "home/directory/env", 1, "Permission denied"),
        ("user=root", "home/own", 1, "root cannot trust it"),
    ] {
        cluster.set_jobs(&format!(
            "[job {options} env-file={{dir}}/{file}]\n{NEVER} echo \"[$KEY]\""
        ));
        cluster.cli("run job --wait").expect(code, words);
    }

    cluster.set_jobs(&format!(
        "[job type=http body=${{KEY}} env-file={{dir}}/home/link]\n{NEVER} POST {}",
        server.url()
    ));
    cluster.cli("run job --wait").expect(1, "Permission denied");
    assert!(server.requests().is_empty());
}

#[test]
#[ignore = "needs root"]
fn another_users_job_can_open_its_streams_and_its_mail_is_sent_as_that_user() {
    let mut cluster = prepare("");
    cluster.write_program(
        "bin/sendmail",
        "#!/bin/sh\nid -un > open/new; mv open/new open/mailer\n",
    );
    cluster.start_all();
    cluster.set_jobs(&format!(
        "MAILTO=ops\n[job]\n{NEVER} echo a > /dev/stderr && echo b > /dev/stdout && cat /dev/stdin %c"
    ));

    assert_eq!(cluster.ok("run job --wait"), "a\nb\nc\n");
    wait("the mailer has run", || {
        cluster.path("open/mailer").exists()
    });
    assert_eq!(cluster.read("open/mailer"), "nobody\n");
}

/// Without these capabilities, root is as it is on a mount with root squashed.
#[test]
#[ignore = "needs root"]
fn a_job_starts_in_a_home_that_root_cannot_enter() {
    let mut cluster = prepare("");
    shell(
        &cluster,
        "mkdir -m 700 home; echo KEY=own > home/env; chown -R nobody home",
    );
    cluster.spawn(
        1,
        through(
            "setpriv --bounding-set=-dac_override,-dac_read_search",
            cluster.serve(1),
        ),
    );
    cluster.set_jobs(&format!(
        "HOME={{dir}}/home\n[job env-file={{dir}}/home/env]\n{NEVER} pwd; echo $KEY"
    ));

    assert_eq!(
        cluster.ok("run job --wait"),
        format!("{}\nown\n", cluster.path("home").display())
    );
}
