//! What the broker calls itself.

pub const PRODUCT_NAME: &str = "Leveret";
pub const PRODUCT_VERSION: &str = env!("CARGO_PKG_VERSION");
/// The release of RabbitMQ whose behaviour this matches, for the tools that ask.
pub const RABBITMQ_VERSION: &str = "4.2.0";
