//! Mail, against a server or a `sendmail` that the test provides.

use std::{fs, os::unix::fs::PermissionsExt};

use onecron_tests::*;

#[test]
fn mailto_sends_output_through_an_smtp_server() {
    let server = SmtpServer::start();
    let mut cluster = Setup::default().prepare("");
    (1..=3).for_each(|node| cluster.set_flags(node, &format!("--smtp {}", server.url())));
    cluster.start_all();
    cluster.set_jobs(&format!(
        "[muted]\n{NEVER} echo muted\nMAILTO=a@example.com, b@example.com\nMAILFROM=cron@example.com
         [quiet]\n{NEVER} true\n[talk]\n{NEVER} printf 'hello\\n.\\nBcc: c@example.com\\n'"
    ));
    ["muted", "quiet", "talk"]
        .iter()
        .for_each(|job| drop(cluster.ok(&format!("run {job} --wait"))));
    cluster.stop_all();
    let [mail] = &server.mails()[..] else {
        panic!("{:#?}", server.mails())
    };

    for words in [
        "MAIL FROM:<cron@example.com>",
        "RCPT TO:<a@example.com>\nRCPT TO:<b@example.com>\nDATA",
        "Subject: Cron <",
        "\n\nhello\n..\nBcc",
    ] {
        assert!(mail.contains(words), "{words} in {mail}");
    }
}

#[test]
fn mailto_sends_output_through_the_local_sendmail() {
    let mut cluster = Setup::default().prepare("");
    cluster.write("bin/sendmail", "#!/bin/sh\n{ echo \"$@\"; cat; } >> mail\n");
    fs::set_permissions(
        cluster.path("bin/sendmail"),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    cluster.start_all();
    cluster.set_jobs(&format!(
        "MAILTO=ops,-oQ, \"A, B\" <a@example.com>\n[talk]\n{NEVER} echo hello"
    ));
    cluster.write(
        "no-mailto",
        &format!("# onecron: name=plain\n{NEVER} echo for the owner\n"),
    );
    cluster.ok("apply no-mailto --as other");
    for (job, words) in [("talk", "\n\nhello\n"), ("plain", "\n\nfor the owner\n")] {
        cluster.ok(&format!("run {job} --wait"));
        wait("the mail is there", || cluster.read("mail").contains(words));
    }

    assert!(
        cluster
            .read("mail")
            .lines()
            .next()
            .unwrap()
            .eq("-i -- ops -oQ a@example.com")
    );
}

fn with_server(server: &SmtpServer) -> Cluster {
    let mut cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .prepare("");
    cluster.set_flags(1, &format!("--smtp {}", server.url()));
    cluster.start_all();
    cluster
}

#[test]
fn mail_is_what_a_strict_server_wants_and_one_bad_recipient_costs_no_other() {
    let server = SmtpServer::start();
    let cluster = with_server(&server);
    cluster.set_jobs(&format!(
        "TEAM=ops\nMAILTO=nobody@example.com, ${{TEAM}}@example.com\nMAILFROM=Backups <$LOGNAME@example.com>
        CONTENT_TYPE=text/plain; charset=ISO-8859-1\n[talk]\n{NEVER} printf 'caf\\351 au lait'; false"
    ));
    cluster.cli("run talk --wait").expect(1, "");
    cluster.says(
        "status",
        "the mail of talk was dropped: the server answered 550",
    );

    let mail = until("the mail is there", || server.mails().pop());
    let sender = format!("From: Backups <{}@example.com>", sh("id -un").trim());
    for words in [
        "RCPT TO:<ops@example.com>\nDATA",
        &sender,
        "@n1> talk failed: printf",
        "\nMessage-ID: <",
        "\nDate: ",
        "charset=iso-8859-1",
    ] {
        assert!(mail.contains(words), "{words} in {mail}");
    }
    assert!(
        mail.contains("caf=E9 au lait") || mail.contains("Y2Fm6SBhdSBsYWl0"),
        "{mail}"
    );
    let greeting = mail.lines().next().unwrap();
    assert!(
        greeting.starts_with("EHLO ") && greeting.contains('.') && !greeting.contains('['),
        "{greeting}"
    );
}

#[test]
fn mail_waits_for_its_server_even_through_a_restart() {
    let server = SmtpServer::start();
    let mut cluster = with_server(&server);
    server.set_away(true);
    cluster.set_jobs(&format!("MAILTO=ops\n[talk]\n{NEVER} echo hello"));
    cluster.ok("run talk --wait");
    cluster.says("status", "the mail of talk has not arrived");
    assert!(
        cluster
            .api(1, &cluster.token("read"))
            .get("/metrics")
            .body
            .contains("onecron_undeliverable 1")
    );

    cluster.outage(600);
    server.set_away(false);
    wait("the mail is there, and waits no more", || {
        server.mails().len() == 1 && cluster.path("data1/mail").read_dir().unwrap().count() == 0
    });
}
