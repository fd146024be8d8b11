//! Looking through the messages of a queue or a delayed exchange, and cancelling delayed ones.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::error::{invalid, stopping};
use super::messages::{GATHERED_BYTES, unix_ms};
use super::{Admin, AdminError, ErrorKind, Message, QueueRow, Result};
use crate::access::{Permission, ResourceKind};
use crate::error::Resource;
use crate::queue::{Page, Queue, Scan, Scanned, State};
use crate::wire::Properties;

/// Messages in the order of delivery, a block at a time, so that any number take little memory.
pub struct Pages {
    admin: Admin,
    /// Away while a block is being read, and gone after the last.
    scan: Option<Scan>,
    wanted: usize,
    delayed: bool,
}

impl Pages {
    /// All of them, or as many as [`GATHERED_BYTES`] allows.
    pub async fn gather(mut self) -> Result<Vec<Message>> {
        let (mut messages, mut size) = (Vec::new(), 0);
        while size < GATHERED_BYTES
            && let Some(page) = self.next().await?
        {
            size += page.iter().map(Message::size).sum::<usize>();
            messages.extend(page);
        }
        Ok(messages)
    }

    pub async fn next(&mut self) -> Result<Option<Vec<Message>>> {
        let Some(mut scan) = self.scan.take().filter(|_| self.wanted > 0) else { return Ok(None) };
        let (wanted, delayed) = (self.wanted, self.delayed);
        let read = move |admin: &Admin| {
            let clock = admin.node.clock();
            let copy = |Scanned { message, redelivered, deadline, .. }: Scanned| {
                let mut copy = Message::copy(message, redelivered, clock);
                copy.due_at = delayed.then(|| unix_ms(clock, deadline));
                copy
            };
            let messages =
                admin.read(&mut scan)?.map(|page| page.messages().take(wanted).map(copy).collect::<Vec<_>>());
            Ok((messages, scan))
        };
        let (Some(messages), scan) = self.admin.scan_step(read).await? else { return Ok(None) };
        (self.scan, self.wanted) = (Some(scan), wanted - messages.len());
        Ok(Some(messages))
    }
}

impl Admin {
    /// The next block of a scan. It may wait for the disk.
    pub(super) fn read(&self, scan: &mut Scan) -> Result<Option<Page>> {
        if self.node.is_stopping() {
            return Err(stopping());
        }
        scan.next().transpose().map_err(unreadable)
    }

    pub(super) fn readable_queue(&self, vhost: &str, name: &str) -> Result<Arc<Queue>> {
        let entered = self.enter(vhost)?;
        Ok(entered.vhost.readable_queue(name, entered.actor())?)
    }

    fn holder(&self, vhost: &str, name: &str) -> Result<Arc<Queue>> {
        let (entered, resource) = (self.enter(vhost)?, Resource::exchange(name, vhost));
        entered.actor().may(Permission::Read, ResourceKind::Exchange, name)?;
        if entered.actor().grant.is_some_and(|grant| grant.restricts_topics(name)) {
            return Err(
                ErrorKind::Forbidden.error(format!("{resource} holds messages of topics that this user may not read"))
            );
        }
        let topology = entered.vhost.topology();
        let exchange = topology.router.exchange(name).ok_or_else(|| resource.not_found())?;
        exchange.holder().cloned().ok_or_else(|| invalid(format!("{resource} is not of type x-delayed-message")))
    }

    fn pages(&self, queue: &Arc<Queue>, count: Option<u64>) -> Pages {
        let wanted = count.and_then(|count| count.try_into().ok()).unwrap_or(usize::MAX);
        Pages { admin: self.clone(), scan: Some(queue.scan()), wanted, delayed: queue.holds_delayed }
    }

    /// How long ago the message at the head of a queue was published.
    pub fn head_age(&self, row: &QueueRow) -> Option<Duration> {
        let published_at = (row.stats.ready > 0).then(|| row.queue.read(State::head_published_at))??;
        Some(Duration::from_micros(self.node.clock().now().saturating_sub(published_at)))
    }

    /// The `timestamp` property of the message at the head of a queue. It may wait for the disk.
    pub fn head_timestamp(&self, row: &QueueRow) -> Result<Option<u64>> {
        let mut scan = row.queue.scan();
        while row.stats.ready > 0
            && let Some(page) = self.read(&mut scan)?
        {
            if let Some(head) = page.messages().next() {
                return Ok(Properties::trusted(head.message.envelope.properties).timestamp);
            }
        }
        Ok(None)
    }

    /// A queue's ready messages, from its head. Changes nothing.
    pub fn peek(&self, vhost: &str, queue: &str, count: Option<u64>) -> Result<Pages> {
        Ok(self.pages(&self.readable_queue(vhost, queue)?, count))
    }

    /// The messages that a delayed exchange holds, in the order of their arrival.
    pub fn list_delayed(&self, vhost: &str, exchange: &str, count: Option<u64>) -> Result<Pages> {
        Ok(self.pages(&self.holder(vhost, exchange)?, count))
    }

    /// Drops the held messages that have this id, or with none all of them. Returns how many.
    /// If the future is dropped, those not yet found stay.
    pub async fn cancel_delayed(&self, vhost: &str, exchange: &str, message_id: Option<String>) -> Result<u64> {
        self.enter(vhost)?.actor().may(Permission::Write, ResourceKind::Exchange, exchange)?;
        let holder = self.holder(vhost, exchange)?;
        let (mut scan, mut total, mut has_more) = (holder.scan(), 0, true);
        while has_more {
            let (holder, id) = (holder.clone(), message_id.clone());
            let step = move |admin: &Self| {
                let (count, has_more) = match id {
                    None => (holder.update(|step| step.purge()), false),
                    Some(id) => match admin.read(&mut scan)? {
                        Some(page) => (drop_by_id(&holder, &page, &id)?, true),
                        None => (0, false),
                    },
                };
                if count > 0 {
                    let exchange = Resource::exchange(holder.name(), &holder.vhost);
                    admin.log(format_args!("{count} delayed message(s) of {exchange} were cancelled"));
                }
                Ok((scan, total + count, has_more))
            };
            (scan, total, has_more) = self.scan_step(step).await?;
        }
        self.all_committed().await.map(|()| total)
    }
}

fn drop_by_id(holder: &Arc<Queue>, page: &Page, id: &str) -> Result<u64> {
    let has_id = |one: &Scanned| Properties::trusted(one.message.envelope.properties).message_id == Some(id.as_bytes());
    let found: Vec<_> = page.messages().filter(has_id).map(|found| found.run).collect();
    if found.is_empty() {
        return Ok(0);
    }
    holder.recall(page).map_err(unreadable)?;
    Ok(holder.update(|step| {
        let taken: Vec<_> = found.into_iter().filter(|run| step.take(*run, &page.opened) == *run).collect();
        taken.iter().for_each(|run| step.settle(*run));
        taken.len() as u64
    }))
}

pub(super) fn unreadable(error: io::Error) -> AdminError {
    ErrorKind::Unavailable.error(format!("cannot read the messages: {error}"))
}
