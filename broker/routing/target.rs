//! Where a binding leads, as the indexes hold it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

/// A slot in the router's table of bindings.
pub(super) type BindingId = usize;

/// A slot in the router's table of queues or of exchanges.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Queue(u32),
    Exchange(u32),
}

/// Targets in order, each counted once per binding that leads to it.
#[derive(Debug, Default)]
pub(super) struct Targets(BTreeMap<Target, u32>);

impl Targets {
    pub fn add(&mut self, target: Target) {
        *self.0.entry(target).or_default() += 1;
    }

    pub fn remove(&mut self, target: Target) {
        if let Entry::Occupied(mut count) = self.0.entry(target) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One of them, each as likely as the others.
    pub fn any_one(&self) -> Option<Target> {
        fastrand::choice(self.0.keys()).copied()
    }

    #[inline]
    pub fn append_to(&self, found: &mut Vec<Target>) {
        found.extend(self.0.keys());
    }
}
