//! What the stateful targets share: a whole broker in memory, and clients that follow a fuzzer's script.

mod client;
#[path = "../tests/simulation/disk.rs"]
pub mod disk;
pub mod script;
mod vocabulary;
pub mod world;
