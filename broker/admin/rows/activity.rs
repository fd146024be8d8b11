//! What clients have done since the broker started.

use std::sync::Arc;

use crate::admin::Admin;
use crate::node::clients::Usage;
use crate::traffic::Traffic;
use crate::vhost::QueueChurn;

/// Of the whole broker, with the connections and queues that are gone.
pub struct Activity {
    pub usage: Usage,
    pub connections_opened: u64,
    pub connections_closed: u64,
    pub queues: QueueChurn,
}

impl Activity {
    /// RabbitMQ's names for the counts that [`Activity::churn`] gives.
    pub const CHURN: [&str; 7] = [
        "connection_created",
        "connection_closed",
        "channel_created",
        "channel_closed",
        "queue_declared",
        "queue_created",
        "queue_deleted",
    ];

    /// How many connections, channels and queues have come and gone, in the order of [`Activity::CHURN`].
    pub fn churn(&self) -> [u64; Self::CHURN.len()] {
        let Self { usage, connections_opened, connections_closed, queues } = self;
        [
            *connections_opened,
            *connections_closed,
            usage.channels_opened,
            usage.channels_closed,
            queues.declared,
            queues.created,
            queues.deleted,
        ]
    }
}

/// Something whose traffic is counted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Counted {
    Node,
    Connection(u64),
    /// By the id of its connection, and its number.
    Channel(u64, u16),
    /// By vhost and name.
    Exchange(Arc<str>, Box<str>),
}

impl Admin {
    pub fn activity(&self) -> Activity {
        let (usage, connections_opened, connections_closed) = self.node.clients.usage();
        Activity { usage, connections_opened, connections_closed, queues: self.node.queue_churn() }
    }

    /// Everything that has had any traffic, read one at a time for a caller that pauses between them.
    pub fn each_traffic(&self) -> impl Iterator<Item = (Counted, Traffic)> + use<> {
        let of_clients = self.node.clients.all().into_iter().flat_map(|client| {
            let (id, channels) = (client.id, client.channels.lock().clone());
            let channels =
                channels.into_iter().map(move |(number, info)| (Counted::Channel(id, number), info.traffic.read()));
            channels.chain([(Counted::Connection(id), client.usage().traffic)])
        });
        let of_exchanges = self.node.vhosts().into_iter().flat_map(|vhost| {
            let topology = vhost.topology();
            let used = topology.router.exchanges().filter(|exchange| exchange.traffic().has_published());
            let read = used
                .map(|one| (Counted::Exchange(vhost.name.clone(), (*one.spec().name).into()), one.traffic().read()));
            read.collect::<Vec<_>>()
        });
        let all = [(Counted::Node, self.activity().usage.traffic)].into_iter().chain(of_clients).chain(of_exchanges);
        all.filter(|(_, traffic)| *traffic != Traffic::default())
    }
}
