//! Direct reply-to: answers that go straight to the channel that asked, through no queue.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Channel;
use crate::amqp::session::{Session, random_name};
use crate::clock::NEVER;
use crate::routing::{BCC_HEADER, all_keys};
use crate::store::{Envelope, Message, Records};
use crate::traffic::Event;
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

    /// Passes a message to the asker behind each reply address among its keys. Returns whether there was any.
    pub(super) fn send_replies(&mut self, session: &Session, message: &Publish) -> bool {
        let Publish { exchange, routing_key, properties, encoded, body } = *message;
        if !exchange.is_empty() {
            return false;
        }
        let addresses: BTreeSet<_> =
            all_keys(routing_key, properties).filter(|key| key.starts_with(ADDRESS_PREFIX.as_bytes())).collect();
        let mut without_bcc = Vec::new();
        if !addresses.is_empty() && properties.header(BCC_HEADER).is_some() {
            properties.write_edited(&[(BCC_HEADER, None)], &mut without_bcc);
        }
        let properties = if without_bcc.is_empty() { encoded } else { &without_bcc };
        let mut found = false;
        for address in addresses {
            let Some(asker) = session.node.clients.reply_address(&session.vhost.name, address) else { continue };
            // A reply always comes through the default exchange, so that field is free to carry its address.
            let mut reply = Records::default();
            reply.push(&Envelope { exchange: address, routing_key, properties, ..Envelope::default() }, body, NEVER);
            match &mut self.transaction {
                Some(transaction) => {
                    transaction.reply_bytes += reply.footprint();
                    transaction.replies.push((asker, reply));
                }
                None => session.reply_directly(&asker, reply),
            }
            found = true;
        }
        found
    }

    /// The channel may have been reopened since the reply was sent, so its address is checked again.
    pub fn deliver_reply(&mut self, session: &mut Session, Message { envelope, body }: Message) {
        let Envelope { exchange: address, routing_key, properties, .. } = envelope;
        if let Some(own) = self.reply_address.as_ref().filter(|own| own.address.as_bytes() == address) {
            self.last_tag += 1;
            self.info.traffic.count(Event::DeliveredNoAck, 1);
            let (consumer_tag, delivery_tag) = (&*own.consumer_tag, self.last_tag);
            let deliver =
                Method::BasicDeliver { consumer_tag, delivery_tag, redelivered: false, exchange: b"", routing_key };
            session.output.method(self.number, deliver);
            session.output.content(self.number, properties, body);
        }
    }
}
