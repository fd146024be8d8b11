//! Importing and exporting definitions, and checking a topology.

use std::fs;

use leveret::wire::Method;
use serde_json::{Value as Json, json};

use crate::harness::{Broker, Finished};
use crate::raw::Raw;

const EXPORTS: [&str; 2] =
    [include_str!("../compat/samples/definitions-3.13.json"), include_str!("../compat/samples/definitions-4.2.json")];

fn import(broker: &Broker, definitions: &Json) -> Finished {
    broker.pipe_to_ctl("import_definitions", definitions.to_string().as_bytes())
}

fn export(broker: &Broker) -> Json {
    broker.ctl("export_definitions -").parse().unwrap()
}

#[test]
fn both_exports_import_also_with_crlf_and_a_byte_order_mark_and_come_back_the_same() {
    for sample in EXPORTS {
        let (mut clean, windows, copy) = (Broker::start(), Broker::start(), Broker::start());
        clean.pipe_to_ctl("import_definitions", sample.as_bytes()).success();
        let saved = format!("\u{feff}{}", sample.replace('\n', "\r\n"));
        windows.pipe_to_ctl("import_definitions", saved.as_bytes()).success();
        clean.crash_and_resume();
        let exported = export(&clean);
        let counts = ["users", "vhosts", "queues", "bindings"].map(|list| exported[list].as_array().unwrap().len());
        assert_eq!(counts, [6, 3, 15, 14]);
        import(&copy, &exported).success();
        assert_eq!((&export(&windows), &export(&copy)), (&exported, &exported));
        copy.ctl("authenticate_user billing-app größe-9-löffel");
        assert_eq!(copy.ctl("-q list_vhost_limits -p shop"), "{\"max-connections\":500}\n");
    }
}

#[test]
fn one_invalid_item_means_that_nothing_changes() {
    let broker = Broker::start();
    let before = export(&broker);
    let bind = |source, key| json!({"vhost": "v", "source": source, "destination": "q", "destination_type": "queue", "routing_key": key});
    for (list, item, words) in [
        ("queues", json!({"name": "r", "vhost": "absent"}), "absent"),
        ("queues", json!({"name": "r", "vhost": "v", "arguments": {"x-message-ttl": "soon"}}), "x-message-ttl"),
        ("exchanges", json!({"name": "y", "vhost": "v", "type": "nonsense"}), "nonsense"),
        ("bindings", bind("absent", ""), "absent"),
        ("bindings", bind("x", "not a weight"), "integer"),
        ("policies", json!({"name": "p", "vhost": "v", "pattern": "(", "definition": {"max-length": 1}}), "policy 'p'"),
        ("users", json!({"name": "u", "password_hash": "AAAA"}), "user 'u'"),
        ("global_parameters", json!({"name": "cluster_name", "value": 7}), "is a string"),
        ("permissions", json!({"user": "ghost", "vhost": "v", "configure": "", "write": "", "read": ""}), "ghost"),
    ] {
        let mut definitions = json!({
            "users": [{"name": "ada", "password": "secret"}], "vhosts": [{"name": "v"}],
            "queues": [{"name": "q", "vhost": "v"}], "exchanges": [{"name": "x", "vhost": "v", "type": "x-consistent-hash"}],
            "bindings": [], "policies": [], "permissions": [], "global_parameters": [],
        });
        definitions[list].as_array_mut().unwrap().push(item);
        import(&broker, &definitions).assert_exit(69, words);
        assert_eq!(export(&broker), before);
    }
}

#[test]
fn what_cannot_be_honoured_is_named_and_the_rest_is_imported() {
    let broker = Broker::start();
    broker.ctl("declare queue old --ttl 1s");
    let done = import(
        &broker,
        &json!({
            "vhosts": [{"name": "kept", "tracing": true}],
            "parameters": [{"vhost": "/", "component": "shovel", "name": "to-dc2", "value": {"src-uri": "amqp://u:pw@h"}}],
            "policies": [{"vhost": "/", "name": "fed", "pattern": "", "definition": {"federation-upstream-set": "all", "max-length": 9}}],
            "queues": [{"vhost": "/", "name": "log", "type": "stream"}, {"vhost": "/", "name": "new"}, {"vhost": "/", "name": "old"}],
            "bindings": [{"vhost": "/", "source": "amq.fanout", "destination": "log", "destination_type": "queue"}],
        }),
    );
    for words in ["shovel 'to-dc2'", "federation-upstream-set", "queue 'log'", "queue 'old'"] {
        done.assert_exit(0, words);
    }
    done.assert_exit(0, "tracing of vhost 'kept'");
    assert!(!done.stderr.contains("pw@") && !broker.log().contains("pw@"));
    assert_eq!(broker.ctl("-s list_queues name policy"), "new\tfed\nold\tfed\n");
}

#[test]
fn an_imported_cluster_name_is_in_force_and_survives_a_crash() {
    let mut broker = Broker::start();
    import(&broker, &json!({"global_parameters": [{"name": "cluster_name", "value": "shop-eu"}]})).success();
    broker.crash_and_resume();
    assert!(broker.ctl("environment").contains("shop-eu"));
    assert_eq!(greeted_as(&broker), "shop-eu");

    broker.ctl("set_cluster_name shop-us");
    assert_eq!(broker.ctl_json("cluster_status")["cluster_name"], "shop-us");
    assert_eq!(greeted_as(&broker), "shop-us");
}

fn greeted_as(broker: &Broker) -> String {
    Raw::knock(broker).find(|method| match method {
        Method::ConnectionStart { server_properties, .. } => {
            Some(server_properties.get("cluster_name")?.as_str()?.into())
        }
        _ => None,
    })
}

#[test]
fn definitions_load_at_start_in_place_of_the_default_user() {
    let folder = tempfile::tempdir().unwrap();
    let users = json!({"users": [{"name": "ada", "password": "secret", "tags": "a, b"}], "vhosts": [{"name": "v"}]});
    fs::write(folder.path().join("1-users.json"), users.to_string()).unwrap();
    fs::write(folder.path().join("2-queues.json"), json!({"queues": [{"name": "q", "vhost": "v"}]}).to_string())
        .unwrap();
    let mut broker = Broker::with_config("rabbitmq.conf", &format!("load_definitions = {}", folder.path().display()));
    broker.ctl("delete_queue -p v q");
    broker.restart();
    assert_eq!(broker.ctl("-s list_users"), "ada\t[a, b]\n");
    assert_eq!(broker.ctl("-s list_queues -p v name"), "q\n");
}

#[test]
fn the_topology_check_names_each_kind_of_fault() {
    let broker = Broker::start();
    for line in [
        "declare exchange empty --type fanout",
        "declare exchange keyed --type direct --arg alternate-exchange=gone",
        "declare queue sound --dead-letter-exchange keyed --dead-letter-routing-key k",
        "declare queue missing --dead-letter-exchange absent",
        "declare queue unbound --dead-letter-exchange empty",
        "declare queue miskeyed --dead-letter-exchange keyed --dead-letter-routing-key other",
        "declare queue ping --ttl 1s --dead-letter-queue pong",
        "declare queue pong --ttl 1s --dead-letter-queue ping",
        "declare queue work --dead-letter-queue wait",
        "declare queue wait --ttl 1s --dead-letter-queue work",
        "declare queue bound",
        "bind keyed bound k",
    ] {
        broker.ctl(line);
    }
    let report = broker.try_ctl("check_topology --formatter json");
    assert_eq!(report.code, Some(1));
    let findings: Vec<Json> = serde_json::from_str(&report.stdout).unwrap();
    let mut names: Vec<_> = findings.iter().map(|finding| finding["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(names, ["keyed", "miskeyed", "missing", "ping", "pong", "unbound"]);
}
