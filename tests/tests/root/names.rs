//! How HTTP jobs and alerts find their servers. The nodes get a `/etc` of their own for it.

use std::{
    io::{Read, Write},
    net::{TcpListener, UdpSocket},
    sync::mpsc,
};

use onecron_tests::*;

fn node_with(hosts: &str, resolver: &str, jobs: &str) -> Cluster {
    let wrapper = |_| "unshare --mount ./with-names".into();
    let mut cluster = Setup {
        voters: Some(1),
        wrapper: Some(wrapper),
        ..Setup::default()
    }
    .prepare("");
    cluster.write("hosts", hosts);
    cluster.write("resolv.conf", resolver);
    cluster.write_program("with-names", "#!/bin/sh -e\nmount --bind hosts /etc/hosts\nmount --bind resolv.conf /etc/resolv.conf\nexec \"$@\"\n");
    cluster.start_all();
    cluster.set_jobs(jobs);
    cluster
}

/// Answers every question for an IPv4 address with 127.0.0.1, and every other with nothing.
fn answer_names(socket: &UdpSocket) {
    let mut buffer = [0; 512];
    while let Ok((length, from)) = socket.recv_from(&mut buffer) {
        let mut reply = buffer[..length].to_vec();
        reply[2..4].copy_from_slice(&[0x81, 0x80]);
        if reply.ends_with(&[0, 1, 0, 1]) {
            reply[7] = 1;
            reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 1]);
        }
        socket.send_to(&reply, from).unwrap();
    }
}

#[test]
#[ignore = "needs root"]
fn a_silent_first_name_server_stops_no_job_and_no_alert() {
    let network = format!("127.{}.{}", fastrand::u8(1..255), fastrand::u8(..));
    let [_silent, second] =
        [1, 2].map(|host| UdpSocket::bind(format!("{network}.{host}:53")).unwrap());
    std::thread::spawn(move || answer_names(&second));

    let server = HttpServer::start(|_| 200);
    let url = server.url().replace("127.0.0.1", "service.test");
    let resolver = format!("nameserver {network}.1\nnameserver {network}.2\n");
    let cluster = node_with(
        "",
        &resolver,
        &format!("[call type=http ping={url}/ping]\n{NEVER} GET {url}"),
    );

    cluster.ok("run call --wait");
    wait("the ping has arrived", || server.requests().len() == 2);
}

#[test]
#[ignore = "needs root"]
fn the_addresses_of_a_name_take_turns() {
    let network = format!("127.{}.{}", fastrand::u8(1..255), fastrand::u8(..));
    let (calls, called) = mpsc::channel();
    for host in 1..=3 {
        let (listener, calls) = (
            TcpListener::bind(format!("{network}.{host}:18080")).unwrap(),
            calls.clone(),
        );
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                assert!(stream.read(&mut [0; 4_096]).unwrap() > 0);
                calls.send(host).unwrap();
                stream.write_all(b"HTTP/1.1 204 X\r\n\r\n").unwrap();
            }
        });
    }

    let hosts = String::from_iter((1..=3).map(|host| format!("{network}.{host} service.test\n")));
    let cluster = node_with(
        &hosts,
        "",
        &format!("[call type=http]\n{NEVER} GET http://service.test:18080"),
    );
    (0..6).for_each(|_| drop(cluster.ok("run call --wait")));
    let mut hosts = Vec::from_iter(called.try_iter());
    hosts.sort();
    assert_eq!(hosts, [1, 1, 2, 2, 3, 3]);
}
