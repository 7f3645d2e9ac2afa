//! When a node has to give up its store, because another's is the one that counts.

use super::Card;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Yield {
    /// Its history contradicts the one that has a majority. It first tells that majority what was lost.
    ToMajority,
    /// It has founded a cluster alone, while an older one counts it as a member.
    ToOlderCluster,
}

impl Card {
    /// `other` is a voter beside it, or has called it by its name. `founded_alone` says that this node is its
    /// cluster's only voter, and has flags that let it found one.
    pub fn yields_to(&self, other: &Card, founded_alone: bool) -> Option<Yield> {
        if !other.is_in_touch || self.cluster.is_none() {
            return None;
        }

        if other.cluster == self.cluster {
            let is_outvoted = !self.is_in_touch && self.lineage.contradicts(&other.lineage);
            return is_outvoted.then_some(Yield::ToMajority);
        }
        let is_older = other
            .founded
            .is_some_and(|theirs| self.founded.is_none_or(|own| theirs < own));
        (founded_alone && is_older).then_some(Yield::ToOlderCluster)
    }
}
