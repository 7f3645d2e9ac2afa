//! Which jobs can be followed together.

use super::*;

fn problems_of_join(first: &str, second: &str, more: &str) -> String {
    let text = format!(
        "# onecron: name=a\n{first} x\n# onecron: name=b\n{second} x\n# onecron: name=c after=a,b{more}\n@after x\n"
    );
    let found = check_links([&file(&text)]);
    found
        .iter()
        .map(|problem| format!("{problem} / {}", problem.hint))
        .collect()
}

#[test]
fn firings_pair_by_instant_or_by_day_and_the_rest_is_refused() {
    for (first, second) in [
        ("@hourly", "@hourly"),
        ("0 1 * * *", "30 22 * * MON"),
        ("@daily", "@monthly"),
    ] {
        assert_eq!(problems_of_join(first, second, ""), "");
    }
    for (first, second) in [
        ("@hourly", "@daily"),
        ("0 1,13 * * *", "@daily"),
        ("@manual", "@manual"),
        ("@delay 1h", "@delay 1h"),
    ] {
        let found = problems_of_join(first, second, "");
        assert!(
            found.starts_with("jobs.cron:6: the firings of `a`")
                && found.contains("at most once a day"),
            "{found}"
        );
    }
    assert!(problems_of_join("@daily", "@daily", ",c").contains("cycle: c after c"));
    assert!(problems_of_join("@daily", "@daily", ",d").contains("`after=d` names no job"));
}

#[test]
fn bad_values_are_refused_with_their_cure() {
    assert_refused("# onecron: after=a,a\n@after x", "has `a` twice");
    assert_refused("# onecron: after=a, b\n@after x", "with no space");
    assert_refused(
        "# onecron: after=a when=allways\n@after x",
        "did you mean `always`",
    );
    assert_refused("# onecron: when=always\n@daily x", "add after=JOB");
}
