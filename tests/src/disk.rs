//! A small disk of its own for a node, which can fill up, stall or lose power. It needs root.

use std::{path::PathBuf, process::Command};

use crate::sh;

pub struct Disk(PathBuf);

impl Disk {
    pub fn mounted_at(path: PathBuf) -> Self {
        Self::of_size(path, 512)
    }

    pub fn of_size(path: PathBuf, mebibytes: u64) -> Self {
        let disk = Self(path);
        disk.run(&format!(
            "mkdir $at; truncate -s {mebibytes}M $at.image; mkfs.ext4 -q -m 0 $at.image"
        ));
        disk.mount();
        disk
    }

    fn run(&self, script: &str) {
        sh(&format!("at={}; {script}", self.0.display()));
    }

    fn mount(&self) {
        // With a long commit interval, nothing reaches the image unless someone syncs it.
        self.run("mount -o loop,commit=600 $at.image $at");
    }

    /// `kill -9` leaves the page cache intact and so proves nothing about syncing. A copy of a mounted
    /// image holds only what the file system has handed to its device, as a disk does after a power cut.
    pub fn cut_power(&self) {
        self.run("cp --sparse=always $at.image $at.cut; umount -l $at; mv $at.cut $at.image");
        self.mount();
    }

    pub fn fill(&self) {
        self.run("fallocate -l 1G $at/filler || cat /dev/zero >> $at/filler || true");
    }

    pub fn fill_all_but(&self, mebibytes: u64) {
        self.run(&format!(
            "fallocate -l $(($(df -m --output=avail $at | tail -1) - {mebibytes}))M $at/filler"
        ));
    }

    /// Every write waits until [`thaw`](Self::thaw).
    pub fn freeze(&self) {
        // fsfreeze takes any directory. Without the test it could freeze the disk that the image is on.
        self.run("mountpoint -q $at; fsfreeze --freeze $at");
    }

    pub fn thaw(&self) {
        drop(
            Command::new("fsfreeze")
                .arg("--unfreeze")
                .arg(&self.0)
                .output(),
        );
    }

    pub fn make_room(&self) {
        self.run("rm -f $at/filler");
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.thaw();
        drop(Command::new("umount").arg("-l").arg(&self.0).status());
    }
}
