//! Data directories that have gone back in time, as when a machine's snapshot is restored.

use onecron_tests::*;

use crate::TICK;

fn save(cluster: &Cluster, node: usize) {
    Ran::of(&mut cluster.shell(&format!("cp -a data{node} saved{node}"))).expect(0, "");
}

fn roll_back(cluster: &Cluster, node: usize) {
    Ran::of(&mut cluster.shell(&format!("rm -r data{node}; mv saved{node} data{node}")))
        .expect(0, "");
}

#[test]
fn a_directory_from_an_earlier_start_is_found_out_by_any_leader() {
    for restarts in [1, 2] {
        let mut cluster = Setup::flags("--lease 6s")
            .start(&format!("{TICK}[own placement=prefer:n3]\n{NEVER} true"));
        cluster.stop([3]);
        save(&cluster, 3);
        for _ in 0..restarts {
            cluster.up([3]);
            cluster.let_run("tick", 1);
            cluster.kill(3);
        }

        // A leader that is new remembers nothing that n3 has acknowledged.
        roll_back(&cluster, 3);
        cluster.stop_all();
        cluster.start_all();
        cluster.logs(3, "rejoins as a new member");
        cluster.assert_takes_work_again(3, "own");
        assert_each_once(&cluster.marks());
    }
}
