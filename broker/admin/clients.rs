//! Open AMQP connections, their channels and their consumers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Admin, ErrorKind, Result};
use crate::node::clients::{ChannelInfo, Client, ConsumerInfo};

/// Picks the connections that match every field given.
#[derive(Clone, Copy, Default)]
pub struct ClientFilter<'a> {
    pub id: Option<u64>,
    pub vhost: Option<&'a str>,
    pub user: Option<&'a str>,
}

pub struct OpenChannel {
    pub client: Arc<Client>,
    pub number: u16,
    pub info: Arc<ChannelInfo>,
}

impl OpenChannel {
    /// By number.
    pub fn all_of(client: Arc<Client>) -> impl Iterator<Item = Self> {
        let open = client.channels.lock().clone();
        open.into_iter().map(move |(number, info)| Self { client: client.clone(), number, info })
    }

    pub fn name(&self) -> String {
        format!("{} ({})", self.client.name(), self.number)
    }

    /// Those of one queue, or else all, with their tags.
    pub fn consumers(&self, queue: Option<&str>) -> Vec<(Arc<str>, Arc<ConsumerInfo>)> {
        let consumers = self.info.consumers.lock();
        let wanted = consumers.iter().filter(|(_, consumer)| queue.is_none_or(|name| name == consumer.queue));
        wanted.map(|(tag, consumer)| (tag.clone(), consumer.clone())).collect()
    }
}

impl Admin {
    /// Oldest first.
    pub fn clients(&self, filter: ClientFilter) -> Vec<Arc<Client>> {
        let mut clients = self.node.clients.all();
        clients.retain(|client| {
            filter.id.is_none_or(|id| id == client.id)
                && filter.vhost.is_none_or(|vhost| vhost == &*client.profile.vhost)
                && filter.user.is_none_or(|user| user == client.profile.user)
        });
        clients
    }

    /// Those of one vhost, or else all.
    pub fn channels(&self, vhost: Option<&str>) -> impl Iterator<Item = OpenChannel> + use<> {
        self.clients(ClientFilter { vhost, ..ClientFilter::default() }).into_iter().flat_map(OpenChannel::all_of)
    }

    /// `running`, `blocking` under an alarm, or `blocked` once it has published under one.
    pub fn client_state(&self, client: &Client) -> &'static str {
        match self.node.resources.alarms().next() {
            None => "running",
            Some(_) if client.blocked.load(Relaxed) => "blocked",
            Some(_) => "blocking",
        }
    }

    /// Closes up to `most` connections, oldest first, and returns how many.
    pub fn close_clients(&self, filter: ClientFilter, most: usize, explanation: &str) -> Result<usize> {
        filter.vhost.map(|vhost| self.vhost(vhost)).transpose()?;
        let mut clients = self.clients(filter);
        if let Some(id) = filter.id.filter(|_| clients.is_empty()) {
            return Err(ErrorKind::NoSuchConnection.error(format!("no connection {id}")));
        }
        clients.truncate(most);
        self.log(format_args!("{} connection(s) were told to close: {explanation}", clients.len()));
        close(&clients, explanation);
        Ok(clients.len())
    }
}

pub(super) fn close(clients: &[Arc<Client>], explanation: &str) {
    clients.iter().for_each(|client| client.close(explanation));
}
