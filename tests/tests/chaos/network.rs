//! A namespace for each node, on one bridge. The tests' own commands always reach every node.

use std::{
    fs::File,
    io::{Read, Write},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use onecron_tests::sh;
use rustix::ioctl::{Updater, ioctl, opcode};

/// Five voters, and one that joins and leaves.
pub const VOTERS: usize = 5;
pub const NODES: usize = VOTERS + 1;

/// What a slow network adds in each direction.
const LATENCY: Duration = Duration::from_millis(150);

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
        for n in $(seq {NODES}); do
            ip netns add n$n; ip link add port$n type veth peer name eth0 netns n$n; ip link set port$n master hub up
            ip -n n$n addr add {PREFIX}.$n/24 dev eth0; ip -n n$n link set eth0 up; ip -n n$n link set lo up
        done"
    ));
}

/// Packets that the nodes send through the hub go to a device from which they come back later. The kernel's
/// own `netem` is often not there.
pub fn build_delay_line() {
    sh("ip tuntap add dev slow mode tun; ip link set slow up
         ip rule add iif hub table 7; ip route add default dev slow table 7
         cd /proc/sys/net/ipv4; echo 1 > ip_forward; echo 0 | tee conf/all/rp_filter conf/slow/rp_filter");

    const TUNSETIFF: rustix::ioctl::Opcode = opcode::write::<i32>(b'T', 202);
    const TUN_WITHOUT_HEADERS: u16 = 0x1001;
    let mut device = File::options()
        .read(true)
        .write(true)
        .open("/dev/net/tun")
        .unwrap();
    let mut request = [0_u8; 40];
    request[..4].copy_from_slice(b"slow");
    request[16..18].copy_from_slice(&TUN_WITHOUT_HEADERS.to_ne_bytes());
    // SAFETY: TUNSETIFF takes an `ifreq`, which is 40 bytes: a name of 16, and then the flags.
    unsafe { ioctl(&device, Updater::<TUNSETIFF, _>::new(&mut request)) }.unwrap();

    let (under_way, arriving) = mpsc::sync_channel::<(Instant, Vec<u8>)>(4_096);
    let mut output = device.try_clone().unwrap();
    thread::spawn(move || {
        let mut packet = vec![0; 64 << 10];
        while let Ok(length) = device.read(&mut packet) {
            under_way
                .send((Instant::now(), packet[..length].to_vec()))
                .unwrap();
        }
    });
    thread::spawn(move || {
        for (sent, packet) in arriving {
            thread::sleep(LATENCY.saturating_sub(sent.elapsed()));
            drop(output.write(&packet));
        }
    });
}

/// Gives every pair of nodes a round trip of 300 ms.
pub fn slow_down() {
    for node in 1..=NODES {
        sh(&format!(
            "{} ip route replace {PREFIX}.0/28 via {PREFIX}.254",
            inside(node)
        ));
    }

    // The first attempt may wait for addresses to be looked up, so the quicker one counts.
    let connect = |_| {
        let started = Instant::now();
        sh(&format!(
            "{} timeout 1 bash -c ': > /dev/tcp/{PREFIX}.2/1' || true",
            inside(1)
        ));
        started.elapsed()
    };
    assert!(
        (0..2).map(connect).min().unwrap() >= 2 * LATENCY,
        "the network is not slow"
    );
}

pub fn cut(one: usize, other: usize) {
    lose(one, other, 1.0);
    lose(other, one, 1.0);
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
    for node in 1..=NODES {
        sh(&format!(
            "{0} iptables -F; {0} tc qdisc del dev eth0 root || true; {0} ip route del {PREFIX}.0/28 || true",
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
