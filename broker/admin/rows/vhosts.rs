//! Vhosts as they are listed, with their totals, their rules and what the topology check finds in them.

use std::sync::Arc;

use super::{ConnectionRow, InVhost, Scope};
use crate::admin::definitions::Parameter;
use crate::admin::{Admin, Finding, Wire};
use crate::policy::{Policy, PolicyKind};
use crate::queue::Counters;
use crate::queue::spec::QueueType;
use crate::vhost::{VHost, VHostSpec};

pub struct VhostRow {
    pub spec: VHostSpec,
    /// Its own, or else the broker's.
    pub default_queue_type: QueueType,
    /// This vhost alone.
    pub scope: Scope,
}

#[derive(Default)]
pub struct Totals {
    pub vhosts: u64,
    pub queues: u64,
    pub exchanges: u64,
    pub connections: u64,
    pub channels: u64,
    pub consumers: u64,
    /// The sum of [`Stats::messages`](crate::queue::Stats::messages).
    pub messages: u64,
    pub ready: u64,
    pub unacknowledged: u64,
    /// Waiting for a retry, or held by an exchange.
    pub delayed: u64,
    /// Set aside, because the disk cannot give them back.
    pub unreadable: u64,
    /// Of the queues that exist now.
    pub counters: Counters,
}

impl Totals {
    pub fn of(scope: &Scope, connections: &[ConnectionRow]) -> Self {
        let channels = connections.iter().map(|connection| connection.channel_count).sum();
        let mut totals = Self { connections: connections.len() as u64, channels, ..Self::default() };
        for vhost in &scope.0 {
            totals.vhosts += 1;
            totals.exchanges += vhost.topology().router.exchanges().len() as u64;
            for queue in vhost.all_queues() {
                let stats = queue.stats();
                totals.unreadable += stats.unreadable;
                if queue.holds_delayed {
                    totals.delayed += stats.ready;
                } else {
                    totals.queues += 1;
                    totals.consumers += stats.consumers;
                    totals.messages += stats.messages();
                    totals.ready += stats.ready;
                    totals.unacknowledged += stats.unacknowledged;
                    totals.delayed += stats.delayed;
                    totals.counters += stats.counters;
                }
            }
        }
        totals
    }
}

impl Admin {
    pub fn list_vhosts(&self, scope: &Scope) -> Vec<VhostRow> {
        let row = |vhost: &Arc<VHost>| {
            let spec = vhost.topology().spec.clone();
            VhostRow { default_queue_type: self.default_queue_type(&spec), spec, scope: Scope(vec![vhost.clone()]) }
        };
        scope.0.iter().map(row).collect()
    }

    /// By vhost and name.
    pub fn list_policies(&self, scope: &Scope, kind: PolicyKind) -> Vec<InVhost<Arc<Policy>>> {
        scope.gather(|vhost| self.policies(vhost, kind))
    }

    pub fn list_parameters(&self, scope: &Scope) -> Vec<Parameter> {
        scope.0.iter().flat_map(|vhost| self.parameters(vhost)).collect()
    }

    pub fn list_findings(&self, scope: &Scope) -> Vec<InVhost<Finding>> {
        scope.gather(|vhost| self.check_topology(vhost))
    }

    pub fn list_wires(&self, scope: &Scope) -> Vec<InVhost<Wire>> {
        scope.gather(|vhost| self.wiring(vhost))
    }

    /// The names of the queues that dead letters may reach.
    pub fn list_dead_letter_queues(&self, scope: &Scope) -> Vec<InVhost<String>> {
        scope.gather(|vhost| self.dead_letter_queues(vhost).into_iter().collect())
    }
}
