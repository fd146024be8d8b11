//! An operator's consumer. Messages are acknowledged in the order of their delivery.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::error::invalid;
use super::messages::BATCH_BYTES;
use super::{Admin, ErrorKind, Message, Phase, Result};
use crate::error::Resource;
use crate::queue::{ConsumerId, ConsumerSpec, Disposition, Queue, Recipient, Requeue, Step};
use crate::store::{Position, Run};
use crate::vhost::VHost;

/// The most that may be unacknowledged.
const PREFETCH: u16 = 16_384;
/// A queue that others empty says nothing, so one who waits for that has to look.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// Dropping it requeues what is unacknowledged.
pub struct Subscription {
    admin: Admin,
    vhost: Arc<VHost>,
    queue: Arc<Queue>,
    id: ConsumerId,
    bell: Arc<Bell>,
    unacknowledged: VecDeque<Run>,
    /// How many more may be delivered, and how many more acknowledged.
    to_deliver: u64,
    to_acknowledge: u64,
    until_empty: bool,
    /// Messages that have been collected, and what must be committed before the caller may see them.
    collected: Option<(Deliveries, Option<Position>)>,
}

pub struct Deliveries {
    pub messages: Vec<Message>,
    /// No more will come.
    pub last: bool,
}

#[derive(Default)]
struct Bell(Notify);

impl Recipient for Bell {
    fn deliveries_wait(&self) {
        self.0.notify_one();
    }

    fn queue_deleted(&self) {
        self.0.notify_one();
    }

    fn set_active(&self, _: bool) {}
}

/// Never more than is still wanted, so that no other message is touched. Never 0, which would lift the limit.
fn prefetch(wanted: u64) -> u16 {
    wanted.clamp(1, PREFETCH.into()) as u16
}

impl Admin {
    /// Takes no more than `count` messages. With `until_empty`, takes no more once the queue has none ready.
    pub fn subscribe(&self, vhost: &str, name: &str, count: Option<u64>, until_empty: bool) -> Result<Subscription> {
        let entered = self.enter(vhost)?;
        let queue = entered.vhost.readable_queue(name, entered.actor())?;
        let (bell, count) = (Arc::new(Bell::default()), count.unwrap_or(u64::MAX));
        let (recipient, shared) = (bell.clone(), Arc::default());
        let spec =
            ConsumerSpec { recipient, no_ack: false, exclusive: false, priority: 0, prefetch: prefetch(count), shared };
        let in_use = || ErrorKind::Conflict.error(format!("{} is in exclusive use", Resource::queue(name, vhost)));
        let id = queue.update(|step| step.add_consumer(spec)).ok_or_else(in_use)?;
        Ok(Subscription {
            admin: self.clone(),
            vhost: entered.vhost,
            queue,
            id,
            bell,
            unacknowledged: VecDeque::new(),
            to_deliver: count,
            to_acknowledge: count,
            until_empty,
            collected: None,
        })
    }
}

impl Subscription {
    /// Waits for messages, or for the end of them. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Deliveries> {
        loop {
            if self.collected.is_none() {
                let collected = self.queue.clone().update(|step| self.collect(step))?;
                self.collected =
                    Some(collected).filter(|(deliveries, _)| deliveries.last || !deliveries.messages.is_empty());
            }
            self.admin.committed(self.collected.as_ref().and_then(|(_, after)| *after)).await?;
            if let Some((deliveries, _)) = self.collected.take() {
                return Ok(deliveries);
            }
            tokio::select! {
                () = self.bell.0.notified() => {}
                () = tokio::time::sleep(LOOK_AGAIN), if self.until_empty => {}
            }
        }
    }

    fn collect(&mut self, step: &mut Step) -> Result<(Deliveries, Option<Position>)> {
        if step.is_deleted() {
            let queue = Resource::queue(self.queue.name(), &self.vhost.name);
            return Err(ErrorKind::NoSuchQueue.error(format!("{queue} was deleted")));
        }
        let (mut messages, mut size, mut after) = (Vec::new(), 0, None);
        if self.to_deliver > 0 {
            step.collect(self.id, |delivery| {
                for (message, redelivered, delivery_count) in delivery.messages() {
                    let message = Message::copy(message, redelivered, self.admin.node.clock()).counted(delivery_count);
                    size += message.size();
                    messages.push(message);
                }
                self.unacknowledged.push_back(delivery.run);
                after = after.max(delivery.after);
                size < BATCH_BYTES
            });
        }
        self.to_deliver = self.to_deliver.saturating_sub(messages.len() as u64);
        let is_empty = step.stats().ready == 0 && !step.has_uncollected(self.id);
        let last = self.to_deliver == 0 || (self.until_empty && is_empty);
        if last {
            step.remove_consumer(self.id);
        }
        Ok((Deliveries { messages, last }, after))
    }

    /// Acknowledges the oldest `count` deliveries.
    pub fn acknowledge(&mut self, mut count: u64) -> Result<()> {
        if count > self.unacknowledged.iter().map(|run| u64::from(run.count())).sum() {
            return Err(invalid(format!("cannot acknowledge {count} messages: fewer are unacknowledged")));
        }
        self.to_acknowledge -= count;
        self.queue.update(|step| {
            step.reconsider(self.id, Some(prefetch(self.to_acknowledge)));
            while count > 0
                && let Some(run) = self.unacknowledged.pop_front()
            {
                let done = run.first(count.min(run.count().into()) as u32);
                step.dispose(done, Some(self.id), Disposition::Ack);
                count -= u64::from(done.count());
                if done != run {
                    self.unacknowledged.push_front(run.with_mask(run.mask & !done.mask));
                }
            }
        });
        Ok(())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let why = if self.admin.phase() == Phase::Stopping { Requeue::Interrupted } else { Requeue::Abandoned };
        self.queue.update(|step| {
            step.remove_consumer(self.id);
            // Only the oldest can have been the trouble. The rest were merely read ahead.
            let mut at_fault = 1;
            for run in self.unacknowledged.drain(..) {
                let blamed = run.first(std::mem::take(&mut at_fault));
                step.dispose(blamed, None, Disposition::Requeue(why));
                step.dispose(run.with_mask(run.mask & !blamed.mask), None, Disposition::Requeue(Requeue::Interrupted));
            }
        });
        if self.queue.spec.auto_delete && why == Requeue::Abandoned {
            self.vhost.retire_queue(&self.queue, |state| state.stats().consumers == 0);
        }
    }
}
