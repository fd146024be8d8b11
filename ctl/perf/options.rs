//! The flags of `ctl perf`, and which of them go together.

use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;
use clap::{Args, Command, FromArgMatches, ValueEnum, value_parser};

use super::error::{Error, Result};
use super::ledger::{MAX_STREAMS, TIMED_STAMP_LEN};
use super::workloads;
use crate::units;

const MAX_SIZE: ByteSize = ByteSize::mib(512);
const MAX_WRITE: ByteSize = ByteSize::gib(1);
const MAX_TIME: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Args)]
#[command(mut_args = workloads::with_preset_defaults)]
pub struct Options {
    /// The broker's URL, in place of --node; amqps:// takes ?cacertfile=, certfile= and keyfile=
    #[arg(long, env = "CTL_PERF_URL", hide_env_values = true, default_value = "amqp://127.0.0.1:5672")]
    pub url: String,
    /// A named set of the flags below. Flags that you give beat it
    #[arg(long, value_name = "NAME", value_parser = workloads::names())]
    pub workload: Option<String>,
    /// Do one part of the work. Give each part the same --name and the same flags
    #[arg(long, requires = "name")]
    pub phase: Option<Phase>,
    /// Call the queues perf-NAME.0, perf-NAME.1 and so on
    #[arg(long, requires = "phase", value_parser = name)]
    pub name: Option<String>,
    /// Also report the CPU time and memory of this local process
    #[arg(long, value_name = "PID")]
    pub broker_pid: Option<u32>,
    /// Repeat a round trip instead of streaming messages
    #[arg(long, value_name = "KIND", help_heading = "Operations")]
    pub operation: Option<Operation>,
    /// Connections that each repeat the operation [default: 1]
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000), help_heading = "Operations")]
    pub clients: Option<usize>,
    #[command(flatten)]
    pub length: Length,
    #[command(flatten)]
    pub shape: Shape,
}

#[derive(Args)]
#[command(next_help_heading = "Length")]
pub struct Length {
    /// Publish exactly this many messages, and time all of it as one run
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..1 << 40))]
    pub count: Option<u64>,
    /// How long each run lasts [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub duration: Option<Duration>,
    /// Load before the first run, which is not measured [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub warmup: Option<Duration>,
    /// Runs to measure, one straight after another [default: 1]
    #[arg(long, value_name = "N", value_parser = up_to(100_000))]
    pub runs: Option<usize>,
    /// Fail when nothing has moved for this long
    #[arg(long, value_name = "TIME", value_parser = time, default_value = "30s")]
    pub patience: Duration,
}

#[derive(Args, Clone, PartialEq)]
#[command(next_help_heading = "Messages")]
pub struct Shape {
    /// The size of each body
    #[arg(long, value_parser = size, default_value = "16")]
    pub size: usize,
    /// Give each message a content type and a few headers
    #[arg(long)]
    pub headers: bool,
    /// Give each message a message id that no other has had
    #[arg(long)]
    pub ids: bool,
    /// Publish persistent messages to durable queues
    #[arg(long)]
    pub persistent: bool,
    /// Spread messages over this many priority levels
    #[arg(long, value_name = "N", value_parser = up_to(255), default_value = "1")]
    pub priorities: usize,
    /// Measure the time from publish to delivery
    #[arg(long)]
    pub latency: bool,
    /// Give each message its own deadline, in mixed order, and measure lateness. Needs --count
    #[arg(long, value_name = "HOW")]
    pub due: Option<Due>,
    /// When the first message comes due
    #[arg(long, value_name = "TIME", value_parser = time, default_value = "2s")]
    pub due_after: Duration,
    /// Messages that come due each second from then on
    #[arg(long, value_name = "N", value_parser = up_to(1 << 30), default_value = "20000")]
    pub due_rate: usize,

    /// Queues, which publishers share out among themselves
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000), default_value = "1", help_heading = "Topology")]
    pub queues: usize,
    /// The x-queue-type of each queue [default: the broker's]
    #[arg(long, value_name = "TYPE", help_heading = "Topology")]
    pub queue_type: Option<QueueType>,
    /// The type of exchange to publish through [default: the default exchange]
    #[arg(long = "exchange", id = "exchange_type", value_name = "TYPE", help_heading = "Topology")]
    pub exchange: Option<Exchange>,
    /// Bindings in all. Messages match each in turn [default: one for each queue]
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000), help_heading = "Topology")]
    pub bindings: Option<usize>,
    /// Give each queue this TTL, and consume from its dead-letter queue
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Topology")]
    pub ttl: Option<Duration>,

    /// Publishing connections
    #[arg(long, value_name = "N", value_parser = up_to(100_000), default_value = "1", help_heading = "Publishers")]
    pub publishers: usize,
    /// Use confirms, with at most this many unconfirmed for each publisher [default when filling: 10000]
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000), help_heading = "Publishers")]
    pub confirm: Option<usize>,
    /// Publish in transactions of this many messages
    #[arg(long, value_name = "N", value_parser = up_to(100_000), help_heading = "Publishers")]
    pub transaction: Option<usize>,
    /// Messages each second, over all publishers [default: no limit]
    #[arg(long, value_name = "N", value_parser = up_to(1 << 30), help_heading = "Publishers")]
    pub rate: Option<usize>,
    /// The most messages in one write [default: 256 KiB of them]
    #[arg(long, value_name = "N", value_parser = up_to(100_000), help_heading = "Publishers")]
    pub per_write: Option<usize>,
    /// How many deliveries publishers may be ahead [default: 50000, or 32 MiB if that is less]
    #[arg(long, value_name = "N", value_parser = up_to(1 << 30), help_heading = "Publishers")]
    pub ahead: Option<usize>,
    /// Queue this many messages before consumers start, and stay that much further ahead
    #[arg(long, value_name = "N", value_parser = up_to(1 << 30), help_heading = "Publishers")]
    pub backlog: Option<usize>,

    /// Consumers on each queue
    #[arg(long, value_name = "N", value_parser = up_to(100_000), default_value = "1", help_heading = "Consumers")]
    pub consumers: usize,
    /// Connections that consumers share [default: one for each]
    #[arg(long, value_name = "N", value_parser = up_to(100_000), help_heading = "Consumers")]
    pub consumer_connections: Option<usize>,
    /// How consumers settle messages
    #[arg(long, value_name = "HOW", default_value = "none", help_heading = "Consumers")]
    pub ack: Ack,
    /// The most unacknowledged messages for each consumer; 0 is no limit
    #[arg(long, value_name = "N", default_value = "0", help_heading = "Consumers")]
    pub prefetch: u16,
    /// Fetch each message with basic.get
    #[arg(long, help_heading = "Consumers")]
    pub get: bool,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Phase {
    /// Declare the queues, publish and leave the messages there
    Fill,
    /// Consume and check what was filled. With --count, expect exactly that many and then remove the queues
    Drain,
    /// Remove the queues
    Remove,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Operation {
    /// Declare a durable queue and bind it
    Declare,
    /// Open and close a connection with a channel
    Connection,
    /// Open and close a channel
    Channel,
    /// Declare an exclusive queue, consume from it, cancel and delete it
    Queue,
    /// Send a request of --size and await its answer by direct reply-to
    Rpc,
    /// Hold the connections open, each with a channel, and do nothing
    Idle,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Due {
    /// By x-delay, through an x-delayed-message exchange
    Delay,
    /// By expiration, into a dead-letter queue
    Ttl,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum QueueType {
    Classic,
    Quorum,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Exchange {
    Direct,
    Fanout,
    Topic,
    Headers,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Ack {
    /// Consume without acknowledgements
    None,
    /// One basic.ack for each message
    Each,
    /// Requeue each message once, then acknowledge it
    Requeue,
    /// Hold all messages, then acknowledge them in random order. Needs --count
    Shuffled,
}

impl Default for Shape {
    fn default() -> Self {
        let no_flags = Self::augment_args(Command::new("")).get_matches_from([""]);
        Self::from_arg_matches(&no_flags).expect("every flag is optional")
    }
}

impl Options {
    /// Refuses flags that contradict each other or would have no effect. Clap cannot: it does not see a preset's.
    pub fn check(&self) -> Result<()> {
        let (shape, length, plain) = (&self.shape, &self.length, Shape::default());
        let counted = length.count.is_some();
        let timed = length.duration.is_some() || length.warmup.is_some() || length.runs.is_some();
        let size = if self.operation == Some(Operation::Rpc) { shape.size } else { plain.size };
        let shaped = *shape != Shape { size, ..plain.clone() };
        let has_deadlines = shape.due.is_some();
        let publishes = matches!(self.phase, None | Some(Phase::Fill));
        let paced = shape.confirm.or(shape.per_write).or(shape.rate).is_some();
        let holds_all = has_deadlines || shape.ack == Ack::Shuffled;
        let streams = shape.queues.saturating_mul(shape.lanes() * shape.consumers);
        let rules = [
            (counted && timed, "--count cannot go with --duration, --warmup or --runs"),
            (length.duration == Some(Duration::ZERO), "--duration must be above zero"),
            (length.patience.is_zero(), "--patience must be above zero"),
            (self.operation.is_none() && self.clients.is_some(), "--clients needs --operation"),
            (
                self.operation.is_some() && (shaped || counted || self.phase.is_some()),
                "--operation cannot go with --count, --phase or the flags for messages",
            ),
            (
                shape.is_timed() && shape.size < TIMED_STAMP_LEN,
                "--latency and --due need a --size of at least 16, to carry the time",
            ),
            (has_deadlines && publishes && !counted, "--due needs --count"),
            (has_deadlines && shape.ttl.is_some(), "--due cannot go with --ttl"),
            (
                !has_deadlines && (shape.due_after, shape.due_rate) != (plain.due_after, plain.due_rate),
                "--due-after and --due-rate need --due",
            ),
            (
                shape.bindings.is_some() && matches!(shape.exchange, None | Some(Exchange::Fanout)),
                "--bindings needs a direct, topic or headers --exchange",
            ),
            (shape.bindings.is_some_and(|all| all < shape.queues), "--bindings must be at least --queues"),
            (shape.transaction.is_some() && paced, "--transaction cannot go with --confirm, --per-write or --rate"),
            (
                shape.per_write.or(shape.transaction).unwrap_or(1) as u64 * shape.size as u64 > MAX_WRITE.as_u64(),
                "one write or transaction may hold at most 1 GiB",
            ),
            (
                shape.ahead.is_some_and(|ahead| ahead < shape.least_ahead()),
                "--ahead must cover the deliveries of one message or transaction",
            ),
            (
                shape.ahead.or(shape.backlog).is_some() && (self.phase.is_some() || holds_all),
                "--ahead and --backlog cannot go with --phase, --due or --ack shuffled",
            ),
            (
                shape.backlog.zip(length.count).is_some_and(|(backlog, count)| backlog as u64 > count),
                "--backlog must be at most --count",
            ),
            (
                shape.prefetch > 0 && (shape.get || matches!(shape.ack, Ack::None | Ack::Shuffled)),
                "--prefetch needs --ack each or requeue, and cannot go with --get",
            ),
            (shape.ack == Ack::Shuffled && !counted, "--ack shuffled needs --count"),
            (
                shape.consumer_connections.is_some_and(|connections| connections > shape.subscriptions()),
                "--consumer-connections must be at most --queues times --consumers",
            ),
            (streams > MAX_STREAMS, "too many queues, publishers, priorities and consumers together to check"),
        ];
        match rules.into_iter().find(|(broken, _)| *broken) {
            Some((_, rule)) => Err(Error::Usage(rule.to_owned())),
            None => Ok(()),
        }
    }
}

fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

fn size(text: &str) -> Result<usize, String> {
    match units::size(text) {
        Ok(size) if size <= MAX_SIZE.as_u64() => Ok(size as usize),
        _ => Err(format!("give a size of up to {MAX_SIZE}, such as 200 or 64KiB")),
    }
}

fn time(text: &str) -> Result<Duration, String> {
    match units::duration(text) {
        Ok(time) if time <= MAX_TIME => Ok(time),
        _ => Err("give a time of up to 30 days, such as 500ms or 2s".to_owned()),
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    let valid = (1..=100).contains(&text.len()) && text.chars().all(allowed);
    valid.then(|| text.to_owned()).ok_or("use 1 to 100 letters, digits, - and _")
}
