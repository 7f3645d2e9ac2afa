//! The dashboard on a port of its own: signing in, a proxy, and links from alerts.

use std::{
    io::{Read, Write},
    time::Duration,
};

use onecron_tests::*;
use serde_json::Value;
use tokio::io::AsyncReadExt;

const OWN_PAGE: &str = "onecron-dashboard: 1";

fn ui_address(cluster: &Cluster, node: usize) -> String {
    cluster.address(node).replace(":17700", ":17780")
}

/// All nodes serve the dashboard, and the cluster has the job `a`.
fn sharing(flags: &str, options: &str) -> Cluster {
    let mut cluster = Setup::default().prepare(&format!("[a {options}]\n@manual exit 3"));
    for node in 1..=3 {
        cluster.set_flags(
            node,
            &format!("--ui-listen {} {flags}", ui_address(&cluster, node)),
        );
    }
    cluster.start_all();
    cluster.says("jobs", "@manual");
    cluster
}

fn send(cluster: &Cluster, node: usize, route: &str, headers: &[&str]) -> Answer {
    let mut api = cluster.api(node, "");
    api.address = ui_address(cluster, node);
    let headers = String::from_iter(headers.iter().map(|line| format!("{line}\r\n")));
    api.raw(format!("{route} HTTP/1.0\r\n{headers}content-length: 0\r\n\r\n").as_bytes())
}

fn bearer(token: &str) -> String {
    format!("authorization: Bearer {token}")
}

/// Returns the header that a browser would send from then on.
fn sign_in(cluster: &Cluster, token: &str) -> String {
    let answer = send(cluster, 1, "POST /session", &[OWN_PAGE, &bearer(token)]);
    let cookie = answer
        .head
        .lines()
        .find_map(|line| line.strip_prefix("set-cookie: "));
    let (pair, attributes) = cookie
        .unwrap_or_else(|| panic!("{answer:?}"))
        .split_once(';')
        .unwrap();

    assert!(
        pair.starts_with("__Host-") && !pair.contains(token),
        "{pair}"
    );
    assert_eq!(
        attributes,
        " Max-Age=43200; Path=/; Secure; HttpOnly; SameSite=Strict"
    );
    format!("cookie: other=1; {pair}")
}

fn last_change_by(cluster: &Cluster) -> Value {
    cluster.json("audit")["changes"]
        .as_array()
        .unwrap()
        .last()
        .unwrap()["by"]
        .clone()
}

#[test]
fn only_the_sign_in_page_answers_a_stranger() {
    let cluster = sharing("", "");
    let page = send(&cluster, 1, "GET /", &[]);
    assert!(
        page.status == 200 && page.head.contains("frame-ancestors 'none'"),
        "{page:?}"
    );
    for route in [
        "GET /v1/status",
        "GET /v1/events",
        "GET /metrics",
        "GET /absent",
        "POST /v1/jobs/a/run",
        "POST /session",
    ] {
        assert_eq!(send(&cluster, 1, route, &[OWN_PAGE]).status, 401, "{route}");
    }

    let forged = cluster.secret().token_for(b"forged").unwrap();
    send(
        &cluster,
        1,
        "POST /session",
        &[OWN_PAGE, &bearer(forged.expose())],
    )
    .refused(401, "not known");
    send(
        &cluster,
        1,
        "POST /session",
        &[OWN_PAGE, &bearer(&cluster.token("lock"))],
    )
    .refused(403, "scope read");

    let mut plain = std::net::TcpStream::connect(ui_address(&cluster, 1)).unwrap();
    let mut answer = String::new();
    plain.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    plain.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("https://"), "{answer}");
}

#[test]
fn a_session_works_on_every_node_with_its_tokens_rights_and_only_for_the_dashboard() {
    let cluster = sharing("", "");
    let admin = sign_in(&cluster, &cluster.token("admin"));
    for node in 1..=3 {
        assert_eq!(
            send(&cluster, node, "GET /v1/me", &[&admin]).data()["signed_in"],
            true
        );
    }

    send(
        &cluster,
        2,
        "POST /v1/jobs/a/pause",
        &[&admin, OWN_PAGE, "onecron-by: someone else"],
    )
    .data();
    let by = last_change_by(&cluster);
    assert!(
        by.as_str()
            .unwrap()
            .starts_with("token admin (dashboard from 127."),
        "{by}"
    );

    for route in [
        "POST /v1/tokens",
        "POST /v1/apply",
        "GET /v1/backup",
        "GET /v1/export",
    ] {
        send(&cluster, 1, route, &[&admin, OWN_PAGE]).refused(403, "only the dashboard");
    }
    let on_own_port = format!("GET /v1/status HTTP/1.0\r\n{admin}\r\n\r\n");
    assert_eq!(cluster.api(1, "").raw(on_own_port.as_bytes()).status, 401);

    let reader = sign_in(&cluster, &cluster.token("read"));
    send(&cluster, 1, "POST /v1/jobs/a/resume", &[&reader, OWN_PAGE]).refused(403, "scope operate");
    send(&cluster, 1, "GET /v1/files/jobs.cron/diff", &[&reader]).refused(403, "scope apply");

    // The admin's session under the reader's signature.
    let ((text, _), (_, signature)) = (
        admin.split_once('.').unwrap(),
        reader.split_once('.').unwrap(),
    );
    send(&cluster, 1, "GET /v1/me", &[&format!("{text}.{signature}")])
        .refused(401, "not signed in");
}

#[test]
fn no_other_site_can_act_with_a_browsers_cookie() {
    let cluster = sharing("", "");
    let token = cluster.token("admin");
    let (cookie, token) = (sign_in(&cluster, &token), bearer(&token));

    for route in ["POST /v1/jobs/a/pause", "POST /session", "DELETE /session"] {
        for marks in [
            &[][..],
            &[OWN_PAGE, "sec-fetch-site: cross-site"],
            &[OWN_PAGE, "sec-fetch-site: same-site"],
        ] {
            let headers = [&[&*cookie, &*token], marks].concat();
            send(&cluster, 1, route, &headers).refused(403, "own page");
        }
    }
    assert_eq!(cluster.json("status")["paused"], 0);
}

#[test]
fn a_session_ends_by_signing_out_with_its_token_and_after_twelve_hours() {
    let mut cluster = sharing("", "");
    let (kept, revoked) = (cluster.token("read"), cluster.token("admin"));
    let [signed_out, left_open, of_revoked] =
        [&kept, &kept, &revoked].map(|token| sign_in(&cluster, token));
    let status = |cluster: &Cluster, cookie: &str| send(cluster, 1, "GET /v1/me", &[cookie]).status;

    assert_eq!(
        send(&cluster, 1, "DELETE /session", &[&signed_out, OWN_PAGE]).status,
        204
    );
    assert_eq!(
        (status(&cluster, &signed_out), status(&cluster, &left_open)),
        (401, 200)
    );

    cluster.ok("token revoke admin");
    wait("the session has ended", || {
        status(&cluster, &of_revoked) == 401
    });

    cluster.outage(11 * 3_600);
    assert_eq!(status(&cluster, &left_open), 200);
    cluster.outage(13 * 3_600);
    assert_eq!(status(&cluster, &left_open), 401);
}

#[test]
fn a_stream_of_events_ends_with_its_session() {
    let cluster = sharing("", "");
    let cookie = sign_in(&cluster, &cluster.token("read"));
    let mut api = cluster.api(1, "");
    api.address = ui_address(&cluster, 1);
    let mut stream =
        block_on(api.open(format!("GET /v1/events HTTP/1.0\r\n{cookie}\r\n\r\n").as_bytes()));
    let mut status_line = [0; 12];
    block_on(stream.read_exact(&mut status_line)).unwrap();
    assert!(status_line.ends_with(b"200"));

    send(&cluster, 1, "DELETE /session", &[&cookie, OWN_PAGE]);
    cluster.cli("run a --wait").expect(3, "");
    let mut rest = String::new();
    let ended = block_on(async {
        tokio::time::timeout(Duration::from_secs(60), stream.read_to_string(&mut rest)).await
    });
    assert!(ended.is_ok() && !rest.contains("event:"), "{rest}");
}

#[test]
fn a_proxy_is_trusted_by_its_token_and_names_the_user() {
    let cluster = sharing("--ui-user-header X-Forwarded-User", "");
    let proxy = bearer(cluster.ok("token create proxy --scope read,operate").trim());
    let user = "x-forwarded-user: on-call";

    send(
        &cluster,
        1,
        "POST /v1/jobs/a/pause",
        &[&proxy, user, OWN_PAGE],
    )
    .data();
    assert_eq!(last_change_by(&cluster), "token proxy (on-call)");

    send(&cluster, 1, "GET /v1/status", &[user]).refused(401, "credential");
    send(&cluster, 1, "GET /v1/status", &[&proxy]).refused(403, "name the user");
    send(
        &cluster,
        1,
        "GET /v1/status",
        &[&proxy, "x-forwarded-user: boss", user],
    )
    .refused(403, "one header");
    send(&cluster, 1, "POST /v1/jobs/a/resume", &[&proxy, user]).refused(403, "own page");
    send(&cluster, 1, "POST /session", &[&proxy, user, OWN_PAGE]).refused(403, "behind a proxy");
}

#[test]
fn an_alert_links_to_its_run() {
    for public_url in ["", "--public-url https://ops.example/cron"] {
        let server = HttpServer::start(|_| 200);
        let cluster = sharing(public_url, &format!("notify={}/hook", server.url()));
        cluster.cli("run a --wait").expect(3, "");

        let alert = until("the alert arrives", || server.requests().pop());
        let alert: Value = serde_json::from_str(&alert.body).unwrap();
        let page = format!("/#/jobs/a?run={}", alert["token"]);
        let bases = match public_url.split_once(' ') {
            Some((_, base)) => vec![base.to_owned()],
            None => Vec::from_iter(
                (1..=3).map(|node| format!("https://{}", ui_address(&cluster, node))),
            ),
        };
        let url = alert["url"].as_str().unwrap();
        assert!(
            bases.iter().any(|base| url == format!("{base}{page}")),
            "{alert}"
        );
        assert!(alert["text"].as_str().unwrap().ends_with(url), "{alert}");
    }
}
