//! How the memory watermark is shared out. Every bound that follows the watermark is set here.

/// Something that takes memory on behalf of clients, and that paging cannot free.
#[derive(Clone, Copy)]
pub enum Use {
    /// Messages that were read from disk for consumers. All queues that are being read share it equally.
    ReadAhead,
    /// Large bodies that were read from disk, until the last socket has sent them.
    LargeBodies,
    /// The filters that spare most deduplication keys a look at the disk.
    KeyFilters,
    /// The journal since the last checkpoint, which a restart holds in memory.
    Replay,
    /// The read and write buffers of all AMQP connections.
    ConnectionBuffers,
    /// AMQP replies that clients have not read. Direct replies have as much again.
    UnreadReplies,
    /// HTTP replies that clients have not read.
    UnsentHttp,
    /// Publishes in transactions that are not committed.
    Transactions,
    /// Messages whose last frame has not arrived, together with transactions.
    UnfinishedMessages,
    /// Space set aside for the part of a body that has not arrived, which saves copying it later.
    BodiesAhead,
}

impl Use {
    /// The bytes that it may take under `watermark`. The least amounts keep a tiny watermark from stopping all work.
    #[inline]
    pub(super) fn share_of(self, watermark: u64) -> u64 {
        const MIB: u64 = 1 << 20;
        let (one_part_in, least) = match self {
            Self::ReadAhead | Self::LargeBodies | Self::Transactions => (4, 16 * MIB),
            Self::KeyFilters | Self::Replay => (4, 0),
            Self::ConnectionBuffers | Self::UnreadReplies => (8, 16 * MIB),
            Self::UnsentHttp => (8, 64 * MIB),
            Self::UnfinishedMessages => (1, 0),
            Self::BodiesAhead => (2, 0),
        };
        (watermark / one_part_in).max(least)
    }
}
