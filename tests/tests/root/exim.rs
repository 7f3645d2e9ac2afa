//! Mail is accepted by a real Exim that is as strict as public servers are. It delivers to one file only.

use onecron_tests::*;

const CONFIG: &str = r#"
primary_hostname = mx.example.com
local_interfaces = {address}
spool_directory = {dir}/exim
log_file_path = {dir}/exim/%slog
keep_environment =
tls_advertise_hosts =
acl_smtp_mail = mail
acl_smtp_rcpt = rcpt
acl_smtp_data = data
acl_not_smtp = local

begin acl
mail:
  deny condition = ${if !match{$sender_helo_name}{\N^[\w-]+(\.[\w-]+)+$\N}}
  deny condition = ${if !match{$sender_address_domain}{\N\.\N}}
  accept
rcpt:
  deny local_parts = nobody
  accept
data:
  require verify = header_syntax
  deny condition = ${if or {{!def:h_Message-ID:}{!def:h_Date:}{!def:h_From:}}}
  accept
local:
  require verify = header_syntax
  accept

begin routers
all:
  driver = accept
  transport = box

begin transports
box:
  driver = appendfile
  file = {dir}/box/mail
  user = Debian-exim
  envelope_to_add
  return_path_add
"#;

#[test]
#[ignore = "needs root and Exim"]
fn exim_takes_mail_through_sendmail_and_over_smtp() {
    let mut cluster = Setup::default().prepare("");
    let (dir, address) = (cluster.path("").display().to_string(), cluster.address(25));
    cluster.write(
        "exim.conf",
        &CONFIG
            .replace("{dir}", &dir)
            .replace("{address}", &address.replace(':', ".")),
    );
    cluster.write_program(
        "bin/sendmail",
        &format!("#!/bin/sh\nexec /usr/sbin/exim4 -C {dir}/exim.conf \"$@\"\n"),
    );
    ["exim", "box"]
        .iter()
        .for_each(|dir| cluster.open_to_all(dir));
    let _exim = Background::of(cluster.program("/usr/sbin/exim4").args([
        "-C",
        &format!("{dir}/exim.conf"),
        "-bdf",
    ]));

    cluster.set_flags(1, &format!("--smtp smtp://{address}"));
    cluster.start_all();
    let job = |name: &str, node| {
        format!(
            "[{name} placement=prefer:{node}]\n{NEVER} printf 'caf\\351 from {name}\\n.\\nend\\n'\n"
        )
    };
    cluster.set_jobs(&format!(
        "MAILTO=root\n{}{}MAILTO=nobody@example.com, Jörg <ops@example.com>\nMAILFROM=Backups <b@example.com>\n{}{}",
        job("smtp", "n1"), job("local", "n2"), job("named-smtp", "n1"), job("named-local", "n2"),
    ));

    for (name, words) in [
        ("smtp", "Envelope-to: root@"),
        ("local", "Return-path: <root@mx.example.com>"),
        ("named-smtp", "Envelope-to: ops@example.com\n"),
        ("named-local", "Return-path: <b@example.com>"),
    ] {
        cluster.ok(&format!("run {name} --wait"));
        let find = || {
            cluster
                .read("box/mail")
                .split("\nFrom ")
                .find(|mail| mail.contains(&format!("> {name} succeeded")))
                .map(str::to_owned)
        };
        let mail = until(&format!("the mail of {name} is delivered"), find);
        assert!(mail.contains(words), "{words} in {mail}");
    }
    let mailbox = std::fs::read(cluster.path("box/mail"))
        .unwrap()
        .escape_ascii()
        .to_string();
    assert!(
        mailbox.contains(r"caf\xe9 from local\n.\nend\n"),
        "{mailbox}"
    );
}
