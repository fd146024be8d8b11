//! Taking messages from the head of a queue, as `basic.get` does.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::messages::GATHERED_BYTES;
use super::{Admin, Message, Result};
use crate::error::Resource;
use crate::queue::{Disposition, Fetched, Queue, Requeue};
use crate::store::{Position, Run};

/// Messages that are taken until this is dropped.
struct Taken {
    queue: Arc<Queue>,
    runs: Vec<Run>,
    /// What must be committed before the caller may see them.
    after: Option<Position>,
    disposition: Disposition,
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.queue.update(|step| self.runs.drain(..).for_each(|run| step.dispose(run, None, self.disposition)));
    }
}

impl Admin {
    /// Takes up to `count` messages, then does with them what `disposition` says.
    /// Each comes with the number that was left behind it.
    pub async fn fetch(
        &self,
        vhost: &str,
        name: &str,
        count: u64,
        disposition: Disposition,
    ) -> Result<Vec<(Message, u64)>> {
        let queue = self.readable_queue(vhost, name)?;
        let mut taken =
            Taken { queue, runs: Vec::new(), after: None, disposition: Disposition::Requeue(Requeue::Interrupted) };
        let (mut messages, mut size) = (Vec::new(), 0);
        while (messages.len() as u64) < count
            && size < GATHERED_BYTES
            && let Some((message, left)) = poll_fn(|context| self.fetch_one(&mut taken, context.waker())).await
        {
            size += message.size();
            messages.push((message, left));
            tokio::task::coop::consume_budget().await;
        }
        self.committed(taken.after).await?;
        taken.disposition = disposition;
        drop(taken);
        if !messages.is_empty() && !matches!(disposition, Disposition::Requeue(_)) {
            self.log(format_args!("{} message(s) were taken from {}", messages.len(), Resource::queue(name, vhost)));
            self.all_committed().await?;
        }
        Ok(messages)
    }

    fn fetch_one(&self, taken: &mut Taken, waker: &Waker) -> Poll<Option<(Message, u64)>> {
        let mut found = None;
        let fetched = taken.queue.update(|step| {
            step.get(false, waker, |delivery, left| {
                taken.after = taken.after.max(delivery.after);
                taken.runs.push(delivery.run);
                found = delivery.messages().next().map(|(message, redelivered, delivery_count)| {
                    (Message::copy(message, redelivered, self.node.clock()).counted(delivery_count), left)
                });
            })
        });
        if fetched == Fetched::Loading { Poll::Pending } else { Poll::Ready(found) }
    }
}
