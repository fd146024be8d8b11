//! Named workloads. Each is only a line of flags, which become the defaults when it is chosen.

use clap::Arg;
use clap::builder::{PossibleValue, PossibleValuesParser};

#[rustfmt::skip]
const WORKLOADS: &[(&str, &str)] = &[
    ("small", "--size 16"),
    ("1k-acked", "--size 1KiB --headers --ack each --prefetch 500"),
    ("64k", "--size 64KiB"),
    ("fanout", "--size 200 --exchange fanout --queues 10 --consumer-connections 2"),
    ("topic", "--size 200 --exchange topic --queues 200 --bindings 1000 --consumer-connections 1"),
    ("many-clients", "--size 300 --publishers 40 --queues 40 --ack each --prefetch 500"),
    ("priority", "--size 200 --priorities 5 --ack each --prefetch 500"),
    ("dead-letter", "--size 200 --ttl 5ms"),
    ("durable", "--size 1KiB --persistent --confirm 1000 --ack each --prefetch 1000"),
    ("durable-quorum", "--size 1KiB --persistent --queue-type quorum --confirm 1000 --ack each --prefetch 1000"),
    ("durable-100-queues", "--size 1KiB --persistent --queue-type quorum --queues 100 --publishers 4 --confirm 500 \
        --consumer-connections 4 --ack each --prefetch 1000"),
    ("durable-one-by-one", "--size 1KiB --persistent --queue-type quorum --confirm 1 --ack each --prefetch 1000"),
    ("declares", "--operation declare"),
    ("p99-us", "--size 256 --rate 10000 --latency"),

    ("backlog", "--size 256 --persistent --ack each --prefetch 1000"),
    ("delayed", "--size 256 --persistent --due delay --confirm 1000 --ack each --prefetch 1000"),
    ("mixed-ttl", "--size 256 --persistent --due ttl --confirm 1000 --ack each --prefetch 1000"),

    ("one-per-write", "--size 200 --per-write 1"),
    ("prefetch-1", "--size 200 --ack each --prefetch 1 --ahead 2000"),
    ("prefetch-10", "--size 200 --ack each --prefetch 10 --ahead 10000"),
    ("shared-queue", "--size 200 --consumers 8 --ack each --prefetch 100"),
    ("size-0", "--size 0"),
    ("size-1", "--size 1"),
    ("size-4097", "--size 4097"),
    ("size-131073", "--size 131073"),
    ("size-1m", "--size 1MiB"),
    ("size-16m", "--size 16MiB"),
    ("behind-backlog", "--size 256 --persistent --backlog 500000 --ack each --prefetch 1000"),
    ("headers", "--size 200 --exchange headers --queues 20 --bindings 100 --consumer-connections 1"),
    ("fanout-1000", "--size 200 --exchange fanout --queues 1000 --consumer-connections 2"),
    ("bindings-10k", "--size 200 --exchange topic --queues 100 --bindings 10000 --consumer-connections 1"),
    ("bindings-100k", "--size 200 --exchange topic --queues 100 --bindings 100000 --consumer-connections 1"),
    ("queues-10k", "--size 200 --queues 10000 --consumer-connections 4"),
    ("queues-100k", "--size 200 --queues 100000 --consumer-connections 4"),
    ("connections-10k", "--size 200 --publishers 5000 --queues 500 --consumers 10 --ack each --prefetch 100"),
    ("connection-churn", "--operation connection"),
    ("channel-churn", "--operation channel"),
    ("queue-churn", "--operation queue"),
    ("rpc", "--operation rpc --size 200"),
    ("get", "--size 200 --get --ack each --ahead 2000"),
    ("transactions", "--size 200 --transaction 10 --ack each --prefetch 500"),
    ("requeue-storm", "--size 200 --ack requeue --prefetch 500 --ahead 10000"),
    ("unacked-shuffled", "--size 200 --ack shuffled --count 100000"),
];

pub fn names() -> PossibleValuesParser {
    WORKLOADS.iter().map(|(name, flags)| PossibleValue::new(name).help(flags)).into()
}

pub fn with_preset_defaults(mut arg: Arg) -> Arg {
    for (workload, flags) in WORKLOADS {
        if let Some((_, value)) = settings(flags).find(|(flag, _)| arg.get_long() == Some(flag)) {
            arg = arg.default_value_if("workload", workload, value);
        }
    }
    arg
}

fn settings(flags: &str) -> impl Iterator<Item = (&str, &str)> {
    flags.split("--").skip(1).map(|setting| setting.trim().split_once(' ').unwrap_or((setting.trim(), "true")))
}

#[cfg(test)]
mod tests {
    use super::super::tests::parse;
    use super::*;

    #[test]
    fn a_workload_is_valid_and_means_its_flags() {
        for (name, flags) in WORKLOADS {
            let count = if flags.contains("--due") { "--count 10" } else { "" };
            let (named, spelled) = (parse(&format!("--workload {name} {count}")), parse(&format!("{flags} {count}")));
            assert!(named.shape == spelled.shape && named.operation == spelled.operation, "{name}");
            assert_eq!(named.length.count, spelled.length.count, "{name}");
            assert!(named.check().is_ok(), "{name}");
        }
    }

    #[test]
    fn flags_beat_the_workload() {
        let shape = parse("--size 7 --workload 1k-acked").shape;
        assert_eq!((shape.size, shape.prefetch), (7, 500));
    }

    #[test]
    fn flags_without_effect_are_refused() {
        for flags in ["--workload declares --queues 2", "--workload unacked-shuffled --runs 2", "--prefetch 5"] {
            assert!(parse(flags).check().is_err(), "{flags}");
        }
    }
}
