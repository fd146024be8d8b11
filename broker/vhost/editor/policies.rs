//! Setting policies, and bringing queues and exchanges in line with them.

use std::sync::Arc;

use super::Editor;
use crate::error::BrokerError;
use crate::policy::{Applied, Policies, Policy, PolicyKind};
use crate::queue::Queue;
use crate::vhost::stored::StoredPolicy;
use crate::vhost::{Topology, VHost};

/// The queues and exchanges that a vhost had when its policies changed. Later ones are matched as they are made.
pub(super) struct Outdated {
    queues: Vec<Arc<Queue>>,
    exchanges: Vec<String>,
}

impl Outdated {
    pub fn all_in(Topology { router, .. }: &Topology) -> Self {
        let exchanges = router.exchanges().map(|exchange| exchange.spec().name.clone());
        Self { queues: router.queues().cloned().collect(), exchanges: exchanges.collect() }
    }

    /// Takes the lock afresh for each one, so that publishers and declarations go on. Fails if the vhost is deleted.
    pub fn update(self, vhost: &VHost) -> Result<(), BrokerError> {
        for name in self.exchanges {
            let mut editor = vhost.edit()?;
            let policy = editor.match_policies(|policies| policies.for_exchange(&name))?;
            if editor.topology.router.exchange(&name).is_some() && editor.topology.policy_of_exchange(&name) != policy {
                editor.keep_exchange_policy(&name, policy);
            }
        }
        for queue in self.queues {
            let mut editor = vhost.edit()?;
            let applied = editor.match_policies(|policies| policies.for_queue(&queue.spec))?;
            let exists = editor.topology.router.queue(queue.name()).is_some_and(|current| current.id == queue.id);
            if exists && editor.topology.policies_of(&queue.spec) != applied {
                let settings = applied.settings(&queue.spec);
                queue.update(|step| step.set_settings(settings));
                editor.keep_queue_policies(queue.name(), applied);
            }
        }
        Ok(())
    }
}

impl VHost {
    /// Brings every queue and exchange in line with the policies. Call it after an [`Editor`] has changed those.
    pub fn apply_policies(&self) {
        let outdated = Outdated::all_in(&self.topology());
        _ = outdated.update(self);
    }
}

impl Editor<'_> {
    /// Returns whether the policy is new. Queues and exchanges follow at [`VHost::apply_policies`].
    pub fn set_policy(&mut self, policy: Policy) -> bool {
        let (kept, is_new) = Arc::make_mut(&mut self.topology.policies).put(policy);
        self.store_policy(&kept);
        is_new
    }

    pub(super) fn store_policy(&mut self, policy: &Policy) {
        self.edits.put(&StoredPolicy { vhost: self.name(), policy: policy.clone() });
    }

    /// Returns whether there was such a policy. Queues and exchanges follow at [`VHost::apply_policies`].
    pub fn clear_policy(&mut self, kind: PolicyKind, name: &str) -> bool {
        self.edits.delete::<StoredPolicy>((&self.vhost.name, (kind, name)));
        Arc::make_mut(&mut self.topology.policies).remove(kind, name).is_some()
    }

    /// Runs `find` on the policies with the lock released, and again if they have changed meanwhile.
    pub(super) fn match_policies<T: Default>(&mut self, find: impl Fn(&Policies) -> T) -> Result<T, BrokerError> {
        while !self.topology.policies.is_empty() {
            let policies = self.topology.policies.clone();
            let found = self.unlocked(|| find(&policies))?;
            if Arc::ptr_eq(&policies, &self.topology.policies) {
                return Ok(found);
            }
        }
        Ok(T::default())
    }

    pub(super) fn keep_queue_policies(&mut self, name: &str, applied: Applied) {
        if applied == Applied::default() {
            self.topology.queue_policies.remove(name);
        } else {
            self.topology.queue_policies.insert(name.into(), applied);
        }
    }

    pub(super) fn keep_exchange_policy(&mut self, name: &str, policy: Option<Arc<Policy>>) {
        let alternate = policy.as_ref().and_then(|policy| policy.definition.get("alternate-exchange")?.as_str());
        self.topology.router.set_policy_alternate(name, alternate);
        match policy {
            Some(policy) => self.topology.exchange_policies.insert(name.into(), policy),
            None => self.topology.exchange_policies.remove(name),
        };
        self.routes_changed = true;
    }
}
