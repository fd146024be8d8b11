//! The Leveret message broker.

pub mod access;
pub mod admin;
pub mod amqp;
pub mod clock;
pub mod config;
pub mod control;
pub mod error;
pub mod features;
pub mod http;
pub mod ledger;
pub mod logging;
pub mod login;
pub mod node;
pub mod policy;
pub mod product;
pub mod queue;
pub mod resources;
pub mod routing;
pub mod server;
pub mod store;
pub mod tls;
pub mod traffic;
pub mod vhost;
pub mod wire;
