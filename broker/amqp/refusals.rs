//! The broker's refusals as AMQP clients know them from RabbitMQ: its reply codes, and its words.

use crate::error::{BrokerError, ValueProblem};
use crate::wire::{AmqpError, ReplyCode};

impl From<BrokerError> for AmqpError {
    #[cold]
    fn from(error: BrokerError) -> Self {
        Self::new(reply_code(&error), wording(&error))
    }
}

fn reply_code(error: &BrokerError) -> ReplyCode {
    use BrokerError::*;
    match error {
        NoSuchVhost(_) | NotFound(_) => ReplyCode::NotFound,
        NoPermission { .. }
        | NoTopicPermission { .. }
        | ReservedName(_)
        | DefaultExchange
        | SystemExchange(_)
        | InternalExchange(_) => ReplyCode::AccessRefused,
        Locked(_) => ReplyCode::ResourceLocked,
        ConnectionLimit { .. } => ReplyCode::NotAllowed,
        UnderMaintenance => ReplyCode::ConnectionForced,
        _ => ReplyCode::PreconditionFailed,
    }
}

/// Some of RabbitMQ's texts hold Erlang terms, which applications have come to match on.
fn wording(error: &BrokerError) -> String {
    use BrokerError::*;
    match error {
        InvalidArgument { resource, argument, problem } => {
            format!("invalid arg '{argument}' for {resource}: {}", term(argument, problem))
        }
        ArgumentOfOtherType { queue, argument, queue_type } => {
            format!("invalid arg '{argument}' for {queue} of queue type rabbit_{queue_type}_queue")
        }
        InvalidExpiration { text, problem } => format!("invalid expiration '{text}': {}", term("", problem)),
        RoutingHeaderNotArray { header, found } => {
            format!("invalid message: {{unacceptable_type_in_header,\"{header}\",{found}}}")
        }
        WeightNotInteger(key) => format!("The binding key must be an integer: <<\"{key}\">>"),
        UnknownMatchMode(mode) => {
            format!("Invalid x-match field value <<\"{mode}\">>; expected all, any, all-with-x, or any-with-x")
        }
        _ => error.to_string(),
    }
}

/// A problem with the value of `argument`, as the Erlang term that RabbitMQ prints for it.
fn term(argument: &str, problem: &ValueProblem) -> String {
    use ValueProblem::*;
    match (problem, argument) {
        (WrongType(found), _) => format!("{{unacceptable_type,{found}}}"),
        (NotNumeric, _) => "no_integer".into(),
        (Zero, _) => "{value_zero,0}".into(),
        (Negative(n), _) => format!("{{value_negative,{n}}}"),
        (TooManyMillis(n), _) => format!("{{value_too_large,{n}}}"),
        (PriorityTooHigh(n), _) => format!("{{max_value_exceeded,{n}}}"),
        (NoDeadLetterExchange, _) => "routing_key_but_no_dlx_defined".into(),
        (UnknownWord { found, .. }, "x-queue-mode") => format!("\"unsupported queue mode '{found}'\""),
        (UnknownWord { .. }, "x-queue-leader-locator") => "invalid_queue_locator_arg".into(),
        (UnknownWord { .. }, "x-dead-letter-strategy") => "invalid_dlx_strategy".into(),
        (UnknownWord { .. }, _) => format!("invalid_{}", argument.trim_start_matches("x-").replace('-', "_")),
        _ => format!("\"{problem}\""),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::queue::keys::MAX_TTL_MS;
    use crate::queue::spec::{QueueSpec, QueueType};
    use crate::wire::Table;

    #[test]
    fn invalid_arguments_get_rabbitmqs_words() {
        for (name, value, problem) in [
            ("x-expires", json!(0), ": {value_zero,0}"),
            ("x-message-ttl", json!(-1), ": {value_negative,-1}"),
            ("x-message-ttl", json!(MAX_TTL_MS + 1), ": {value_too_large,315360000001}"),
            ("x-max-length", json!("5"), ": \"expected integer, got longstr\""),
            ("x-max-priority", json!(256), ": {max_value_exceeded,256}"),
            ("x-overflow", json!("drop-tail"), ": invalid_overflow"),
            ("x-queue-mode", json!("a"), ": \"unsupported queue mode 'a'\""),
            ("x-queue-type", json!("a"), ": \"unsupported queue type 'a'\""),
            ("x-single-active-consumer", json!("true"), ": {unacceptable_type,longstr}"),
            ("x-dead-letter-routing-key", json!("k"), ": routing_key_but_no_dlx_defined"),
            ("x-max-age", json!("1D"), " of queue type rabbit_classic_queue"),
        ] {
            let spec = QueueSpec { arguments: Table::from_json(&json!({name: value})).unwrap(), ..QueueSpec::new("q") };
            let error = AmqpError::from(spec.validated("/", QueueType::Classic).unwrap_err());
            let expected = format!("invalid arg '{name}' for queue 'q' in vhost '/'{problem}");
            assert_eq!(error, AmqpError::precondition_failed(expected));
        }
    }
}
