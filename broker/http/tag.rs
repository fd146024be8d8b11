//! The tags that open the HTTP listener to a user.

use super::error::{Refusal, Result};
use crate::access::{ADMINISTRATOR, User};

/// What a route asks of its caller, given as an `Extension`. Without one it asks for `Management`.
#[derive(Clone, Copy, PartialEq)]
pub enum Tag {
    Management,
    Policymaker,
    Monitoring,
    Administrator,
}

impl Tag {
    const ALL: [Self; 4] = [Self::Management, Self::Policymaker, Self::Monitoring, Self::Administrator];

    fn name(self) -> &'static str {
        match self {
            Self::Management => "management",
            Self::Policymaker => "policymaker",
            Self::Monitoring => "monitoring",
            Self::Administrator => ADMINISTRATOR,
        }
    }

    /// An administrator has every tag, and every tag includes `management`.
    pub fn is_held_by(self, user: &User) -> bool {
        let includes = |held: Self| self == held || held == Self::Administrator || self == Self::Management;
        Self::ALL.into_iter().any(|held| includes(held) && user.has_tag(held.name()))
    }

    pub fn check(self, user: &User) -> Result<()> {
        let refusal = || Refusal::not_allowed(format_args!("user '{}' lacks the tag '{}'", user.name, self.name()));
        self.is_held_by(user).then_some(()).ok_or_else(refusal)
    }
}
