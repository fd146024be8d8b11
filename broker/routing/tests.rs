use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value as Json, json};

use super::ExchangeKind::{ConsistentHash, Delayed, Direct, Fanout, Headers, Topic};
use super::*;
use crate::error::{BrokerError, Resource};
use crate::wire::{Properties, Table, TableRef, ValueRef};

type TestRouter = Router<String>;

fn table(json: Json) -> Table {
    Table::from_json(&json).unwrap()
}

fn declare(router: &mut TestRouter, name: &str, kind: ExchangeKind, arguments: Json) {
    let spec = ExchangeSpec { arguments: table(arguments), ..ExchangeSpec::new(name, kind) };
    assert_eq!(router.declare_exchange(spec), Ok(true));
}

/// Names that start with `q` are queues.
fn binding(source: &str, destination: &str, key: &str) -> Binding {
    let kind = if destination.starts_with('q') { Destination::Queue } else { Destination::Exchange };
    Binding { source: source.into(), destination: kind(destination.into()), key: key.into(), arguments: Table::new() }
}

fn add(router: &mut TestRouter, binding: Binding) {
    if let Destination::Queue(name) = &binding.destination {
        router.add_queue(name, name.clone());
    }
    router.bind(binding).unwrap();
}

fn send(
    router: &TestRouter,
    origin: Origin,
    (exchange, key): (&str, &str),
    headers: Json,
) -> Result<(Vec<String>, bool), BrokerError> {
    let headers = table(headers).to_bytes();
    let properties = &Properties { headers: Some(TableRef::trusted(&headers)), ..Properties::EMPTY };
    let mut scratch = Scratch::default();
    let message = Message { routing_key: key.as_bytes(), properties, origin };
    let routed = router.route(exchange.as_bytes(), message, &mut scratch)?;
    let mut queues = Vec::from_iter(routed.queues().cloned());
    queues.sort();
    Ok((queues, routed.cacheable))
}

fn reached(router: &TestRouter, exchange: &str, key: &str, headers: Json) -> Vec<String> {
    send(router, Origin::Client, (exchange, key), headers).unwrap().0
}

#[test]
fn cc_and_bcc_add_keys_and_each_queue_gets_one_copy() {
    let mut router = Router::new("/");
    for exchange in ["amq.direct", "amq.topic"] {
        ["q1", "q2", "q3", "q4"].iter().for_each(|queue| add(&mut router, binding(exchange, queue, queue)));
    }
    for exchange in ["", "amq.direct", "amq.topic"] {
        let headers = json!({"CC": ["q2", "q1", 7], "BCC": ["q3", "q2"]});
        let (queues, cacheable) = send(&router, Origin::Client, (exchange, "q1"), headers).unwrap();
        assert_eq!(queues, ["q1", "q2", "q3"]);
        assert!(!cacheable);
        assert_eq!(send(&router, Origin::Client, (exchange, "q4"), json!({})), Ok((vec!["q4".into()], true)));
    }
}

#[test]
fn only_clients_are_refused_internal_exchanges_and_malformed_cc() {
    let router = Router::new("/");
    for (exchange, headers, error) in [
        ("amq.rabbitmq.trace", json!({}), BrokerError::InternalExchange(Resource::exchange("amq.rabbitmq.trace", "/"))),
        ("", json!({"CC": "q"}), BrokerError::RoutingHeaderNotArray { header: "CC", found: "longstr" }),
    ] {
        assert_eq!(send(&router, Origin::Client, (exchange, ""), headers.clone()), Err(error));
        assert!(send(&router, Origin::Broker, (exchange, ""), headers).is_ok());
    }
    let missing = send(&router, Origin::Broker, ("x", ""), json!({})).unwrap_err();
    assert_eq!(missing.to_string(), "no exchange 'x' in vhost '/'");
}

#[test]
fn alternates_take_what_is_not_routed_and_may_form_a_ring() {
    let mut router = Router::new("/");
    declare(&mut router, "a", Direct, json!({"alternate-exchange": "b"}));
    declare(&mut router, "b", Direct, json!({}));
    router.set_policy_alternate("a", Some("amq.fanout"));
    router.set_policy_alternate("b", Some("a"));
    for (exchange, queue, key) in [("a", "qa", "1"), ("b", "qb", "1"), ("b", "qb", "2"), ("amq.fanout", "qf", "")] {
        add(&mut router, binding(exchange, queue, key));
    }
    assert_eq!(["1", "2", "3"].map(|key| reached(&router, "a", key, json!({})).concat()), ["qa", "qb", ""]);
}

#[test]
fn a_delayed_exchange_holds_until_released() {
    let mut router = Router::new("/");
    assert!(router.declare_exchange(ExchangeSpec::new("later", Delayed)).is_err());
    declare(&mut router, "later", Delayed, json!({"x-delayed-type": "topic", "alternate-exchange": "amq.fanout"}));
    router.set_holder("later", "holder".into());
    add(&mut router, binding("later", "q", "a.*"));
    add(&mut router, binding("amq.fanout", "qalternate", ""));
    for delay in [json!(5), json!("5"), json!(0.5)] {
        assert_eq!(reached(&router, "later", "other", json!({"x-delay": delay})), ["holder"]);
    }
    for delay in [json!(0), json!(-5), json!("soon"), json!("inf")] {
        assert_eq!(reached(&router, "later", "a.b", json!({"x-delay": delay})), ["q"]);
    }
    let released = send(&router, Origin::Released, ("later", "a.b"), json!({"x-delay": 5}));
    assert_eq!(released, Ok((vec!["q".into()], false)));
    assert_eq!([5, 1 << 32].map(elapsed_delay), [ValueRef::I32(-5), ValueRef::I64(-1 << 32)]);
}

#[test]
fn consistent_hash_follows_weights_in_any_order_and_moves_little() {
    let placement = |bindings: &[(&str, &str)]| {
        let mut router = Router::new("/");
        declare(&mut router, "h", ConsistentHash, json!({}));
        bindings.iter().for_each(|(queue, weight)| add(&mut router, binding("h", queue, weight)));
        Vec::from_iter((0..4000).map(|key| reached(&router, "h", &key.to_string(), json!({})).concat()))
    };
    let all = placement(&[("q1", "1000000000"), ("q2", "1000000000"), ("q3", "2000000000")]);
    assert_eq!(all, placement(&[("q3", "2"), ("q2", "1"), ("q1", "1")]));
    for (queue, share) in [("q1", 1000), ("q2", 1000), ("q3", 2000)] {
        assert!(all.iter().filter(|placed| *placed == queue).count().abs_diff(share) < 100, "{queue}");
    }
    let fewer = placement(&[("q1", "1"), ("q3", "2")]);
    assert!(all.iter().zip(fewer).all(|(before, after)| before == "q2" || *before == after));
}

#[test]
fn a_refused_binding_leaves_nothing_behind() {
    let mut router = Router::new("/");
    declare(&mut router, "h", ConsistentHash, json!({"hash-header": "user"}));
    let bad_match = Binding { arguments: table(json!({"x-match": "most"})), ..binding("amq.match", "h", "") };
    for bad in [binding("h", "amq.topic", "0"), binding("h", "amq.topic", "x"), binding("h", "q", "1"), bad_match] {
        assert!(router.bind(bad).is_err());
    }
    assert_eq!(router.bindings().len() + router.bindings_from("h").count(), 0);
}

#[test]
fn redeclaring_names_the_difference() {
    let mut router = TestRouter::new("/");
    assert_eq!(router.declare_exchange(ExchangeSpec::new("amq.topic", Topic)), Ok(false));
    assert_eq!(
        router.declare_exchange(ExchangeSpec::new("amq.match", Topic)).unwrap_err().to_string(),
        "inequivalent arg 'type' for exchange 'amq.match' in vhost '/': received 'topic' but current is 'headers'"
    );
}

#[test]
fn auto_delete_cascades_upstream() {
    let mut router = Router::new("/");
    for name in ["a", "b", "unbound"] {
        router.declare_exchange(ExchangeSpec { auto_delete: true, ..ExchangeSpec::new(name, Fanout) }).unwrap();
    }
    for (source, destination) in [("amq.fanout", "a"), ("a", "b"), ("b", "q")] {
        add(&mut router, binding(source, destination, ""));
    }
    let (_, removed) = router.remove_queue("q").unwrap();
    assert_eq!(Vec::from_iter(removed.exchanges.iter().map(|exchange| &exchange.spec().name)), ["b", "a"]);
    assert_eq!((removed.bindings.len(), router.bindings().len()), (3, 0));
    assert!(router.exchange("unbound").is_some());
}

fn header_values() -> impl Strategy<Value = serde_json::Map<String, Json>> {
    let values = select(vec![json!(1), json!(2), json!("1"), Json::Null]);
    btree_map(select(&["a", "b", "x-c"][..]).prop_map(String::from), values, 0..4).prop_map(FromIterator::from_iter)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_headers_index_agrees_with_a_scan(
        rules in vec((select(&["all", "any", "all-with-x", "any-with-x"][..]), header_values(), any::<bool>()), 0..10),
        headers in header_values(),
    ) {
        let mut router = Router::new("/");
        declare(&mut router, "h", Headers, json!({}));
        let mut expected = Vec::new();
        for (n, (mode, conditions, kept)) in rules.iter().enumerate() {
            let mut arguments = table(conditions.clone().into());
            arguments.insert("x-match", *mode);
            add(&mut router, Binding { arguments, ..binding("h", &format!("q{n}"), "") });
            let mut met = conditions
                .iter()
                .filter(|(name, _)| mode.ends_with('x') || !name.starts_with("x-"))
                .map(|(name, value)| headers.get(name).is_some_and(|sent| value.is_null() || sent == value));
            if *kept && if mode.starts_with("all") { met.all(|met| met) } else { met.any(|met| met) } {
                expected.push(format!("q{n}"));
            }
        }
        for (n, _) in rules.iter().enumerate().filter(|(_, (_, _, kept))| !kept) {
            router.remove_queue(&format!("q{n}"));
        }
        prop_assert_eq!(reached(&router, "h", "", headers.into()), expected);
    }

    #[test]
    fn reported_changes_add_up_and_routes_follow_the_graph(steps in vec((0..8u8, 0..4usize, 0..7usize), 0..60)) {
        const NAMES: [&str; 7] = ["a", "b", "c", "d", "q1", "q2", "q3"];
        let mut router = Router::new("/");
        let mut model = std::collections::HashSet::new();
        for (step, source, destination) in steps {
            let (name, edge) = (NAMES[source], binding(NAMES[source], NAMES[destination], ""));
            let removed = match step {
                0 => router.delete_exchange(name, false).unwrap(),
                1 => router.remove_queue(NAMES[destination]).map(|(_, removed)| removed).unwrap_or_default(),
                2 => router.unbind(edge).unwrap(),
                _ => {
                    let kind = [Fanout, Direct, Topic, Headers][source];
                    let spec = ExchangeSpec { auto_delete: source > 0, ..ExchangeSpec::new(name, kind) };
                    router.declare_exchange(spec).unwrap();
                    NAMES[4..].iter().for_each(|queue| router.add_queue(queue, queue.to_string()));
                    if let Ok(added) = router.bind(edge.clone()) {
                        prop_assert_eq!(added.is_some(), model.insert(edge));
                    }
                    Removed::default()
                }
            };
            prop_assert!(removed.bindings.iter().all(|binding| model.remove(binding)));
            prop_assert!(router.bindings().len() == model.len() && router.bindings().all(|b| model.contains(b)));
            let mut reachable = std::collections::BTreeSet::from([name]);
            for edge in model.iter().cycle().take(4 * model.len()) {
                if reachable.contains(edge.source.as_str()) {
                    reachable.insert(edge.destination.name());
                }
            }
            if router.exchange(name).is_some() {
                prop_assert_eq!(reached(&router, name, "", json!({})), Vec::from_iter(reachable.split_off("q")));
            }
        }
    }
}
