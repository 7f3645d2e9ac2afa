//! Which of a program's definitions is in force while its replicas differ, as in a rolling deploy.
//!
//! A definition is as new as its first registration. The newest that a live replica has is in force, so an old
//! replica that restarts changes nothing, and a deploy is rolled back by stopping the new replicas.

use std::{collections::BTreeSet, sync::Arc};

use onecron_schedule::digest;

use super::{Apply, ChangeRecord, Deed, State, remember, revisions::Author};
use crate::{
    limits,
    model::{Definition, File},
    request::{Denial, Effect, FileChange, Origin},
};

impl State {
    /// Whether registering this definition would tell the cluster nothing.
    pub fn has_definition(&self, program: &str, hash: u64) -> bool {
        let Some(file) = self.file(program).filter(|file| file.owner.is_some()) else {
            return false;
        };
        let is_on_standby = |known: &Definition| known.hash == hash && known.standby.is_some();
        file.hash() == hash || file.definitions.iter().any(is_on_standby)
    }

    fn live_definitions(&self, program: &str) -> BTreeSet<u64> {
        let live = self
            .members
            .values()
            .filter(|member| member.lease.is_some() && !member.stopping);
        let of_program = live
            .flat_map(|member| &member.serves)
            .filter(|serves| serves.file == program);
        of_program.map(|serves| serves.hash).collect()
    }

    /// Its place among the program's definitions.
    fn newest_live_definition(&self, program: &str) -> Option<usize> {
        let (file, live) = (self.file(program)?, self.live_definitions(program));
        file.definitions.iter().rposition(|known| {
            live.contains(&known.hash) && (known.standby.is_some() || known.hash == file.hash())
        })
    }
}

impl Definition {
    fn bytes(&self) -> usize {
        self.standby.as_ref().map_or(0, |file| file.bytes())
    }
}

impl File {
    fn place_of(&self, hash: u64) -> Option<usize> {
        self.definitions.iter().position(|known| known.hash == hash)
    }

    /// Notes a definition as the newest, unless it has been seen before.
    fn definition(&mut self, hash: u64) -> &mut Definition {
        let place = self.place_of(hash).unwrap_or_else(|| {
            self.definitions.push(Definition {
                hash,
                standby: None,
            });
            self.definitions.len() - 1
        });
        &mut self.definitions[place]
    }
}

impl Apply<'_> {
    /// A replica registers its jobs.
    pub(super) fn register(
        &mut self,
        change: &FileChange,
        token: Option<u64>,
        author: Author,
    ) -> Result<(Effect, Option<Deed>), Denial> {
        self.state.may_run_program(&change.name, token)?;
        let place = self
            .state
            .file(&change.name)
            .and_then(|file| file.place_of(change.hash()));
        if place.is_none() || place >= self.state.newest_live_definition(&change.name) {
            return self.put_in_force(change, author);
        }

        let file = &mut self.state.files[&digest(&change.name)];
        file.definition(change.hash()).standby = change.file.clone();
        self.drop_unused_definitions(&change.name);
        Ok((Effect::Count(0), None))
    }

    /// For when a replica has come or gone.
    pub(super) fn follow_newest_definition(&mut self, program: &str) {
        let Some(file) = self
            .state
            .file(program)
            .filter(|file| file.definitions.len() > 1)
        else {
            return;
        };
        let newest = self.state.newest_live_definition(program);
        let Some(standby) = newest.and_then(|place| file.definitions[place].standby.clone()) else {
            return self.drop_unused_definitions(program);
        };

        let change = FileChange {
            name: program.into(),
            file: Some(standby),
            origin: Origin::Program { token: None },
        };
        let by: Arc<str> = program.into();
        // If it no longer fits, as under a team's lower cap, the present one stays.
        if let Ok((_, Some(deed))) = self.put_in_force(
            &change,
            Author {
                by: &by,
                message: None,
            },
        ) {
            remember(
                &mut self.state.changes,
                ChangeRecord::new(self.now, &by, None, deed),
            );
        }
    }

    fn put_in_force(
        &mut self,
        change: &FileChange,
        author: Author,
    ) -> Result<(Effect, Option<Deed>), Denial> {
        let replaced = self
            .state
            .file(&change.name)
            .and_then(|file| file.source.clone());
        let done = self.change_files(std::slice::from_ref(change), author)?;

        let file = &mut self.state.files[&digest(&change.name)];
        if let Some(replaced) = replaced {
            let hash = replaced.hash;
            file.definition(hash).standby = Some(replaced);
        }
        file.definition(change.hash()).standby = None;
        self.drop_unused_definitions(&change.name);
        Ok(done)
    }

    /// A replica that comes back with a definition registers it again.
    fn drop_unused_definitions(&mut self, program: &str) {
        let live = self.state.live_definitions(program);
        let mut bytes: usize = self
            .state
            .files
            .values()
            .flat_map(|file| &file.definitions)
            .map(Definition::bytes)
            .sum();
        let file = &mut self.state.files[&digest(program)];
        for known in &mut file.definitions {
            if !live.contains(&known.hash) || bytes > limits::STANDBY_BYTES {
                bytes -= known.bytes();
                known.standby = None;
            }
        }

        let in_force = file.hash();
        if file.definitions.len() > limits::DEFINITIONS
            && let Some(oldest) = file
                .definitions
                .iter()
                .position(|known| known.hash != in_force)
        {
            file.definitions.remove(oldest);
        }
    }
}
