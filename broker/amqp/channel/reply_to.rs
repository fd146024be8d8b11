//! Direct reply-to: answers that go straight to the channel that asked, through no queue.

use std::sync::Arc;

use super::Channel;
use crate::amqp::session::{Session, random_name};
use crate::clock::NEVER;
use crate::store::{Envelope, Message, Records};
use crate::vhost::Publish;
use crate::wire::{AmqpError, Method};

pub const PSEUDO_QUEUE: &str = "amq.rabbitmq.reply-to";
pub const ADDRESS_PREFIX: &str = "amq.rabbitmq.reply-to.";

pub struct ReplyAddress {
    pub address: String,
    pub consumer_tag: Arc<str>,
}

impl Channel {
    pub(super) fn consume_replies(
        &mut self,
        session: &Session,
        consumer_tag: Arc<str>,
        no_ack: bool,
    ) -> Result<(), AmqpError> {
        if self.reply_address.is_some() {
            return Err(AmqpError::precondition_failed("reply consumer already set"));
        }
        if !no_ack {
            return Err(AmqpError::precondition_failed("reply consumer cannot acknowledge"));
        }
        let address = random_name(ADDRESS_PREFIX);
        session.node.clients.add_reply_address(address.as_bytes(), session.client.clone(), self.number);
        self.reply_address = Some(ReplyAddress { address, consumer_tag });
        Ok(())
    }

    pub(super) fn end_replies(&mut self, session: &Session) {
        if let Some(own) = self.reply_address.take() {
            session.node.clients.remove_reply_address(own.address.as_bytes());
        }
    }

    /// Passes on a message that reached no queue, if it is a direct reply. Returns whether its asker was found.
    pub(super) fn send_reply(&mut self, session: &Session, message: &Publish) -> bool {
        let Publish { exchange, routing_key, encoded, body, .. } = *message;
        let is_reply = exchange.is_empty() && routing_key.starts_with(ADDRESS_PREFIX.as_bytes());
        let asker = is_reply.then(|| session.node.clients.reply_address(&session.vhost.name, routing_key));
        let Some(asker) = asker.flatten() else { return false };
        let mut reply = Records::default();
        reply.push(&Envelope { routing_key, properties: encoded, ..Envelope::default() }, body, NEVER);
        match &mut self.transaction {
            Some(transaction) => {
                transaction.reply_bytes += reply.footprint();
                transaction.replies.push((asker, reply));
            }
            None => session.reply_directly(&asker, reply),
        }
        true
    }

    /// The channel may have been reopened since the reply was sent, so its address is checked again.
    pub fn deliver_reply(&mut self, session: &mut Session, Message { envelope, body }: Message) {
        let Envelope { exchange, routing_key, properties, .. } = envelope;
        if let Some(own) = self.reply_address.as_ref().filter(|own| own.address.as_bytes() == routing_key) {
            self.last_tag += 1;
            let (consumer_tag, delivery_tag) = (&*own.consumer_tag, self.last_tag);
            let deliver =
                Method::BasicDeliver { consumer_tag, delivery_tag, redelivered: false, exchange, routing_key };
            session.output.method(self.number, deliver);
            session.output.content(self.number, properties, body);
        }
    }
}
