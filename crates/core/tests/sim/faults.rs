//! What goes wrong.

use std::time::Duration;

use onecron_core::Time;

use crate::{
    env::TICK,
    machine::{Disk, Fault},
    world::World,
};

impl World {
    pub fn some_time(&mut self) -> Duration {
        TICK * self.env.random.u32(1..200)
    }

    pub fn strike(&mut self) {
        let index = self.env.random.usize(..self.machines.len());
        let lasts = self.some_time();
        match self.env.random.u8(..15) {
            0 | 1 => self.machines[index].crash(&mut self.env, lasts),
            2 => {
                for machine in &mut self.machines {
                    let longer = TICK * self.env.random.u32(..60);
                    machine.crash(&mut self.env, lasts / 2 + longer);
                }
            }
            3 | 4 => self.afflict(index, Fault::Frozen, lasts),
            5 | 6 => self.afflict(index, Fault::CutOff, lasts),
            7 => self.afflict(index, Fault::Deaf, lasts),
            8 => self
                .clusters
                .iter_mut()
                .for_each(|cluster| cluster.leader = None),
            9 => {
                if let Some(worker) = self.machines[index].worker() {
                    worker.unfit_until = self.env.now + lasts;
                }
            }
            // The rest leave a majority only if nothing else is amiss.
            _ if !self.is_whole() => {}
            10 | 11 => self.set_one_clock_wrong(index),
            12 => self.roll_back(index),
            _ => self.replace(index, lasts),
        }
    }

    fn afflict(&mut self, index: usize, fault: Fault, lasts: Duration) {
        self.env
            .tell(format_args!("n{index} is {fault:?} for {lasts:?}"));
        self.machines[index].fault = Some((fault, self.env.now + lasts));
    }

    pub fn set_one_clock_wrong(&mut self, index: usize) {
        let seconds = [2, -2, -4, 30, -30, 86_400, -86_400][self.env.random.usize(..7)];
        self.env
            .tell(format_args!("the clock of n{index} is off by {seconds} s"));
        self.machines
            .iter_mut()
            .for_each(|machine| machine.clock_error = 0);
        self.machines[index].clock_error = seconds * 1_000_000;
    }

    /// The first time, it takes a copy of the directory and restarts the node. The next time, it puts the copy back.
    fn roll_back(&mut self, index: usize) {
        let index = self
            .machines
            .iter()
            .position(|machine| machine.saved_disk.is_some())
            .unwrap_or(index);
        let machine = &mut self.machines[index];
        machine.crash(&mut self.env, TICK);
        match machine.saved_disk.take() {
            Some(saved) if saved.id == machine.disk.id => {
                self.env.tell(format_args!("n{index} is rolled back"));
                machine.disk = saved;
            }
            _ => machine.saved_disk = Some(machine.disk.clone()),
        }
    }

    /// A machine with an empty disk takes the place of one that may still be running its jobs.
    fn replace(&mut self, index: usize, lasts: Duration) {
        self.env.tell(format_args!("n{index} is replaced"));
        let machine = &mut self.machines[index];
        self.ghosts
            .extend(machine.process.take().and_then(|process| process.worker));
        machine.disk = Disk::empty(&mut self.env);

        if self.env.chance(0.5) {
            machine.restart_at = self.env.now + Duration::from_secs(3);
        } else {
            self.afflict(index, Fault::CutOff, lasts);
        }
    }

    pub fn heal(&mut self) {
        self.env.tell(format_args!("the faults stop"));
        (self.env.noise, self.env.healed) = (0.0, true);
        for machine in &mut self.machines {
            (machine.fault, machine.clock_error, machine.restart_at) = (None, 0, Time::MAX);
        }
        self.bring_back_removed();
    }
}
