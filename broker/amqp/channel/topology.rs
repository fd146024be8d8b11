//! The methods that declare, bind, purge and delete. The vhost does the work; this speaks AMQP for it.

use std::borrow::Cow;

use super::Channel;
use super::reply_to::{ADDRESS_PREFIX, PSEUDO_QUEUE};
use crate::amqp::session::{Session, random_name};
use crate::error::{BrokerError, Resource};
use crate::queue::spec::QueueSpec;
use crate::routing::{Binding, Destination, ExchangeSpec};
use crate::vhost::{Actor, Editor};
use crate::wire::{AmqpError, Method, TableRef};

/// RabbitMQ drops line ends from names, which mostly come from a file read carelessly.
fn tidy(name: &str) -> String {
    name.replace(['\r', '\n'], "")
}

fn count(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

fn binding(source: &str, destination: Destination, key: &str, arguments: TableRef) -> Binding {
    Binding { source: tidy(source), destination, key: key.to_owned(), arguments: arguments.into() }
}

/// Makes a change. Whatever is sent after it waits until it is on disk.
fn edit<T>(
    session: &mut Session,
    change: impl FnOnce(&mut Editor, Actor) -> Result<T, BrokerError>,
) -> Result<T, AmqpError> {
    let mut editor = session.vhost.edit()?;
    let outcome = change(&mut editor, session.actor())?;
    session.output.hold_until(editor.finish());
    Ok(outcome)
}

impl Channel {
    /// An empty name stands for the last queue declared on the channel.
    pub(super) fn queue_name<'a>(&'a self, name: &'a str) -> Result<Cow<'a, str>, AmqpError> {
        match name {
            "" => self
                .last_declared
                .as_deref()
                .map(Cow::from)
                .ok_or_else(|| AmqpError::not_found("no previously declared queue")),
            _ if name.contains(['\r', '\n']) => Ok(tidy(name).into()),
            _ => Ok(name.into()),
        }
    }

    fn queue_binding(&self, queue: &str, exchange: &str, key: &str, arguments: TableRef) -> Result<Binding, AmqpError> {
        let name = self.queue_name(queue)?;
        let key = if queue.is_empty() && key.is_empty() { &name } else { key };
        Ok(binding(exchange, Destination::Queue(name.to_string()), key, arguments))
    }

    pub(super) fn change_topology(&mut self, session: &mut Session, method: Method) -> Result<(), AmqpError> {
        use Method::*;
        let (no_wait, reply) = match method {
            ExchangeDeclare { exchange, passive: true, no_wait, .. } => {
                if session.vhost.topology().router.exchange(&tidy(exchange)).is_none() {
                    return Err(Resource::exchange(exchange, &session.vhost.name).not_found().into());
                }
                (no_wait, ExchangeDeclareOk)
            }
            ExchangeDeclare { exchange, kind, durable, auto_delete, internal, no_wait, arguments, .. } => {
                let (name, kind, arguments) = (tidy(exchange), kind.parse()?, arguments.into());
                let spec = ExchangeSpec { name, kind, durable, auto_delete, internal, arguments };
                edit(session, |editor, actor| editor.declare_exchange(spec, actor))?;
                (no_wait, ExchangeDeclareOk)
            }
            ExchangeDelete { exchange, if_unused, no_wait } => {
                edit(session, |editor, actor| editor.delete_exchange(&tidy(exchange), if_unused, actor))?;
                (no_wait, ExchangeDeleteOk)
            }
            ExchangeBind { destination, source, routing_key, no_wait, arguments } => {
                let binding = binding(source, Destination::Exchange(tidy(destination)), routing_key, arguments);
                edit(session, |editor, actor| editor.bind(binding, actor))?;
                (no_wait, ExchangeBindOk)
            }
            ExchangeUnbind { destination, source, routing_key, no_wait, arguments } => {
                let binding = binding(source, Destination::Exchange(tidy(destination)), routing_key, arguments);
                edit(session, |editor, actor| editor.unbind(binding, actor))?;
                (no_wait, ExchangeUnbindOk)
            }
            QueueDeclare { queue, passive, durable, exclusive, auto_delete, no_wait, arguments } => {
                let spec =
                    QueueSpec { name: tidy(queue), durable, exclusive, auto_delete, arguments: arguments.into() };
                let (queue, messages, consumers) = &self.declare_queue(session, spec, passive)?;
                let reply =
                    QueueDeclareOk { queue, message_count: count(*messages), consumer_count: count(*consumers) };
                self.reply(session, no_wait, reply);
                return Ok(());
            }
            QueueBind { queue, exchange, routing_key, no_wait, arguments } => {
                let binding = self.queue_binding(queue, exchange, routing_key, arguments)?;
                edit(session, |editor, actor| editor.bind(binding, actor))?;
                (no_wait, QueueBindOk)
            }
            QueueUnbind { queue, exchange, routing_key, arguments } => {
                let binding = self.queue_binding(queue, exchange, routing_key, arguments)?;
                edit(session, |editor, actor| editor.unbind(binding, actor))?;
                (false, QueueUnbindOk)
            }
            QueuePurge { queue, no_wait } => {
                let (purged, position) = session.vhost.purge(&self.queue_name(queue)?, session.actor())?;
                session.output.hold_until(position);
                (no_wait, QueuePurgeOk { message_count: count(purged) })
            }
            QueueDelete { queue, if_unused, if_empty, no_wait } => {
                let name = self.queue_name(queue)?;
                let dropped = edit(session, |editor, actor| editor.delete_queue(&name, if_unused, if_empty, actor))?;
                (no_wait, QueueDeleteOk { message_count: count(dropped.unwrap_or(0)) })
            }
            _ => return Err(AmqpError::command_invalid(format!("unexpected method {}", method.name()))),
        };
        self.reply(session, no_wait, reply);
        Ok(())
    }

    /// Returns the queue's name, and how many ready messages and consumers it has.
    fn declare_queue(
        &mut self,
        session: &mut Session,
        mut spec: QueueSpec,
        passive: bool,
    ) -> Result<(String, u64, u64), AmqpError> {
        if spec.name == PSEUDO_QUEUE || spec.name.starts_with(ADDRESS_PREFIX) {
            let answers = spec.name == PSEUDO_QUEUE
                || session.node.clients.reply_address(&session.vhost.name, spec.name.as_bytes()).is_some();
            return if answers {
                Ok((spec.name, 0, 1))
            } else {
                Err(Resource::queue(&spec.name, &session.vhost.name).not_found().into())
            };
        }
        let queue = if passive {
            session.vhost.queue(&self.queue_name(&spec.name)?, session.actor())?
        } else {
            let server_named = spec.name.is_empty();
            if server_named {
                spec.name = session.proposed_name.get_or_insert_with(|| random_name("amq.gen-")).clone();
            }
            let declared = edit(session, |editor, actor| editor.declare_queue(spec, server_named, actor));
            session.proposed_name.take_if(|_| !session.grant.has_open_questions());
            declared?.0
        };
        if queue.owner.is_some() {
            session.own(&queue);
        }
        let stats = queue.update(|step| {
            step.touch();
            step.stats()
        });
        self.last_declared = Some(queue.name().to_owned());
        Ok((queue.name().to_owned(), stats.ready, stats.consumers))
    }
}
