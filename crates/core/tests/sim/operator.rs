//! What people do, and what they may expect of it.

use std::collections::BTreeSet;

use onecron_core::{State, Time, membership::Roster, model::*, request::*, view::View};

use crate::{
    env::TICK,
    jobs::{Home, OTHER_NAME, TEAM, number_of},
    machine::{Disk, FileState},
    worker::Worker,
    world::{World, all_as_peers},
};

impl World {
    /// The cluster that an operator reaches, if it has a leader.
    fn reached(&self) -> Option<usize> {
        (0..self.clusters.len()).rev().find(|cluster| {
            self.stamp(*cluster).is_some() && !self.clusters[*cluster].state.is_restoring()
        })
    }

    pub fn operate(&mut self, cluster: usize, action: Action) -> Result<Effect, Denial> {
        let stamp = self.stamp(cluster).unwrap();
        self.clusters[cluster].operate(&mut self.env, stamp, action)
    }

    pub fn act(&mut self) {
        let home = Home::ON_DISK[self.env.random.usize(..3)];
        let index = self.env.random.usize(..self.machines.len());
        let Some(cluster) = self
            .reached()
            .filter(|cluster| self.clusters[*cluster].state.find_team(TEAM).is_ok())
        else {
            return;
        };

        match self.env.random.u8(..27) {
            0 | 1 => self.edit_disks(cluster, home, 0..3),
            2 => self.edit_disks(cluster, home, index..index + 1),
            3 => self.apply(cluster, home),
            4 | 5 => self.go_back(cluster, home),
            6 => self.machines[index].edit(Home::Extra, None),
            7 | 8 => self.deploy_program(cluster),
            9..=11 => (0..self.env.random.u8(1..=4)).for_each(|_| self.pause_or_resume(cluster)),
            12..=15 => self.run_kill_or_backfill(cluster),
            16 => self.bring_back_removed(),
            // The schedules are periods, so this must neither add a firing nor lose one.
            20 => drop(self.operate(
                cluster,
                Action::SetTimezone(["UTC", "Asia/Tokyo"][index % 2].into()),
            )),
            21 | 22 => self.book_or_cancel(cluster),
            23 | 24 => self.rerun(cluster),
            25 | 26 => self.freeze(cluster),
            _ if !self.is_whole() => {}
            17 => self.remove(cluster, index),
            _ => self.back_up_or_restore(cluster, index),
        }
    }

    fn name_on(&self, index: usize, home: Home) -> &'static str {
        if self.has_odd_name && index == 2 && home == Home::Plain {
            OTHER_NAME
        } else {
            home.file_name()
        }
    }

    fn name_in(&self, cluster: usize, home: Home) -> &'static str {
        let has_other_name = self.clusters[cluster]
            .state
            .file(OTHER_NAME)
            .is_some_and(|file| file.source.is_some());
        if home == Home::Plain && has_other_name {
            OTHER_NAME
        } else {
            home.file_name()
        }
    }

    fn write_disks(&mut self, home: Home, machines: std::ops::Range<usize>) {
        self.env.tell(format_args!(
            "version {} of {home:?} is written on {machines:?}",
            self.version
        ));
        for index in machines {
            let name = self.name_on(index, home);
            let file = self.env.judge.write(home, name, self.version);
            self.machines[index].edit(home, Some(file));
        }
    }

    pub fn deploy_everything(&mut self) {
        // The versions that are multiples of three have every job.
        self.version = (self.version + 1).next_multiple_of(3);
        Home::ON_DISK
            .into_iter()
            .for_each(|home| self.write_disks(home, 0..3));
    }

    /// Two files that have never had a line in common cannot be known for one, so they are first seen unedited.
    fn may_edit(&self, cluster: usize, home: Home) -> bool {
        let is_known = |name| self.clusters[cluster].state.file(name).is_some();
        home != Home::Plain || !self.has_odd_name || (is_known("plain") && is_known(OTHER_NAME))
    }

    fn edit_disks(&mut self, cluster: usize, home: Home, machines: std::ops::Range<usize>) {
        if self.may_edit(cluster, home) {
            self.version += 1;
            self.write_disks(home, machines);
        }
    }

    fn apply(&mut self, cluster: usize, home: Home) {
        if !self.may_edit(cluster, home) {
            return;
        }
        self.version += 1;
        let name = self.name_in(cluster, home);
        let is_deleted = home == Home::Extra && self.env.chance(0.5);
        let file = (!is_deleted).then(|| self.env.judge.write(home, name, self.version));
        self.revise(
            cluster,
            FileChange {
                name: name.into(),
                file,
                origin: Origin::Operator,
            },
        );
    }

    fn revise(&mut self, cluster: usize, change: FileChange) {
        let result = self.operate(
            cluster,
            Action::Revise {
                changes: vec![change],
                message: None,
            },
        );
        assert!(result.is_ok(), "invalid: an apply was refused: {result:?}");
    }

    /// `onecron rollback`
    fn go_back(&mut self, cluster: usize, home: Home) {
        let name = self.name_in(cluster, home);
        let Ok(known) = self.clusters[cluster].state.find_file(name) else {
            return;
        };
        let Ok(Some((_, text))) = known.content_of(known.revision() - 1) else {
            return;
        };

        let version = text
            .lines()
            .next()
            .unwrap()
            .rsplit_once(' ')
            .unwrap()
            .1
            .parse()
            .unwrap();
        let file = Some(self.env.judge.write(home, name, version));
        self.revise(
            cluster,
            FileChange {
                name: name.into(),
                file,
                origin: Origin::Operator,
            },
        );
    }

    /// A new process registers its jobs and starts. The oldest is killed if there are then more than two.
    fn deploy_program(&mut self, cluster: usize) {
        self.version += 1;
        // Now and then it is an old replica that restarts.
        let age = if self.env.chance(0.3) {
            self.env.random.u32(..self.version)
        } else {
            0
        };
        let file = self.env.judge.write(Home::Program, "", self.version - age);
        let serves = Serves {
            reports_over_http: self.env.chance(0.5),
            ..file.plan().serves()
        }
        .into();
        let change = FileChange {
            name: file.name.clone(),
            file: Some(file),
            origin: Origin::Program { token: None },
        };
        self.operate(cluster, Action::SetFiles(vec![change]))
            .unwrap();

        let process = self.env.random.u64(..);
        let name: onecron_core::NodeName = format!("app:p/{}", self.version).parse().unwrap();
        let epoch = Epoch {
            store: process,
            ..Epoch::default()
        };
        let applicant = Applicant::Program {
            name: name.clone(),
            epoch,
            profile: Profile::default(),
            serves,
        };
        self.programs
            .push(Worker::new(name, applicant, process, cluster));
        if self.programs.len() > 2 {
            self.programs.remove(0).crash(&mut self.env);
        }
    }

    pub fn some_job(&mut self, cluster: usize) -> Option<(JobId, usize)> {
        let jobs = Vec::from_iter(
            self.clusters[cluster]
                .state
                .jobs()
                .map(|(id, _, spec)| (id, number_of(&spec))),
        );
        self.env.random.choice(jobs)
    }

    fn pause_or_resume(&mut self, cluster: usize) {
        let chosen = if self.env.chance(0.4) {
            None
        } else {
            self.some_job(cluster)
        };
        let (job, number) = chosen.unzip();
        if self.env.chance(0.4) {
            self.resume(cluster, job, number);
            return self.check_pauses_are_listed(cluster);
        }

        let period = self.env.chance(0.5).then(|| self.some_time());
        let until = period.map_or(Time::MAX, |period| self.stamp(cluster).unwrap() + period);
        self.operate(cluster, Action::Pause { job, period })
            .unwrap();
        self.env.judge.wishes.pauses.insert(number, until);
        self.check_pauses_are_listed(cluster);
    }

    fn resume(&mut self, cluster: usize, job: Option<JobId>, number: Option<usize>) {
        self.operate(cluster, Action::Resume { job }).unwrap();
        let stamp = self.stamp(cluster).unwrap();
        for (whom, from, until) in &mut self.env.judge.wishes.freezes {
            if *whom == number && (*from..*until).contains(&stamp) {
                *until = stamp;
            }
        }
        self.env
            .judge
            .wishes
            .pauses
            .entry(number)
            .and_modify(|until| *until = stamp.min(*until));
    }

    pub fn check_pauses_are_listed(&self, cluster: usize) {
        let (state, stamp) = (&self.clusters[cluster].state, self.stamp(cluster).unwrap());
        for ((_, _, spec), listed) in state.jobs().zip(View::new(state, stamp).jobs()) {
            assert_eq!(
                listed.paused,
                self.env.judge.is_paused(number_of(&spec), stamp),
                "paused: `jobs` has {listed:?}"
            );
        }
    }

    fn run_kill_or_backfill(&mut self, cluster: usize) {
        let Some((job, number)) = self.some_job(cluster) else {
            return;
        };
        let action = match self.env.random.u8(..4) {
            0 => Action::Kill(job),
            1 => Action::Run(job),
            _ => {
                let mut view =
                    View::new(&self.clusters[cluster].state, self.stamp(cluster).unwrap());
                let firings = view.firings(job, "10s ago", "now").unwrap();
                for at in view.state().backfillable(job, &firings, false) {
                    self.env.judge.allow_repeat(number, at, false);
                }
                Action::Backfill {
                    job,
                    firings,
                    force: false,
                }
            }
        };
        // A run is refused while the lock is held.
        drop(self.operate(cluster, action));
    }

    /// The node goes on running, and its supervisor restarts it.
    fn remove(&mut self, cluster: usize, index: usize) {
        let (name, id) = (
            self.machines[index].name.clone(),
            self.machines[index].disk.id,
        );
        // A real node takes no locks by name, so a removal does not wait for those.
        let state = &self.clusters[cluster].state;
        let lease = state.members().get(&name).and_then(|member| member.lease);
        if state.may_forget(&name).is_err()
            || lease.is_some_and(|lease| state.wanted_lock_of(lease).is_some())
        {
            return;
        }

        self.env.tell(format_args!("{name} is removed"));
        let stamp = self.stamp(cluster).unwrap();
        self.clusters[cluster].commit(&mut self.env, stamp, Request::Expel(id));
        self.operate(cluster, Action::Forget(name)).unwrap();
        self.take_out(cluster, id);
        self.removed.push(id);
    }

    pub fn bring_back_removed(&mut self) {
        for machine in self
            .machines
            .iter_mut()
            .filter(|machine| self.removed.contains(&machine.disk.id))
        {
            machine.crash(&mut self.env, TICK);
            machine.disk = Disk::empty(&mut self.env);
        }
    }

    fn back_up_or_restore(&mut self, cluster: usize, index: usize) {
        let Some((mut state, wishes)) = self.backup.take() else {
            self.backup = Some((
                self.clusters[cluster].state.clone(),
                self.env.judge.wishes.clone(),
            ));
            return;
        };

        self.env
            .tell(format_args!("the backup is restored on n{index}"));
        self.programs
            .drain(..)
            .for_each(|program| program.crash(&mut self.env));
        self.ghosts
            .drain(..)
            .for_each(|ghost| ghost.crash(&mut self.env));
        for machine in &mut self.machines {
            let pause = TICK * self.env.random.u32(1..40);
            machine.crash(&mut self.env, pause);
            (machine.disk, machine.seeds) = (Disk::empty(&mut self.env), all_as_peers());
        }
        self.clusters[cluster].leader = None;
        self.env.judge.restore(wishes);
        if self.env.chance(0.5) {
            self.set_one_clock_wrong(index);
        }

        state.restore("me");
        let machine = &mut self.machines[index];
        machine.disk.is_restored = true;
        let peer = onecron_core::membership::Peer {
            name: machine.name.to_string(),
            address: machine.name.to_string(),
        };
        let roster = Roster {
            nodes: [(machine.disk.id, peer)].into(),
            voters: [machine.disk.id].into(),
            term: self.clusters[cluster].roster.term,
            leader: None,
        };
        self.found(index, roster, state);
    }

    /// Deploys one version of everything everywhere, and ends all pauses.
    pub fn put_everything_right(&mut self) {
        let cluster = self.reached().unwrap();
        self.deploy_program(cluster);
        self.deploy_everything();

        let wishes = &self.env.judge.wishes;
        let frozen = wishes.freezes.iter().map(|(whom, ..)| *whom);
        for number in BTreeSet::from_iter(wishes.pauses.keys().copied().chain(frozen).chain([None]))
        {
            let job = number.and_then(|number| self.id_of(cluster, number));
            self.cancel_freezes(cluster, job, number);
            self.resume(cluster, job, number);
        }
    }

    /// It finds a named job also while that is removed.
    fn id_of(&self, cluster: usize, number: usize) -> Option<JobId> {
        let state = &self.clusters[cluster].state;
        let live = state
            .jobs()
            .find(|(_, _, spec)| number_of(spec) == number)
            .map(|(id, ..)| id);
        let removed = |prefix| state.find_job(&format!("{prefix}job{number}")).ok();
        live.or_else(|| removed("")).or_else(|| removed("t/"))
    }

    pub fn check_files_are_in_force(&self) {
        let state = &self.clusters[self.reached().unwrap()].state;
        for file in self.machines[0].files.values() {
            assert!(
                state.files().iter().any(|own| own.hash == file.hash),
                "ignored: {} was deployed everywhere",
                file.name
            );
        }
    }

    /// One node's disk must not outweigh two others that the cluster has heard from, unless it was current.
    pub fn check_change_by_disk(&self, index: usize, before: &State, after: &State) {
        let hash_in = |state: &State, name| state.file(name).map_or(File::ABSENT, File::hash);
        for home in [Home::Main, Home::Extra] {
            let (name, new) = (home.file_name(), hash_in(after, home.file_name()));
            let holds_other = |other: &usize| {
                let machine = &self.machines[*other];
                let is_known = machine
                    .process
                    .as_ref()
                    .is_some_and(|process| process.files != FileState::Unreported);
                let is_member = before.members().contains_key(&machine.name);
                *other != index
                    && is_known
                    && is_member
                    && machine
                        .files
                        .get(&home)
                        .is_some_and(|file| file.hash != new)
            };
            if hash_in(before, name) == new || (0..3).filter(holds_other).count() < 2 {
                continue;
            }

            let own_copy = before
                .copies_of(&self.machines[index].name)
                .find(|(file, _)| *file == name);
            let was_current =
                own_copy.map_or(File::ABSENT, |(_, copy)| copy.hash) == hash_in(before, name);
            assert!(
                new != File::ABSENT && was_current,
                "outweighed: n{index} alone has changed {name}"
            );
        }
    }
}
