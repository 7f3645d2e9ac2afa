//! Names that are safe to print, and to put in a header or a variable.

use std::{borrow::Borrow, fmt, ops::Deref, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Problem, excerpt, limits};

/// Checks a name that a user chose. `what` says what it names.
pub fn check_name(what: &str, name: &str) -> Result<(), Problem> {
    let allowed = |c: char| c.is_alphanumeric() || "-_.:/@+".contains(c);
    if name.is_empty()
        || name.len() > limits::NAME_BYTES
        || name.starts_with('-')
        || !name.chars().all(allowed)
    {
        return Err(Problem::new(
            format!("`{}` is not a valid {what} name", excerpt(name)),
            format!(
                "use letters, digits and - _ . : / @ +, up to {} bytes, with no - first",
                limits::NAME_BYTES
            ),
        ));
    }
    Ok(())
}

macro_rules! name {
    ($type:ident, $what:literal) => {
        #[doc = concat!("The name of a ", $what, ".")]
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[cfg_attr(feature = "schema", schemars(inline))]
        pub struct $type(Arc<str>);

        impl FromStr for $type {
            type Err = Problem;

            fn from_str(name: &str) -> Result<Self, Problem> {
                check_name($what, name).map(|()| Self(name.into()))
            }
        }

        impl Deref for $type {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $type {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name!(JobName, "job");
name!(NodeName, "node");

impl JobName {
    /// The name of a job that was given none: its program, and a hash of what it runs and when.
    pub fn derived(program: &str, hash: u64) -> Self {
        let kept = |c: &char| c.is_ascii_alphanumeric() || "-_.".contains(*c);
        let stem: String = program.chars().filter(kept).take(24).collect();
        let stem = stem.trim_matches(['-', '.']);
        Self(
            format!(
                "{}-{:08x}",
                if stem.is_empty() { "job" } else { stem },
                hash as u32
            )
            .into(),
        )
    }

    /// The name of the `n`th job that would otherwise have this derived name.
    pub fn numbered(&self, n: u32) -> Self {
        Self(format!("{self}-{n}").into())
    }
}
