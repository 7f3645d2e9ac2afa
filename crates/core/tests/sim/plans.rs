//! What people ask for beside the schedules: teams, booked runs, reruns and freezes.

use std::{sync::Arc, time::Duration};

use onecron_core::{Time, model::*, request::*, view::View};

use crate::{
    jobs::{TEAM, TEAM_CAP},
    world::World,
};

impl World {
    /// It is the first thing that an operator does with a new cluster.
    pub fn set_up_team(&mut self, cluster: usize) {
        let state = &self.clusters[cluster].state;
        if state.format() == 0 || state.find_team(TEAM).is_ok() || self.stamp(cluster).is_none() {
            return;
        }
        let team = Team {
            name: TEAM.into(),
            users: vec!["app".into()],
            env_dirs: Vec::new(),
            tags: Vec::new(),
            notify: Vec::new(),
            max_jobs: 9,
            max_running: Some(TEAM_CAP),
        };
        self.operate(
            cluster,
            Action::SetTeam {
                team,
                may_replace: false,
            },
        )
        .unwrap();
    }

    /// A key that is booked is sent again, or cancelled. Otherwise a new one is booked.
    pub fn book_or_cancel(&mut self, cluster: usize) {
        let Some((job, number)) = self.some_job(cluster) else {
            return;
        };
        let bookings = &self.env.judge.wishes.bookings;
        let known = bookings
            .iter()
            .find(|(_, (job, _))| *job == number)
            .map(|(key, _)| key.clone());
        if let Some(key) = known.clone().filter(|_| self.env.chance(0.3)) {
            self.env.judge.wishes.bookings.remove(&key);
            self.operate(
                cluster,
                Action::Cancel {
                    job,
                    key: Some(key),
                },
            )
            .unwrap();
            return;
        }

        let key: Arc<str> = known
            .filter(|_| self.env.chance(0.7))
            .unwrap_or_else(|| format!("k{}", self.env.random.u64(..)).into());
        let at = self.stamp(cluster).unwrap() + Duration::from_millis(self.env.random.u64(..6_000));
        self.env
            .judge
            .wishes
            .bookings
            .entry(key.clone())
            .or_insert((number, at));
        let runs = vec![Wish {
            at: Some(at),
            input: Input {
                key: Some(key),
                ..Input::default()
            },
        }];
        self.operate(cluster, Action::Book { job, runs }).unwrap();
    }

    pub fn rerun(&mut self, cluster: usize) {
        let Some((job, number)) = self.some_job(cluster) else {
            return;
        };
        let stamp = self.stamp(cluster).unwrap();
        let typed = Time::from_secs(stamp.secs() - self.env.random.i64(0..12)).to_string();
        let found =
            View::new(&self.clusters[cluster].state, stamp).firing_to_rerun(job, &typed, false);
        // The judge knows a run by hand only by its key.
        if let Ok(scheduled) = found
            && scheduled == Time::from_secs(scheduled.secs())
            && self
                .operate(cluster, Action::Rerun { job, scheduled })
                .is_ok()
        {
            self.env.judge.allow_repeat(number, scheduled, true);
        }
    }

    pub fn freeze(&mut self, cluster: usize) {
        let chosen = if self.env.chance(0.4) {
            None
        } else {
            self.some_job(cluster)
        };
        let (job, number) = chosen.unzip();
        let from =
            self.stamp(cluster).unwrap() + Duration::from_millis(self.env.random.u64(..5_000));
        let until = from + Duration::from_millis(self.env.random.u64(1..8_000));

        let target = job.map_or(Frozen::All, Frozen::Job);
        self.operate(
            cluster,
            Action::Freeze {
                target,
                from: Some(from),
                until,
                why: None,
            },
        )
        .unwrap();
        self.env.judge.wishes.freezes.push((number, from, until));
        self.check_pauses_are_listed(cluster);
    }

    pub fn cancel_freezes(&mut self, cluster: usize, job: Option<JobId>, number: Option<usize>) {
        let stamp = self.stamp(cluster).unwrap();
        self.operate(
            cluster,
            Action::Thaw {
                target: job.map_or(Frozen::All, Frozen::Job),
                planned: true,
            },
        )
        .unwrap();
        self.env
            .judge
            .wishes
            .freezes
            .retain(|(whom, from, _)| *whom != number || *from <= stamp);
    }
}
