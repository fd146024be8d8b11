//! One vhost's exchanges and bindings, and which queues a message reaches through them. No I/O, locks or clock.

mod consistent_hash;
mod delay;
mod headers;
mod index;
mod route;
mod router;
mod spec;
mod target;
#[cfg(test)]
mod tests;
mod topic;

pub use delay::{DELAY_HEADER, delay_ms, elapsed_delay};
pub use route::{BCC_HEADER, CC_HEADER, Message, Origin, Routed, Scratch, all_keys};
pub use router::{Exchange, Removed, Router, Snapshot};
pub use spec::{Binding, Destination, ExchangeKind, ExchangeSpec};
