//! What listings show, worked out once for gRPC, the HTTP API and the console.
//!
//! A row is cheap to make. What costs more, such as a queue's settings, is worked out when it is asked for, so that one
//! page of a long list costs little.

mod activity;
mod clients;
mod queues;
mod routing;
mod vhosts;

use std::sync::Arc;

pub use self::activity::{Activity, Counted};
pub use self::clients::{ChannelRow, ClientState, ConnectionRow, ConsumerRow};
pub use self::queues::QueueRow;
pub use self::routing::ExchangeRow;
pub use self::vhosts::{Totals, VhostRow};
use super::{Admin, Result};
use crate::vhost::VHost;

/// The vhosts that a listing covers, in order of name.
#[derive(Clone)]
pub struct Scope(Vec<Arc<VHost>>);

/// A row that does not itself say which vhost it is in.
pub struct InVhost<T> {
    pub vhost: Arc<str>,
    pub item: T,
}

impl Scope {
    pub fn names(&self) -> impl ExactSizeIterator<Item = &Arc<str>> {
        self.0.iter().map(|vhost| &vhost.name)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.binary_search_by(|vhost| (*vhost.name).cmp(name)).is_ok()
    }

    /// Narrows the scope to the vhosts whose names `wanted` picks.
    pub fn filter(mut self, wanted: impl Fn(&str) -> bool) -> Self {
        self.0.retain(|vhost| wanted(&vhost.name));
        self
    }

    /// Each vhost's name, with a scope of that vhost alone.
    pub fn split(&self) -> impl Iterator<Item = (Arc<str>, Self)> {
        self.0.iter().map(|vhost| (vhost.name.clone(), Self(vec![vhost.clone()])))
    }

    fn gather<T>(&self, list: impl Fn(&VHost) -> Vec<T>) -> Vec<InVhost<T>> {
        let mut rows = Vec::new();
        for vhost in &self.0 {
            rows.extend(list(vhost).into_iter().map(|item| InVhost { vhost: vhost.name.clone(), item }));
        }
        rows
    }
}

impl Admin {
    /// The vhost named, which must exist, or else all of them.
    pub fn scope(&self, only: Option<&str>) -> Result<Scope> {
        self.vhosts(only).map(Scope)
    }

    pub fn all_vhosts(&self) -> Scope {
        Scope(self.node.vhosts())
    }
}
