//! The exchange, queues and bindings of a run: their names, and making and removing them.

use leveret::wire::{Method, Table, TableRef, Value};

use super::connection::{Connection, Writer};
use super::error::{Error, Result};
use super::options::{Due, Exchange, QueueType, Shape};

/// Requests sent before their replies are read: few enough that neither side's buffers fill.
pub const PIPELINE: usize = 256;

pub struct Topology {
    /// Always starts with `perf-`, so that a run cannot drain or remove anyone else's queue.
    name: String,
    pub shape: Shape,
}

impl Topology {
    pub fn new(name: Option<&str>, shape: Shape) -> Self {
        let name = name.map_or_else(|| format!("perf-{:08x}", fastrand::u32(..)), |name| format!("perf-{name}"));
        Self { name, shape }
    }

    pub fn exchange(&self) -> &str {
        if self.shape.exchange.is_some() || self.shape.due == Some(Due::Delay) { &self.name } else { "" }
    }

    pub fn queue(&self, index: usize) -> String {
        format!("{}.{index}", self.name)
    }

    /// Where messages published to a queue are consumed from.
    pub fn outlet(&self, index: usize) -> String {
        self.queue(index) + if self.shape.is_dead_lettered() { ".dead" } else { "" }
    }

    /// The routing key and headers of a message that matches this key's binding and no other.
    pub fn address(&self, key: usize) -> (String, Table) {
        match self.shape.exchange {
            None => (self.queue(key), Table::new()),
            Some(Exchange::Direct) => (key.to_string(), Table::new()),
            Some(Exchange::Fanout) => (String::new(), Table::new()),
            Some(Exchange::Topic) => (format!("app.{key}.eu.created"), Table::new()),
            Some(Exchange::Headers) => {
                (String::new(), Table::from_iter([("key", &*key.to_string()), ("region", "eu")]))
            }
        }
    }

    fn binding(&self, key: usize) -> (String, Table) {
        const PATTERNS: [&str; 5] = ["app.KEY.*.*", "app.KEY.#", "*.KEY.eu.*", "#.KEY.eu.created", "app.KEY.*.created"];
        if self.shape.exchange != Some(Exchange::Topic) {
            return self.address(key);
        }
        let pattern = PATTERNS[key / self.shape.queues % PATTERNS.len()];
        (pattern.replace("KEY", &key.to_string()), Table::new())
    }

    pub async fn declare(&self, connection: &mut Connection) -> Result<()> {
        let queues = self.shape.queues;
        if self.shape.is_dead_lettered() {
            pipelined(connection, queues, |index, out| self.push_queue(&self.outlet(index), Table::new(), out)).await?;
        }
        pipelined(connection, queues, |index, out| self.push_declare(index, out)).await?;
        if !self.exchange().is_empty() {
            pipelined(connection, 1, |_, out| self.push_exchange(out)).await?;
            let bindings = self.shape.bindings.unwrap_or(queues);
            pipelined(connection, bindings, |key, out| self.push_bind(key % queues, key, out)).await?;
        }
        Ok(())
    }

    /// Removes the exchange and this many queues, and returns how many messages they held.
    pub async fn remove(&self, connection: &mut Connection, queues: usize) -> Result<u64> {
        let delete = |queue: &str, out: &mut Writer| {
            out.push(Method::QueueDelete { queue, if_unused: false, if_empty: false, no_wait: false });
        };
        if !self.exchange().is_empty() {
            connection.call(Method::ExchangeDelete { exchange: &self.name, if_unused: false, no_wait: false }).await?;
        }
        let mut held = pipelined(connection, queues, |index, out| delete(&self.queue(index), out)).await?;
        if self.shape.is_dead_lettered() {
            held += pipelined(connection, queues, |index, out| delete(&self.outlet(index), out)).await?;
        }
        Ok(held)
    }

    pub fn push_declare(&self, index: usize, out: &mut Writer) {
        let mut arguments = Table::new();
        if self.shape.is_dead_lettered() {
            arguments.insert("x-dead-letter-exchange", "");
            arguments.insert("x-dead-letter-routing-key", &*self.outlet(index));
        }
        if let Some(ttl) = self.shape.ttl {
            arguments.insert("x-message-ttl", Value::I64(ttl.as_millis() as i64));
        }
        if self.shape.priorities > 1 {
            arguments.insert("x-max-priority", Value::I32(self.shape.priorities as i32 - 1));
        }
        self.push_queue(&self.queue(index), arguments, out);
    }

    pub fn push_bind(&self, queue: usize, key: usize, out: &mut Writer) {
        let (routing_key, arguments) = self.binding(key);
        out.push(Method::QueueBind {
            queue: &self.queue(queue),
            exchange: &self.name,
            routing_key: &routing_key,
            no_wait: false,
            arguments: TableRef::trusted(&arguments.to_bytes()),
        });
    }

    fn push_queue(&self, queue: &str, mut arguments: Table, out: &mut Writer) {
        match self.shape.queue_type {
            Some(QueueType::Classic) => arguments.insert("x-queue-type", "classic"),
            Some(QueueType::Quorum) => arguments.insert("x-queue-type", "quorum"),
            None => {}
        }
        out.push(Method::QueueDeclare {
            queue,
            passive: false,
            durable: self.shape.is_durable(),
            exclusive: false,
            auto_delete: false,
            no_wait: false,
            arguments: TableRef::trusted(&arguments.to_bytes()),
        });
    }

    fn push_exchange(&self, out: &mut Writer) {
        let routing = match self.shape.exchange {
            None | Some(Exchange::Direct) => "direct",
            Some(Exchange::Fanout) => "fanout",
            Some(Exchange::Topic) => "topic",
            Some(Exchange::Headers) => "headers",
        };
        let (kind, arguments) = match self.shape.due {
            Some(Due::Delay) => ("x-delayed-message", Table::from_iter([("x-delayed-type", routing)])),
            _ => (routing, Table::new()),
        };
        out.push(Method::ExchangeDeclare {
            exchange: &self.name,
            kind,
            passive: false,
            durable: self.shape.is_durable(),
            auto_delete: false,
            internal: false,
            no_wait: false,
            arguments: TableRef::trusted(&arguments.to_bytes()),
        });
    }
}

/// Makes `count` requests, and returns how many messages were in the queues that they deleted.
async fn pipelined(connection: &mut Connection, count: usize, request: impl Fn(usize, &mut Writer)) -> Result<u64> {
    let mut deleted = 0;
    for first in (0..count).step_by(PIPELINE) {
        let batch = first..count.min(first + PIPELINE);
        batch.clone().for_each(|index| request(index, &mut connection.writer));
        for _ in batch {
            match connection.reply().await? {
                Method::QueueDeclareOk { queue, message_count: 1.., .. } => {
                    return Err(Error::AlreadyFilled(queue.to_owned()));
                }
                Method::QueueDeleteOk { message_count } => deleted += u64::from(message_count),
                _ => {}
            }
        }
    }
    Ok(deleted)
}
