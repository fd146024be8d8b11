//! Finding and closing AMQP connections.

use std::sync::Arc;

use super::{Admin, ErrorKind, Result};
use crate::node::clients::Client;

/// Picks the connections that match every field given.
#[derive(Clone, Copy, Default)]
pub struct ClientFilter<'a> {
    pub id: Option<u64>,
    pub vhost: Option<&'a str>,
    pub user: Option<&'a str>,
}

impl Admin {
    /// Oldest first.
    pub(super) fn clients(&self, filter: ClientFilter) -> Vec<Arc<Client>> {
        let mut clients = self.node.clients.all();
        clients.retain(|client| {
            filter.id.is_none_or(|id| id == client.id)
                && filter.vhost.is_none_or(|vhost| vhost == &*client.profile.vhost)
                && filter.user.is_none_or(|user| user == client.profile.user)
        });
        clients
    }

    /// Whether `connection_max` allows another.
    pub fn has_room_for_connections(&self) -> bool {
        self.node.config.max_connections.is_none_or(|most| self.node.clients.count() < most as u64)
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
