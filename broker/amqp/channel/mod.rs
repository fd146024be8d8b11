//! One channel: its state, and which of its parts a method goes to.

mod confirms;
mod consume;
mod publish;
mod reply_to;
mod topology;
mod transaction;
mod unacked;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use self::confirms::Confirms;
use self::consume::{Consumer, Source};
use self::publish::Incoming;
pub use self::publish::Target;
use self::reply_to::ReplyAddress;
use self::transaction::Transaction;
use self::unacked::Unacked;
use super::session::Session;
use crate::node::clients::ChannelInfo;
use crate::queue::{Disposition, Requeue, SharedPrefetch};
use crate::store::{Committed, Position};
use crate::traffic::Event;
use crate::vhost::Receipt;
use crate::wire::{AmqpError, Method};

#[derive(Default)]
pub struct Channel {
    pub number: u16,
    pub info: Arc<ChannelInfo>,
    /// The broker has sent `channel.close`, and ignores all but the answer.
    pub closing: bool,
    last_declared: Option<String>,

    /// A message whose content has not all arrived.
    incoming: Option<Box<Incoming>>,
    confirms: Option<Confirms>,
    transaction: Option<Box<Transaction>>,
    /// Whether the session lists the channel among its `staged_channels`.
    staged: bool,

    consumers: BTreeMap<u64, Consumer>,
    consumer_tags: BTreeMap<Arc<str>, u64>,
    reply_address: Option<ReplyAddress>,
    prefetch: u16,
    shared_prefetch: Arc<SharedPrefetch>,
    /// The consumer that was last offered shared credit first.
    last_favoured: u64,
    last_tag: u64,
    unacked: Unacked<Arc<Source>>,
}

impl Channel {
    pub fn new(number: u16) -> Self {
        Self { number, ..Self::default() }
    }

    /// Handles any method but a publish, an acknowledgement, or the opening or closing of the channel.
    /// `Pending` means that it must be handled again once `waker` is woken, or the output has drained.
    pub fn handle(&mut self, session: &mut Session, method: Method, waker: &Waker) -> Result<Poll<()>, AmqpError> {
        use Method::*;
        match method {
            BasicGet { .. } | BasicConsume { .. } if session.hung_up => {}
            TxCommit if session.orphaned => {}
            BasicGet { queue, no_ack } => return self.get(session, queue, no_ack, waker),
            BasicConsume { queue, consumer_tag, no_ack, exclusive, no_wait, arguments, no_local: _ } => {
                let request = consume::Request { queue, tag: consumer_tag, no_ack, exclusive, arguments };
                let consumer_tag = &self.consume(session, &request)?;
                self.reply(session, no_wait, BasicConsumeOk { consumer_tag });
            }
            BasicCancel { consumer_tag, no_wait } => {
                self.cancel(session, consumer_tag);
                self.reply(session, no_wait, BasicCancelOk { consumer_tag });
            }
            BasicQos { prefetch_size: 0, prefetch_count, global } => {
                self.set_prefetch(session, prefetch_count, global);
                self.reply(session, false, BasicQosOk);
            }
            BasicQos { prefetch_size, .. } => {
                return Err(AmqpError::not_implemented(format!("prefetch_size!=0 ({prefetch_size})")));
            }
            BasicRecover { requeue: true } | BasicRecoverAsync { requeue: true } => {
                self.requeue_all(session, Requeue::Returned);
                self.reply(session, matches!(method, BasicRecoverAsync { .. }), BasicRecoverOk);
            }
            BasicRecover { .. } | BasicRecoverAsync { .. } => return Err(AmqpError::not_implemented("requeue=false")),
            ConfirmSelect { .. } if self.transaction.is_some() => {
                return Err(AmqpError::precondition_failed("cannot switch from tx to confirm mode"));
            }
            ConfirmSelect { no_wait } => {
                self.confirms.get_or_insert_default();
                self.info.confirm.store(true, Relaxed);
                self.reply(session, no_wait, ConfirmSelectOk);
            }
            TxSelect => self.select_transactions(session)?,
            TxCommit => self.commit_transaction(session)?,
            TxRollback => self.roll_back(session)?,
            ChannelFlow { active: true } => self.reply(session, false, ChannelFlowOk { active: true }),
            ChannelFlow { active: false } => return Err(AmqpError::not_implemented("active=false")),
            AccessRequest { .. } => self.reply(session, false, AccessRequestOk { ticket: 1 }),
            _ => self.change_topology(session, method)?,
        }
        Ok(Poll::Ready(()))
    }

    fn reply(&self, session: &mut Session, no_wait: bool, method: Method) {
        if !no_wait {
            session.output.method(self.number, method);
        }
    }

    /// Stages an ack, nack or reject.
    #[inline]
    pub fn settle(
        &mut self,
        session: &mut Session,
        tag: u64,
        multiple: bool,
        how: Disposition,
    ) -> Result<(), AmqpError> {
        if session.orphaned {
            return Ok(());
        }
        if let Some(transaction) = &mut self.transaction {
            return self.unacked.take(tag, multiple, |sent, part| {
                add(&self.info.uncommitted_acks, part.count_ones().into());
                transaction.settle(sent, part, how);
            });
        }
        self.note_staged(session);
        let (batch, traffic) = (session.publisher.batch(), &self.info.traffic);
        self.unacked.take(tag, multiple, |sent, part| sent.source.settle(batch, sent.run.with_mask(part), how, traffic))
    }

    fn requeue_all(&mut self, session: &mut Session, how: Requeue) {
        self.note_staged(session);
        let (batch, how) = (session.publisher.batch(), Disposition::Requeue(how));
        _ = self
            .unacked
            .take(0, true, |sent, part| sent.source.settle(batch, sent.run.with_mask(part), how, &self.info.traffic));
    }

    #[inline]
    fn note_staged(&mut self, session: &mut Session) {
        if !std::mem::replace(&mut self.staged, true) {
            session.staged_channels.push(self.number);
        }
    }

    /// Follows up on the commit of the session's batch. Returns whether there are confirms to send.
    pub fn committed(&mut self, outcome: &Receipt) -> bool {
        self.staged = false;
        self.after_settling();
        self.confirms.as_mut().map(|confirms| confirms.commit(outcome)).is_some()
    }

    fn after_settling(&mut self) {
        self.info.unacknowledged.store(self.unacked.count(), Relaxed);
        if self.shared_prefetch.is_limited() {
            self.offer_shared_credit();
        }
    }

    /// Sends the confirms that `committed` allows, and returns the position that the next one waits for.
    pub fn confirm(&mut self, session: &mut Session, committed: Committed) -> Option<Position> {
        let confirms = self.confirms.as_mut()?;
        let next = confirms.release(committed, |method| session.output.method(self.number, method));
        let (asked, confirmed) = confirms.counts();
        self.info.unconfirmed.store(asked - confirmed, Relaxed);
        self.info.traffic.set(Event::AskedToConfirm, asked);
        self.info.traffic.set(Event::Confirmed, confirmed);
        next
    }

    /// Returns the channel's messages and ends its consumers; nothing may be staged. The messages go back first,
    /// so that the next single active consumer gets them ahead of later ones.
    pub fn release(&mut self, session: &mut Session) {
        let how = if session.node.is_stopping() { Requeue::Interrupted } else { Requeue::Abandoned };
        self.abandon_transaction(session);
        self.suspend_consumers();
        self.requeue_all(session, how);
        session.publisher.commit();
        self.end_consumers(session);
        self.info.unacknowledged.store(0, Relaxed);
        self.confirms = None;
    }
}

/// Only the channel's own task writes its figures, so adding to one needs no locked instruction.
fn add(figure: &std::sync::atomic::AtomicU64, count: u64) {
    figure.store(figure.load(Relaxed) + count, Relaxed);
}
