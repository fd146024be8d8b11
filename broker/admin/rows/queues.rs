//! Queues, as they are listed.

use std::sync::{Arc, OnceLock};

use super::Scope;
use crate::admin::{Admin, Result};
use crate::policy::Applied;
use crate::queue::settings::Setting;
use crate::queue::spec::QueueSpec;
use crate::queue::{Queue, Stats};
use crate::store::QueueId;
use crate::vhost::{Actor, VHost};

pub struct QueueRow {
    pub stats: Stats,
    vhost: Arc<VHost>,
    pub(in crate::admin) queue: Arc<Queue>,
    policies: OnceLock<Applied>,
}

impl Stats {
    /// A queue's `messages`, wherever it is shown: those that are ready, unacknowledged or waiting for a retry.
    pub fn messages(&self) -> u64 {
        self.ready + self.unacknowledged + self.delayed
    }
}

impl QueueRow {
    fn of(vhost: &Arc<VHost>, queue: Arc<Queue>) -> Self {
        Self { stats: queue.stats(), vhost: vhost.clone(), queue, policies: OnceLock::new() }
    }

    /// Tells the queue from an earlier one of the same name.
    pub fn id(&self) -> QueueId {
        self.queue.id
    }

    pub fn vhost(&self) -> &str {
        &self.vhost.name
    }

    pub fn name(&self) -> &str {
        self.queue.name()
    }

    pub fn spec(&self) -> &QueueSpec {
        &self.queue.spec
    }

    /// The id of the connection that an exclusive queue belongs to.
    pub fn owner(&self) -> Option<u64> {
        self.queue.owner
    }

    pub fn policies(&self) -> &Applied {
        self.policies.get_or_init(|| self.vhost.topology().policies_of(self.spec()))
    }

    pub fn policy_name(&self) -> Option<&str> {
        self.policies().policy.as_ref().map(|policy| &*policy.name)
    }

    pub fn operator_policy_name(&self) -> Option<&str> {
        self.policies().operator.as_ref().map(|policy| &*policy.name)
    }

    /// How many times a message may be requeued, if there is a limit.
    pub fn delivery_limit(&self) -> Option<u64> {
        self.vhost.topology().settings_of(self.spec()).delivery_limit.map(Into::into)
    }

    /// Exact when all of its messages are in memory, or none is. Between those it is estimated from their mean size.
    pub fn messages_in_memory(&self) -> u64 {
        let (stats, messages) = (&self.stats, self.stats.messages());
        let mean_size = stats.bytes.checked_div(messages).unwrap_or(0).max(1);
        if stats.on_disk { messages.min(stats.memory_bytes / mean_size) } else { messages }
    }

    /// 1 if its consumers are keeping up, and 0 if it has none or messages wait for them. RabbitMQ gives the mean of
    /// this over time, which would cost a reading of the clock with each delivery.
    pub fn consumer_capacity(&self) -> f64 {
        f64::from(self.stats.consumers > 0 && self.stats.ready == 0)
    }

    /// Each setting that is in effect, with where it comes from.
    pub fn settings(&self) -> Vec<Setting> {
        self.vhost.topology().explain(self.spec())
    }
}

fn queues_of(vhost: &VHost) -> Vec<Arc<Queue>> {
    vhost.topology().router.queues().cloned().collect()
}

impl Admin {
    /// By vhost and name.
    pub fn list_queues(&self, scope: &Scope) -> Vec<QueueRow> {
        let mut rows = Vec::new();
        for vhost in &scope.0 {
            let mut queues = queues_of(vhost);
            queues.sort_unstable_by(|a, b| a.name().cmp(b.name()));
            rows.extend(queues.into_iter().map(|queue| QueueRow::of(vhost, queue)));
        }
        rows
    }

    /// In no order, and made one at a time, for a caller that pauses between them.
    pub fn each_queue(&self, scope: &Scope) -> impl Iterator<Item = QueueRow> {
        scope.0.iter().flat_map(|vhost| queues_of(vhost).into_iter().map(|queue| QueueRow::of(vhost, queue)))
    }

    pub fn queue(&self, vhost: &str, name: &str) -> Result<QueueRow> {
        let vhost = self.vhost(vhost)?;
        Ok(QueueRow::of(&vhost, vhost.queue(name, Actor::OPERATOR)?))
    }
}
