//! Three Nomad agents, each a server and a client, with one periodic job.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use onecron_tests::*;

/// Runs a bash script every second until the agents are dropped. `${NOMAD_JOB_ID##*-}` is its time.
pub fn every_second(dir: &Path, script: &str) -> Vec<Background> {
    let agent = |n: usize| {
        let (config, port, dir) = (
            dir.join(format!("nomad{n}.hcl")),
            4646 + n * 10,
            dir.display(),
        );
        let text = format!(
            r#"name = "n{n}"
            data_dir = "{dir}/nomad{n}"
            bind_addr = "127.0.0.1"
            disable_update_check = true
            advertise {{ http = "127.0.0.1", rpc = "127.0.0.1", serf = "127.0.0.1" }}
            ports {{ http = {port}, rpc = {}, serf = {} }}
            consul {{ auto_advertise = false, server_auto_join = false, client_auto_join = false }}
            server {{
              enabled = true
              bootstrap_expect = 3
              server_join {{ retry_join = ["127.0.0.1:4648"], retry_interval = "1s" }}
            }}
            client {{
              enabled = true
              network_interface = "lo"
              cpu_total_compute = 4000
              options = {{
                "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
                "driver.allowlist" = "raw_exec"
              }}
            }}
            plugin "raw_exec" {{ config {{ enabled = true }} }}"#,
            port + 1,
            port + 2
        );
        fs::write(&config, text).unwrap();
        Background::of(
            Command::new("nomad")
                .args(["agent", "-config"])
                .arg(config)
                .stdout(Stdio::null())
                .stderr(Stdio::null()),
        )
    };

    let agents = (0..3).map(agent).collect();
    let nomad = |words: &str| {
        Ran::of(
            Command::new("nomad")
                .args(words.split(' '))
                .current_dir(dir),
        )
    };

    wait("Nomad is up", || {
        nomad("node status").stdout.matches("ready").count() == 3
    });

    fs::write(
        dir.join("job.sh"),
        format!("cd {}; {script}", dir.display()),
    )
    .unwrap();
    let job = serde_json::json!({ "Job": {
        "ID": "tick", "Type": "batch", "Datacenters": ["dc1"],
        "Periodic": { "Specs": ["* * * * * * *"], "SpecType": "cron", "Enabled": true },
        "TaskGroups": [{ "Name": "tick", "Tasks": [{
            "Name": "tick", "Driver": "raw_exec", "Resources": { "CPU": 10, "MemoryMB": 32 },
            "Config": { "command": "/bin/bash", "args": [dir.join("job.sh")] },
        }]}],
    }});
    fs::write(dir.join("job.json"), job.to_string()).unwrap();
    nomad("job run -json -detach job.json").expect(0, "");
    agents
}

/// Nomad's tasks have helper processes that would outlive the agents.
pub fn stop(agents: Vec<Background>) {
    sh("nomad job stop -purge -detach tick");
    crate::pause(3);
    drop(agents);
}
