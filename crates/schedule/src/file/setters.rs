//! Which line of its file gave a job each of its options.

use std::collections::BTreeMap;

use super::{
    JobSpec,
    line::{any_directive, is_disabled_job},
    options::settings,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Setter {
    /// The `# onecron:` comment on this line.
    Job(u32),
    /// The `# onecron defaults:` comment on this line.
    Defaults(u32),
}

impl JobSpec {
    /// By the option's key. The text is read again, since few ask for this and every job would have to keep it.
    pub fn setters(&self) -> BTreeMap<String, Setter> {
        let file = self.file();
        let previous_job = self
            .index()
            .checked_sub(1)
            .map_or(0, |index| file.lines()[index as usize].line);
        let (mut defaults, mut own) = (BTreeMap::new(), BTreeMap::new());

        let numbered = file.text.lines().zip(file.skipped_lines + 1..);
        for (line, number) in numbered.take_while(|(_, number)| *number < self.line) {
            let Some((kind, text)) = any_directive(line.trim()) else {
                if number > previous_job && is_disabled_job(line.trim()) {
                    own.clear();
                }
                continue;
            };
            for (key, _) in settings(text).into_iter().flatten().flatten() {
                if kind.eq_ignore_ascii_case("defaults") {
                    defaults.insert(key, Setter::Defaults(number));
                } else if kind.is_empty() && number > previous_job {
                    own.insert(key, Setter::Job(number));
                }
            }
        }
        defaults.extend(own);
        defaults
    }
}
