//! Transactions: publishes and settlements that wait for `tx.commit`, and then make one journal record.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Channel;
use super::consume::Source;
use super::unacked::Sent;
use crate::amqp::session::Session;
use crate::node::clients::Asker;
use crate::queue::Disposition;
use crate::store::Records;
use crate::vhost::Publisher;
use crate::wire::{AmqpError, Method};

pub struct Transaction {
    pub publisher: Publisher,
    /// The frames of unroutable mandatory messages.
    pub returns: Vec<u8>,
    pub replies: Vec<(Asker, Records)>,
    pub reply_bytes: usize,
    settlements: Vec<(Sent<Arc<Source>>, Disposition)>,
    held_bytes: usize,
}

impl Transaction {
    fn new(session: &Session) -> Box<Self> {
        let (returns, replies, settlements) = Default::default();
        Box::new(Self {
            publisher: session.publisher.fresh(),
            returns,
            replies,
            settlements,
            reply_bytes: 0,
            held_bytes: 0,
        })
    }

    /// Brings the connection's account up to date with what the transaction holds.
    pub fn account(&mut self, session: &mut Session) -> Result<(), AmqpError> {
        let holds = self.publisher.weight() + self.returns.len() + self.reply_bytes;
        session.unfinished.add_uncommitted(holds - std::mem::replace(&mut self.held_bytes, holds))
    }

    pub fn settle(&mut self, sent: &Sent<Arc<Source>>, open: u64, how: Disposition) {
        self.settlements.push((Sent { open, ..sent.clone() }, how));
    }
}

fn not_transactional() -> AmqpError {
    AmqpError::precondition_failed("channel is not transactional")
}

impl Channel {
    pub(super) fn select_transactions(&mut self, session: &mut Session) -> Result<(), AmqpError> {
        if self.confirms.is_some() {
            return Err(AmqpError::precondition_failed("cannot switch from confirm to tx mode"));
        }
        self.transaction.get_or_insert_with(|| Transaction::new(session));
        self.info.transactional.store(true, Relaxed);
        self.reply(session, false, Method::TxSelectOk);
        Ok(())
    }

    pub(super) fn commit_transaction(&mut self, session: &mut Session) -> Result<(), AmqpError> {
        let transaction = self.transaction.as_mut().ok_or_else(not_transactional)?;
        for (sent, how) in transaction.settlements.drain(..) {
            sent.source.settle(transaction.publisher.batch(), sent.run.with_mask(sent.open), how, &self.info.traffic);
        }
        let outcome = session.load.commit(&mut transaction.publisher);
        transaction.replies.drain(..).for_each(|(asker, reply)| session.reply_directly(&asker, reply));
        session.output.frames().append(&mut transaction.returns);
        session.output.hold_until(outcome.position);
        self.abandon_transaction(session);
        self.after_settling();
        if !outcome.refused.is_empty() {
            return Err(AmqpError::precondition_failed("partial tx completion"));
        }
        self.reply(session, false, Method::TxCommitOk);
        Ok(())
    }

    pub(super) fn roll_back(&mut self, session: &mut Session) -> Result<(), AmqpError> {
        self.transaction.as_ref().ok_or_else(not_transactional)?;
        self.abandon_transaction(session);
        self.reply(session, false, Method::TxRollbackOk);
        Ok(())
    }

    /// Starts afresh. Messages whose settlement was not committed are unacknowledged again.
    pub(super) fn abandon_transaction(&mut self, session: &mut Session) {
        if let Some(transaction) = &mut self.transaction {
            let abandoned = std::mem::replace(transaction, Transaction::new(session));
            self.info.uncommitted_messages.store(0, Relaxed);
            self.info.uncommitted_acks.store(0, Relaxed);
            session.unfinished.release_uncommitted(abandoned.held_bytes);
            if !abandoned.settlements.is_empty() {
                self.unacked.restore(abandoned.settlements.into_iter().map(|(sent, _)| sent));
            }
        }
    }
}
