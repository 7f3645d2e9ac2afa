//! What people do to the cluster between its faults.

use onecron_tests::*;

/// It is paused and never backfilled, so nothing of it may run for a paused time.
const PAUSED_JOB: &str = "quick0";

#[derive(Default)]
pub struct Operator {
    actions: usize,
    /// Each with its first and last second.
    pauses: Vec<(i64, i64)>,
    paused_since: Option<i64>,
}

impl Operator {
    /// The cluster is whole, so a command fails only if it meets an election.
    pub fn act(&mut self, cluster: &Cluster, random: &mut fastrand::Rng) {
        let insist = |command: &str| wait(command, || cluster.cli(command).code == 0);
        match self.paused_since.take() {
            Some(since) => {
                self.pauses.push((since, now() as i64 - 1));
                insist(&format!("resume {PAUSED_JOB}"));
            }
            None => {
                insist(&format!("pause {PAUSED_JOB}"));
                self.paused_since = Some(now() as i64 + 1);
            }
        }

        self.actions += 1;
        match self.actions % 6 {
            0 => insist(&format!(
                "kill {}",
                ["long", "queue", "retry"][random.usize(..3)]
            )),
            1 => {
                let edited = cluster.says("export jobs.cron", "MAILTO=");
                cluster.write(
                    "jobs.cron",
                    &edited.replace("MAILTO=\n", &format!("MAILTO=\nEDIT={}\n", self.actions)),
                );
                insist("apply jobs.cron");
            }
            2 => insist("rollback jobs.cron"),
            3 => insist("pause quick1 --for 3s"),
            4 => insist("backfill quick1 --from 20s"),
            _ => {
                insist("pause --all --for 1s");
                insist("resume --all");
            }
        }
    }

    /// Returns a summary.
    pub fn check(&mut self, cluster: &Cluster) -> String {
        self.pauses
            .extend(self.paused_since.take().map(|since| (since, now() as i64)));
        cluster.ok(&format!("resume {PAUSED_JOB}"));

        for line in cluster
            .read("marks")
            .lines()
            .filter(|line| line.starts_with(&format!("{PAUSED_JOB} ")))
        {
            let Some(scheduled) = line.split(' ').nth(1).map(seconds) else {
                continue;
            };
            let is_paused = self
                .pauses
                .iter()
                .any(|(from, to)| (*from..=*to).contains(&scheduled));
            assert!(!is_paused, "it ran while it was paused: {line}");
        }
        format!(
            "{} operators' actions beside {} pauses, in which the job did not run",
            self.actions,
            self.pauses.len()
        )
    }
}
