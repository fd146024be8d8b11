//! A queue's work with segments, which is the same on a leader and a follower. All of it may block, and none of it
//! holds the queue's lock while it does.

mod checkpoint;
mod compact;
mod keys;
mod page_out;
mod read;

use parking_lot::Mutex;

pub use self::checkpoint::{image, write_index_pages};
pub use self::compact::{has_anything_stored, merge_pieces, relocate, survey};
pub(super) use self::keys::write_keys;
pub use self::keys::{expire_keys, merge_keys};
pub(super) use self::page_out::page_out;
pub use self::read::Opened;
pub(super) use self::read::{Failure, load_page, read, read_window};
use super::Services;
use super::core::Core;
use crate::clock::Micros;
use crate::store::QueueId;

/// A queue as its storage sees it.
pub trait StoredQueue {
    fn id(&self) -> QueueId;
    /// Whether it outlives a restart.
    fn is_durable(&self) -> bool;
    fn services(&self) -> &Services;
    /// The time by which keys expire.
    fn now(&self) -> Micros;
    /// Whether this node acts on its deadlines.
    fn leads(&self) -> bool;
    /// Held across writing a block or the key table, so that paging, a checkpoint and compaction take turns.
    fn writing(&self) -> &Mutex<()>;
    fn inspect<T>(&self, look: impl FnOnce(&Core) -> T) -> T;
    /// While `change` runs, the journal has all of the queue's changes, and gets no more of them.
    fn edit<T>(&self, change: impl FnOnce(&mut Core) -> T) -> T;
}
