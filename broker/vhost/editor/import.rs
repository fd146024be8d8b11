//! Adding many things to several vhosts in one journal record, so that a crash leaves all of them or none.

use std::sync::Arc;

use super::Editor;
use super::policies::Outdated;
use crate::error::BrokerError;
use crate::policy::{Applied, Policies, Policy};
use crate::queue::Queue;
use crate::queue::spec::QueueSpec;
use crate::routing::{Binding, ExchangeSpec};
use crate::store::{Edits, Store};
use crate::vhost::{Actor, VHost, VHostSpec};

/// What an import adds to one vhost. Patterns have been matched already, so that the lock is held only to insert.
pub struct Additions {
    pub spec: VHostSpec,
    /// All that the vhost is to have. Its policies must not have changed since these were copied from it.
    pub policies: Arc<Policies>,
    /// Those of them that the import sets.
    pub policies_set: Vec<Arc<Policy>>,
    pub exchanges: Vec<(ExchangeSpec, Option<Arc<Policy>>)>,
    /// Each has been [validated](super::validate_queue).
    pub queues: Vec<(QueueSpec, Applied)>,
    pub bindings: Vec<Binding>,
}

/// Makes the additions, and journals them together with whatever `also` adds. `journalled` is called once that is done.
///
/// Every vhost stays locked until then, so no message can enter a queue that the journal does not know. Only one import
/// may run at a time. Returns why items were left out, which happens only if clients have changed the topology since
/// the additions were checked.
pub fn import(
    store: &Store,
    vhosts: Vec<(&VHost, Additions)>,
    also: impl FnOnce(&mut Edits),
    journalled: impl FnOnce(),
) -> Result<Vec<BrokerError>, BrokerError> {
    let (mut editors, mut outdated, mut refusals) = (Vec::new(), Vec::new(), Vec::new());
    let (mut edits, mut new_queues) = (Edits::default(), Vec::new());
    for (vhost, _) in &vhosts {
        editors.push(vhost.edit()?);
    }
    for (editor, (vhost, additions)) in editors.iter_mut().zip(vhosts) {
        if !additions.policies_set.is_empty() {
            outdated.push((vhost, Outdated::all_in(&editor.topology)));
        }
        editor.edits = edits;
        editor.add_all(additions, &mut new_queues, &mut refusals);
        edits = std::mem::take(&mut editor.edits);
    }
    also(&mut edits);
    let position = store.define(edits);
    for mut editor in editors {
        editor.stored_at(position);
    }
    journalled();

    // The first lock sets the timer of `x-expires`.
    new_queues.iter().for_each(|queue| queue.start());
    outdated.into_iter().try_for_each(|(vhost, outdated)| outdated.update(vhost))?;
    Ok(refusals)
}

impl Editor<'_> {
    /// Never releases the lock.
    fn add_all(&mut self, additions: Additions, new_queues: &mut Vec<Arc<Queue>>, refusals: &mut Vec<BrokerError>) {
        let Additions { spec, policies, policies_set, exchanges, queues, bindings } = additions;
        self.set_spec(spec);
        self.topology.policies = policies;
        policies_set.iter().for_each(|policy| self.store_policy(policy));
        for (spec, policy) in exchanges {
            refusals.extend(self.put_exchange(spec, policy).err());
        }
        for (spec, applied) in queues {
            match self.put_queue(spec, applied, Actor::OPERATOR) {
                Ok((queue, is_new)) => new_queues.extend(is_new.then_some(queue)),
                Err(refusal) => refusals.push(refusal),
            }
        }
        for binding in bindings {
            refusals.extend(self.put_binding(binding).err());
        }
    }
}
