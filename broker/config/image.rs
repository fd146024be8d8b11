//! What changes in the container image, which keeps to the conventions of RabbitMQ's official one: where the
//! configuration is, and who can reach the listeners.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use super::Config;
use super::files::{Entry, Origin, Problem};
use crate::features::Plugin;

pub struct Image {
    pub root: PathBuf,
    /// Where RabbitMQ was told to keep its data, if it was: its node's folder first, and then the one for all nodes.
    pub mnesia_folders: Vec<PathBuf>,
}

impl Image {
    /// `None` if /etc/rabbitmq has nothing of that name.
    pub fn config_path(&self, name: &str) -> Option<PathBuf> {
        let path = self.root.join("etc/rabbitmq").join(name);
        // A path that cannot be looked at counts as there, so that reading it reports why.
        path.try_exists().unwrap_or(true).then_some(path)
    }

    /// A warning for each of RabbitMQ's files that is there and is not read.
    pub fn unread_files(&self) -> impl Iterator<Item = Problem> {
        let found = ["advanced.config", "rabbitmq.config", "rabbitmq-env.conf"].map(|name| self.config_path(name));
        let message = "this file is not read; move the settings that you need to rabbitmq.conf";
        found.into_iter().flatten().map(move |file| Origin::whole(file).problem(message))
    }

    /// A warning for each plugin that `enabled_plugins` asks for in vain. The file is an Erlang list of names.
    pub fn missing_plugins(&self) -> Vec<Problem> {
        let Some(file) = self.config_path("enabled_plugins") else { return Vec::new() };
        let origin = Origin::whole(&file);
        let text = match fs::read_to_string(&file) {
            Ok(text) => text,
            Err(error) => return vec![origin.problem(format_args!("cannot read it: {error}"))],
        };
        let code = text.lines().filter_map(|line| line.split('%').next());
        let names = code.flat_map(|line| line.split(|one: char| !one.is_ascii_alphanumeric() && one != '_'));
        let missing = names.filter(|name| !name.is_empty()).filter_map(|name| Plugin::named(name).err());
        missing.map(|why| origin.problem(why)).collect()
    }

    /// A published port does not reach a container's loopback, so listeners default to every interface.
    pub fn set_defaults(&self, config: &mut Config, entries: &mut Vec<Entry>) {
        let (listeners, everywhere) = (&mut config.listeners, Ipv4Addr::UNSPECIFIED.into());
        listeners.default_ip = everywhere;
        listeners.amqp.values_mut().for_each(|address| address.set_ip(everywhere));
        // RabbitMQ opens no plain HTTP port when only HTTPS is configured.
        let is_given = |key: &str| entries.iter().any(|entry| entry.key == key);
        if is_given("management.tcp.port") || !is_given("management.ssl.port") {
            listeners.http.iter_mut().for_each(|address| address.set_ip(everywhere));
        }
        if !is_given("log.console") {
            entries.push(Origin::whole("the image").entry("log.console", "true"));
        }
    }
}
