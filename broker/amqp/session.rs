//! What the channels of one open connection share.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::output::Output;
use super::unfinished::Unfinished;
use crate::access::Grant;
use crate::clock::{Micros, NEVER};
use crate::ledger::Use;
use crate::node::Node;
use crate::node::clients::{Asker, Client, ConsumerKey};
use crate::queue::{Queue, State};
use crate::store::{Position, QueueId, Records};
use crate::vhost::{Actor, Publisher, Receipt, VHost};
use crate::wire::{Table, Value};

/// What the client said about itself that changes how it is served.
#[derive(Clone, Copy, Default)]
pub struct Capabilities {
    pub failed_login_close: bool,
    pub cancel_notify: bool,
    pub blocked_notify: bool,
    /// py-amqp expects a server not named RabbitMQ to apply `basic.qos` to running consumers.
    pub live_prefetch: bool,
}

impl Capabilities {
    pub fn of(client_properties: &Table) -> Self {
        let listed = client_properties.get("capabilities").and_then(Value::as_table);
        let has = |name| listed.and_then(|listed| listed.get(name)?.as_bool()) == Some(true);
        Self {
            failed_login_close: has("authentication_failure_close"),
            cancel_notify: has("consumer_cancel_notify"),
            blocked_notify: has("connection.blocked"),
            live_prefetch: client_properties.get("product").and_then(Value::as_str) == Some("py-amqp"),
        }
    }
}

/// What a connection's publishes have asked of the broker.
#[derive(Default)]
pub struct Load {
    /// The journal position after the last durable one.
    pub published_through: Option<Position>,
    /// Since the connection was last paced: whether there were any, wrote the journal, or found a queue behind.
    pub published: bool,
    pub wrote_journal: bool,
    pub found_queue_behind: bool,
}

impl Load {
    pub fn commit(&mut self, publisher: &mut Publisher) -> Receipt {
        let published = publisher.weight() > 0;
        let outcome = publisher.commit();
        if published {
            self.published_through = self.published_through.max(outcome.position);
            self.published = true;
            self.wrote_journal |= outcome.position.is_some();
            self.found_queue_behind |= outcome.behind;
        }
        outcome
    }
}

pub struct Session {
    pub node: Arc<Node>,
    pub vhost: Arc<VHost>,
    pub client: Arc<Client>,
    pub grant: Arc<Grant>,
    pub capabilities: Capabilities,
    pub now: Micros,
    pub output: Output,
    /// The publishes and settlements of the read in hand, from all channels.
    pub publisher: Publisher,
    /// The channels that have something to do once those are committed.
    pub staged_channels: Vec<u16>,
    /// Consumers with deliveries to collect, in turn.
    pub ready_consumers: VecDeque<ConsumerKey>,
    /// There are direct replies to take from the mailbox.
    pub replies_wait: bool,
    pub consumers_made: u64,
    /// The name made up for a queue, kept while the HTTP back end is asked about it.
    pub proposed_name: Option<String>,
    pub exclusive_queues: HashMap<QueueId, Arc<Queue>>,
    pub load: Load,
    pub unfinished: Unfinished,
    /// No channel's consumer time-out comes before this.
    pub next_timeout: Micros,
    /// The client is gone. What it sent still counts, but it takes no more messages.
    pub hung_up: bool,
    /// It went while blocked, so its deliveries have been given back already, and it settles nothing more.
    pub orphaned: bool,
}

impl Session {
    pub fn new(node: Arc<Node>, client: Arc<Client>, vhost: Arc<VHost>, grant: Arc<Grant>, output: Output) -> Self {
        Self {
            unfinished: Unfinished::new(node.clone()),
            hung_up: false,
            capabilities: Capabilities::of(&client.profile.properties),
            publisher: Publisher::new(vhost.clone(), Some(grant.clone()), false),
            node,
            vhost,
            client,
            grant,
            output,
            now: 0,
            staged_channels: Vec::new(),
            ready_consumers: VecDeque::new(),
            replies_wait: false,
            consumers_made: 0,
            proposed_name: None,
            exclusive_queues: HashMap::default(),
            load: Load::default(),
            next_timeout: NEVER,
            orphaned: false,
        }
    }

    /// Notes an exclusive queue, to be deleted with the connection.
    pub fn own(&mut self, queue: &Arc<Queue>) {
        // Those deleted meanwhile are cleared out only when the map would have to grow.
        if self.exclusive_queues.len() == self.exclusive_queues.capacity() {
            self.exclusive_queues.retain(|_, queue| !queue.read(State::is_deleted));
            self.exclusive_queues.reserve(self.exclusive_queues.len());
        }
        self.exclusive_queues.insert(queue.id, queue.clone());
    }

    pub fn reply_directly(&self, asker: &Asker, reply: Records) {
        self.node.clients.reply(asker, reply, self.node.memory().share(Use::UnreadReplies));
    }

    pub fn actor(&self) -> Actor<'_> {
        Actor { grant: Some(&self.grant), connection: Some(self.client.id) }
    }
}

/// A name that nobody can guess.
pub fn random_name(prefix: &str) -> String {
    use base64::Engine;
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    format!("{prefix}{}", base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(bytes))
}
