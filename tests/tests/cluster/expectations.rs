//! What a job says that it expects of its runs.

use onecron_tests::*;

#[test]
fn an_exit_code_that_is_ok_is_a_success_and_is_kept() {
    let cluster = Cluster::start(&format!(
        "# onecron defaults: ok-exit=0,24\n[sync retries=2]\n{NEVER} exit 24\n[next after=sync]\n@after {{mark}}\n[bad]\n{NEVER} exit 23"
    ));
    cluster.ok("run sync --wait");
    cluster.cli("run bad --wait").expect(23, "");
    cluster.marked("next", 1);
    assert_eq!(cluster.run_with("sync", "succeeded")["exit_code"], 24);
    assert_eq!(cluster.rows("runs sync").len(), 1);
}
