//! A namespace for each node, on one bridge. The tests' own commands always reach every node.

use onecron_tests::sh;

pub const PREFIX: &str = "10.77.0";

pub fn inside(node: usize) -> String {
    format!("nsenter --net=/run/netns/n{node}")
}

pub fn build() {
    assert_eq!(
        sh("ip -o link show up"),
        "",
        "run `just chaos`, which keeps this apart from the machine's network"
    );
    sh(&format!(
        "mount -t tmpfs none /run; ip link set lo up
        ip link add hub type bridge; ip addr add {PREFIX}.254/24 dev hub; ip link set hub up
        for n in 1 2 3 4; do
            ip netns add n$n; ip link add port$n type veth peer name eth0 netns n$n; ip link set port$n master hub up
            ip -n n$n addr add {PREFIX}.$n/24 dev eth0; ip -n n$n link set eth0 up; ip -n n$n link set lo up
        done"
    ));
}

/// Drops a share of the packets that go from one node to another.
pub fn lose(from: usize, to: usize, share: f64) {
    sh(&format!(
        "{} iptables -A INPUT -s {PREFIX}.{from} -m statistic --mode random --probability {share} -j DROP",
        inside(to)
    ));
}

/// Makes what a node sends wait in a queue, for up to a second.
pub fn delay(node: usize) {
    sh(&format!(
        "{} tc qdisc replace dev eth0 root tbf rate 100kbit burst 4k latency 1s",
        inside(node)
    ));
}

pub fn heal() {
    for node in 1..=4 {
        sh(&format!(
            "{0} iptables -F; {0} tc qdisc del dev eth0 root || true",
            inside(node)
        ));
    }
}

/// Ends everything on a node's machine at once: the node, its warden and their jobs.
pub fn kill_all(node: usize) {
    sh(&format!(
        "while pids=$(ip netns pids n{node}) && [ -n \"$pids\" ]; do kill -9 $pids || true; done"
    ));
}
