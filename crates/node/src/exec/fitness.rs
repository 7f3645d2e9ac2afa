//! Finding out whether this node can start a run. `onecron_core::fitness` judges the findings.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path, sync::Arc, time::Duration};

use onecron_core::{
    fitness::{Findings, Probed},
    model::Handicap,
};
use onecron_link::Uptime;
use parking_lot::Mutex;
use tokio::{task::spawn_blocking, time::sleep};

use crate::exec::output::Room;

/// How often the disk and the warden are probed.
pub const PROBE_PAUSE: Duration = Duration::from_secs(1);

/// Descriptors that must be free: enough for a snapshot, a few peers and an HTTP job.
const SPARE_DESCRIPTORS: usize = 8;

#[derive(Default)]
pub struct Fitness(Mutex<Findings>);

impl Fitness {
    /// What keeps the node from starting a run just now.
    pub fn handicap(&self) -> Option<Handicap> {
        self.0.lock().handicap(Uptime::now().0)
    }

    pub fn asked(&self, part: Probed) {
        self.0.lock().asked(part, Uptime::now().0);
    }

    pub fn found(&self, part: Probed, handicap: Option<Handicap>) {
        self.0.lock().found(part, handicap);
    }

    pub fn start_failed(&self, handicap: Handicap) {
        self.0.lock().start_failed(handicap, Uptime::now().0);
    }

    /// Probes the disk for as long as the node runs, and logs each change of its fitness.
    pub async fn watch(self: &Arc<Self>, data: &Path) -> io::Result<()> {
        let file = Arc::new(Mutex::new(
            File::options().write(true).open(data.join("format"))?,
        ));
        let mut logged = None;
        loop {
            let (fitness, file, data) = (self.clone(), file.clone(), data.to_owned());
            spawn_blocking(move || {
                // An earlier probe may still be waiting for the disk.
                if let Some(file) = file.try_lock() {
                    fitness.asked(Probed::Disk);
                    fitness.found(Probed::Disk, probe(&file, &data));
                }
            });
            sleep(PROBE_PAUSE).await;

            let handicap = self.handicap();
            match handicap {
                _ if handicap == logged => {}
                Some(handicap) => {
                    tracing::error!(
                        hint = handicap.hint(),
                        "this node takes no firings: it {handicap}"
                    )
                }
                None => tracing::info!("this node takes firings again"),
            }
            logged = handicap;
        }
    }
}

/// An empty write waits for a frozen file system, and a sync for a stalled device. Neither stores anything.
fn probe(file: &File, data: &Path) -> Option<Handicap> {
    if file
        .write_at(&[], 0)
        .and_then(|_| file.sync_data())
        .is_err()
    {
        return Some(Handicap::StalledDisk);
    }
    if Room::of(data).is_exhausted() {
        return Some(Handicap::FullDisk);
    }

    let spares: io::Result<Vec<_>> = (0..SPARE_DESCRIPTORS).map(|_| file.try_clone()).collect();
    spares.is_err().then_some(Handicap::NoDescriptors)
}
