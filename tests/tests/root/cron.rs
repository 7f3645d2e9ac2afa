//! One crontab under Debian's cron and under onecron. Both see the same made-up machine, in a mount
//! namespace that hides the real crontabs. docs/migrating.md lists the differences that this allows.

use std::collections::BTreeMap;

use onecron_tests::*;

const MACHINE: &str = r#"#!/bin/sh -e
cp -a /etc "etc-$1"
rm -rf "etc-$1"/cron.d/* "etc-$1/crontab" "etc-$1/default/locale"
printf '# a comment\nSITE="main site"\nexport SHADOWED=machine\nnot an assignment\n' > "etc-$1/environment"
echo LANG=C.UTF-8 > "etc-$1/default/locale"
[ "$1" != cron ] || cp etc1/jobs.cron etc-cron/crontab
mount --bind "etc-$1" /etc
mount --bind bin/sendmail /usr/sbin/sendmail
mount -t tmpfs none /run
mount -t tmpfs none /var/spool/cron
mount --bind "of-$1" seen
shift
umask 027
exec "$@"
"#;

const CRONTAB: &str = r#"
SHADOWED = 'file $SITE'
EMPTY=""
MAILTO=ops@example.com,root
@reboot daemon env > {seen}/env; (pwd; umask; id) > {seen}/place; cat > {seen}/no-input; printf 'caf\351\n.\nend'; echo ' more' >&2
MAILTO=""
@reboot root cat > {seen}/input; echo 5\% > {seen}/percent; echo unmailed%one%two \% three
HOME=/absent
@reboot root pwd > {seen}/homeless
"#;

#[test]
#[ignore = "needs root and Debian's cron"]
fn a_crontab_gives_its_jobs_what_debians_cron_gives_them() {
    let wrapper = |_| "unshare --mount ./machine onecron".into();
    let mut cluster = Setup {
        voters: Some(1),
        wrapper: Some(wrapper),
        ..Setup::flags("--system")
    }
    .prepare("");
    let seen = cluster.path("seen").display().to_string();
    cluster.write("etc1/jobs.cron", &CRONTAB.replace("{seen}", &seen));
    cluster.write_program("machine", MACHINE);
    cluster.write_program(
        "bin/sendmail",
        &format!(
            "#!/bin/sh\n(id -un; echo \"$@\"; cat) > {seen}/letter; mv {seen}/letter {seen}/mail\n"
        ),
    );
    ["seen", "of-cron", "of-onecron"]
        .iter()
        .for_each(|dir| cluster.open_to_all(dir));

    let _cron = Background::of(cluster.program("unshare").args([
        "--mount",
        "./machine",
        "cron",
        "/usr/sbin/cron",
        "-f",
    ]));
    cluster.start_all();
    let both = |file: &str| {
        ["of-cron", "of-onecron"].map(|dir| {
            until(&format!("{dir}/{file} is written"), || {
                let bytes = std::fs::read(cluster.path(&format!("{dir}/{file}"))).ok();
                bytes
                    .filter(|bytes| !bytes.is_empty() || file == "no-input")
                    .map(|bytes| bytes.escape_ascii().to_string())
            })
        })
    };

    let [theirs, ours] = both("mail");
    let (their_head, their_body) = theirs.split_once(r"\n\n").unwrap();
    let (our_head, our_body) = ours.split_once(r"\n\n").unwrap();
    assert_eq!(our_body, their_body);
    for head in [their_head, our_head] {
        for words in [
            r"daemon\n-",
            " ops@example.com",
            r"root\nFrom: ",
            r" (Cron Daemon)\nTo: ops@example.com,",
            r"\nSubject: Cron <daemon@",
            "Encoding: 8bit",
        ] {
            assert!(head.contains(words), "{words} in {head}");
        }
        assert!(!head.contains(" -f"), "{head}");
    }

    for file in ["place", "no-input", "percent", "input"] {
        let [theirs, ours] = both(file);
        assert_eq!(ours, theirs, "{file}");
    }
    assert_eq!(both("homeless"), [r"/var/spool/cron\n", r"/\n"]);

    let printed = both("env");
    let [mut theirs, mut ours] = printed
        .each_ref()
        .map(|env| BTreeMap::from_iter(env.split(r"\n").filter_map(|line| line.split_once('='))));
    assert_eq!((theirs["SITE"], theirs["LANG"]), ("main site", "C.UTF-8"));
    assert!(
        ours.remove("PATH")
            .unwrap()
            .starts_with(theirs.remove("PATH").unwrap())
    );
    assert_eq!(ours.remove("USER"), Some("daemon"));
    ours.retain(|name, _| !name.starts_with("ONECRON_"));
    assert_eq!(ours, theirs);
}
