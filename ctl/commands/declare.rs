//! Declaring queues and exchanges. Each flag stands for the argument that an AMQP client would send.

use clap::{Args, Subcommand, builder::NonEmptyStringValueParser};
use leveret::control::proto::{
    DeclareExchangeRequest, DeclareQueueRequest, Field,
    value::Kind::{self, Boolean, Integer, Real, Text},
};

use super::examples;
use crate::{
    context::Context,
    error::{Error, Exit, Result},
    fields::{self, field},
    units,
};

pub const DELAYED_EXCHANGE: &str = "x-delayed-message";

#[derive(Subcommand)]
pub enum Command {
    /// Create a queue or an exchange, unless an equivalent one exists
    #[command(subcommand, after_help = examples!["ctl declare queue orders", "ctl declare exchange events --type topic"])]
    Declare(Declare),
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Declare {
    /// Create a queue, durable unless told otherwise
    #[command(after_help = examples![
        "ctl declare queue unpaid --ttl 30m --dead-letter-queue overdue",
        "ctl declare queue mail --retry-min 1s --retry-max 5m --retry-multiplier 2 --delivery-limit 10",
        "ctl declare queue payments --deduplicate message-id --deduplicate-for 1h",
    ])]
    Queue(Box<Queue>),

    /// Create an exchange, durable unless told otherwise
    #[command(after_help = examples![
        "ctl declare exchange events --type topic",
        "ctl declare exchange later --type direct --delayed",
    ])]
    Exchange(Exchange),
}

#[derive(Args)]
pub struct Common {
    /// Its name
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    name: String,
    /// Declare it not durable: a queue is then gone after a restart
    #[arg(long)]
    transient: bool,
    /// Delete it when its last consumer or binding goes
    #[arg(long)]
    auto_delete: bool,
    /// Any other argument; a value that is JSON takes its type
    #[arg(long = "arg", value_name = "KEY=VALUE", value_parser = fields::parse)]
    arguments: Vec<Field>,
}

#[derive(Args)]
pub struct Queue {
    #[command(flatten)]
    common: Common,
    /// A quorum queue treats every message as persistent
    #[arg(long, value_parser = ["classic", "quorum"])]
    r#type: Option<String>,
    /// Keep messages on disk rather than in memory
    #[arg(long)]
    lazy: bool,
    /// Expire each message after this long, such as 5s or 30m
    #[arg(long, value_name = "DURATION", value_parser = units::millis)]
    ttl: Option<i64>,
    /// Delete the queue once it has been unused for this long
    #[arg(long, value_name = "DURATION", value_parser = units::millis)]
    expires: Option<i64>,
    /// Hold at most this many ready messages
    #[arg(long, value_name = "N")]
    max_length: Option<u32>,
    /// Hold at most this much in ready messages, such as 10MB or 1GiB
    #[arg(long, value_name = "SIZE", value_parser = units::bytes)]
    max_length_bytes: Option<i64>,
    /// What a full queue does
    #[arg(long, value_name = "MODE", value_parser = ["drop-head", "reject-publish", "reject-publish-dlx"])]
    overflow: Option<String>,
    /// Deliver by priority, from 0 up to this
    #[arg(long, value_name = "N")]
    max_priority: Option<u8>,
    /// Deliver to one consumer at a time
    #[arg(long)]
    single_active_consumer: bool,
    /// Send rejected, expired and dropped messages to this exchange
    #[arg(long, value_name = "EXCHANGE")]
    dead_letter_exchange: Option<String>,
    /// Give dead letters this routing key
    #[arg(long, value_name = "KEY")]
    dead_letter_routing_key: Option<String>,
    /// Send dead letters straight to this queue
    #[arg(long, value_name = "QUEUE", conflicts_with_all = ["dead_letter_exchange", "dead_letter_routing_key"])]
    dead_letter_queue: Option<String>,
    /// Dead-letter a message that is requeued more often than this
    #[arg(long, value_name = "N")]
    delivery_limit: Option<u32>,
    /// Make a requeued message wait this long, times its delivery count
    #[arg(long, value_name = "DURATION", value_parser = units::millis)]
    retry_min: Option<i64>,
    /// The longest wait [default: --retry-min]
    #[arg(long, value_name = "DURATION", value_parser = units::millis, requires = "retry_min")]
    retry_max: Option<i64>,
    /// Multiply the wait by this each time instead
    #[arg(long, value_name = "FACTOR", requires = "retry_max")]
    retry_multiplier: Option<f64>,
    /// Which requeues wait: `failed` is a reject or a lost channel, `returned` a nack [default: all]
    #[arg(long, value_name = "TYPE", value_parser = ["all", "failed", "returned"], requires = "retry_min")]
    retry_type: Option<String>,
    /// Drop repeats, going by the x-deduplication-header header or by the message id
    #[arg(long, value_name = "KEY", value_parser = ["header", "message-id"])]
    deduplicate: Option<String>,
    /// Remember a key for this long, rather than while its message is queued
    #[arg(long, value_name = "DURATION", value_parser = units::millis, requires = "deduplicate")]
    deduplicate_for: Option<i64>,
}

#[derive(Args)]
pub struct Exchange {
    #[command(flatten)]
    common: Common,
    /// direct, fanout, topic, headers, x-consistent-hash or x-local-random
    #[arg(long, default_value = "direct")]
    r#type: String,
    /// Hold each message for its x-delay header before routing it by --type
    #[arg(long)]
    delayed: bool,
    /// Take messages from other exchanges only
    #[arg(long)]
    internal: bool,
    /// Pass unroutable messages to this exchange
    #[arg(long, value_name = "EXCHANGE")]
    alternate_exchange: Option<String>,
}

impl Command {
    pub async fn run(self, ctx: &Context) -> Result {
        let (Self::Declare(what), vhost) = (self, ctx.vhost.clone());
        match what {
            Declare::Queue(queue) => {
                let request = queue.request(vhost)?;
                ctx.out.banner(format!("Declaring queue '{}' in vhost '{}'", request.name, request.vhost))?;
                ctx.client.topology().declare_queue(request).await?;
            }
            Declare::Exchange(exchange) => {
                let request = exchange.request(vhost)?;
                ctx.out.banner(format!("Declaring exchange '{}' in vhost '{}'", request.name, request.vhost))?;
                ctx.client.topology().declare_exchange(request).await?;
            }
        }
        Ok(())
    }
}

impl Queue {
    fn request(self, vhost: String) -> Result<DeclareQueueRequest> {
        let count = |count: u32| Integer(count.into());
        let default_exchange = self.dead_letter_queue.as_ref().map(|_| String::new());
        let retry_type = self.retry_min.map(|_| self.retry_type.unwrap_or_else(|| "all".into()));
        let flags = [
            ("x-queue-type", self.r#type.map(Text)),
            ("x-queue-mode", self.lazy.then(|| Text("lazy".into()))),
            ("x-message-ttl", self.ttl.map(Integer)),
            ("x-expires", self.expires.map(Integer)),
            ("x-max-length", self.max_length.map(count)),
            ("x-max-length-bytes", self.max_length_bytes.map(Integer)),
            ("x-overflow", self.overflow.map(Text)),
            ("x-max-priority", self.max_priority.map(u32::from).map(count)),
            ("x-single-active-consumer", self.single_active_consumer.then_some(Boolean(true))),
            ("x-dead-letter-exchange", self.dead_letter_exchange.or(default_exchange).map(Text)),
            ("x-dead-letter-routing-key", self.dead_letter_routing_key.or(self.dead_letter_queue).map(Text)),
            ("x-delivery-limit", self.delivery_limit.map(count)),
            ("x-delayed-retry-type", retry_type.map(Text)),
            ("x-delayed-retry-min", self.retry_min.map(Integer)),
            ("x-delayed-retry-max", self.retry_max.map(Integer)),
            ("x-delayed-retry-multiplier", self.retry_multiplier.map(number)),
            ("x-message-deduplication", self.deduplicate.as_ref().map(|_| Boolean(true))),
            ("x-deduplication-key", self.deduplicate.filter(|key| key != "header").map(Text)),
            ("x-cache-ttl", self.deduplicate_for.map(Integer)),
        ];
        let Common { name, transient, auto_delete, arguments } = self.common;
        Ok(DeclareQueueRequest { vhost, name, durable: !transient, auto_delete, arguments: merge(flags, arguments)? })
    }
}

impl Exchange {
    fn request(self, vhost: String) -> Result<DeclareExchangeRequest> {
        let (r#type, routing) =
            if self.delayed { (DELAYED_EXCHANGE.into(), Some(self.r#type)) } else { (self.r#type, None) };
        let flags = [("x-delayed-type", routing.map(Text)), ("alternate-exchange", self.alternate_exchange.map(Text))];
        let Common { name, transient, auto_delete, arguments } = self.common;
        let (internal, arguments) = (self.internal, merge(flags, arguments)?);
        Ok(DeclareExchangeRequest { vhost, name, r#type, durable: !transient, auto_delete, internal, arguments })
    }
}

fn merge<const N: usize>(flags: [(&str, Option<Kind>); N], others: Vec<Field>) -> Result<Vec<Field>> {
    let mut arguments: Vec<_> = flags.into_iter().filter_map(|(name, kind)| Some(field(name, kind?))).collect();
    for other in others {
        if arguments.iter().any(|argument| argument.name == other.name) {
            return Err(Error::new(Exit::Usage, format!("the argument {} is given twice", other.name)));
        }
        arguments.push(other);
    }
    Ok(arguments)
}

/// A whole number goes as an integer, as a client that redeclares the queue would send it.
fn number(value: f64) -> Kind {
    let whole = value as i64;
    if whole as f64 == value { Integer(whole) } else { Real(value) }
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;
    use serde_json::{Value as Json, json};

    use super::*;

    fn parse<T: Args + FromArgMatches>(line: &str) -> T {
        let matches =
            T::augment_args(clap::Command::new("declare")).no_binary_name(true).get_matches_from(line.split(' '));
        T::from_arg_matches(&matches).unwrap()
    }

    fn queue_arguments(line: &str) -> Result<Json> {
        Ok(fields::to_object(&parse::<Queue>(line).request("/".into())?.arguments))
    }

    #[test]
    fn flags_become_the_arguments_that_a_client_would_send() {
        let line = "q --ttl 5s --max-length-bytes 1KiB --dead-letter-queue dead --lazy --arg x-max-priority=3";
        let expected = json!({
            "x-message-ttl": 5000, "x-max-length-bytes": 1024, "x-dead-letter-exchange": "",
            "x-dead-letter-routing-key": "dead", "x-queue-mode": "lazy", "x-max-priority": 3,
        });
        assert_eq!(queue_arguments(line).unwrap(), expected);
        assert_eq!(queue_arguments("q").unwrap(), json!({}));
    }

    #[test]
    fn retry_and_deduplication_flags_switch_their_feature_on() {
        let line = "q --retry-min 1s --retry-max 1m --retry-multiplier 2 --deduplicate header";
        let expected = json!({
            "x-delayed-retry-type": "all", "x-delayed-retry-min": 1000, "x-delayed-retry-max": 60000,
            "x-delayed-retry-multiplier": 2, "x-message-deduplication": true,
        });
        assert_eq!(queue_arguments(line).unwrap(), expected);
    }

    #[test]
    fn a_flag_and_an_argument_may_not_disagree() {
        assert!(matches!(
            queue_arguments("q --ttl 1s --arg x-message-ttl=5"),
            Err(Error::Failed { exit: Exit::Usage, .. })
        ));
    }

    #[test]
    fn a_delayed_exchange_routes_by_the_type_given() {
        let request = parse::<Exchange>("x --type topic --delayed").request("/".into()).unwrap();
        assert_eq!(request.r#type, DELAYED_EXCHANGE);
        assert_eq!(fields::to_object(&request.arguments), json!({"x-delayed-type": "topic"}));
    }
}
