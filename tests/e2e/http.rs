//! What the HTTP listener does beyond RabbitMQ's API, which tests/compat covers: its guards, sessions and additions.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

use crate::harness::{Broker, wait_for};

struct Answer {
    status: u16,
    head: String,
    body: String,
}

impl Answer {
    fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}

/// `request` is a method and a path. `headers` replace the usual ones of the same name.
fn send(broker: &Broker, request: &str, headers: &[&str], body: &str) -> Answer {
    let usual = ["Host: localhost".into(), "Connection: close".into(), format!("Content-Length: {}", body.len())];
    let is_given = |line: &str| headers.iter().any(|given| given.split(':').next() == line.split(':').next());
    let lines = usual.iter().map(String::as_str).filter(|line| !is_given(line)).chain(headers.iter().copied());
    let head = lines.collect::<Vec<_>>().join("\r\n");
    let (mut stream, mut text) = (TcpStream::connect(("127.0.0.1", broker.http_port)).unwrap(), String::new());
    stream.write_all(format!("{request} HTTP/1.1\r\n{head}\r\n\r\n{body}").as_bytes()).unwrap();
    stream.read_to_string(&mut text).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
}

fn basic(user: &str) -> String {
    format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("{user}:{user}")))
}

fn api(broker: &Broker, request: &str, body: Json) -> Json {
    let answer =
        send(broker, request, &[&basic("guest")], &body.as_object().map_or(String::new(), |_| body.to_string()));
    assert!(answer.status < 300, "{request}: {} {}", answer.status, answer.body);
    serde_json::from_str(&answer.body).unwrap_or_default()
}

fn get(broker: &Broker, path: &str) -> Json {
    api(broker, &format!("GET /api/{path}"), Json::Null)
}

fn message(key: &str, payload: &str, properties: Json) -> Json {
    json!({"routing_key": key, "payload": payload, "payload_encoding": "string", "properties": properties})
}

fn publish(broker: &Broker, queue: &str, payload: &str) {
    api(broker, "POST /api/exchanges/%2F/amq.default/publish", message(queue, payload, json!({})));
}

/// Returns the `Cookie` header.
fn log_in(broker: &Broker, user: &str) -> String {
    let answer = send(broker, "POST /login", &[], &format!("username={user}&password={user}"));
    let cookie = answer.header("set-cookie").unwrap();
    assert!(cookie.contains("; HttpOnly; SameSite="));
    format!("Cookie: {}", cookie.split(';').next().unwrap())
}

#[test]
fn another_site_cannot_act_through_a_browser() {
    let broker = Broker::start();
    for credentials in [log_in(&broker, "guest"), basic("guest")] {
        let put = |header| send(&broker, "PUT /api/queues/%2F/q", &[&credentials, header], "").status;
        let foreign =
            ["Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site", "Origin: null", "Origin: http://localhost:1"];
        assert_eq!(foreign.map(put), [403; 4]);
        assert_eq!(put("Host: rebound.example"), 401);
        assert_eq!(get(&broker, "queues/"), json!([]));
        assert_eq!(["Sec-Fetch-Site: same-origin", "Origin: http://localhost"].map(put), [201, 204]);
        broker.ctl("delete_queue q");
    }
    for (next, wanted) in [("/queues", "/queues"), ("//a.example", "/"), ("/%5Ca.example", "/"), ("/%09/a", "/")] {
        let answer = send(&broker, "POST /login", &[], &format!("username=guest&password=guest&next={next}"));
        assert_eq!(answer.header("location"), Some(wanted));
        assert!(answer.header("content-security-policy").unwrap().starts_with("default-src 'none'"));
    }
}

#[test]
fn a_session_ends_with_a_logout_a_new_password_or_the_loss_of_its_tag() {
    let broker = Broker::start();
    broker.ctl("add_user ann ann");
    assert_eq!(send(&broker, "POST /login", &[], "username=ann&password=ann").status, 401);
    for ending in ["", "set_user_tags ann", "change_password ann other"] {
        broker.ctl("set_user_tags ann management");
        let cookie = log_in(&broker, "ann");
        let statuses =
            || ["GET /queues", "GET /users", "GET /api/whoami"].map(|page| send(&broker, page, &[&cookie], "").status);
        assert_eq!(statuses(), [200, 401, 200]);
        match ending {
            "" => _ = send(&broker, "POST /logout", &[&cookie], ""),
            command => _ = broker.ctl(command),
        }
        assert_eq!(statuses(), [303, 303, 401], "after '{ending}'");
    }
}

#[test]
fn a_body_past_its_limit_is_refused_unread() {
    let broker = Broker::start();
    let publish = "POST /api/exchanges/%2F/amq.default/publish";
    for (request, limit) in [("POST /login", 16 << 10), ("PUT /api/queues/%2F/q", 1 << 20), (publish, 32 << 20)] {
        let answer = send(&broker, request, &[&basic("guest"), &format!("Content-Length: {}", limit + 1)], "");
        assert_eq!(answer.status, 413);
        assert!(answer.body.contains(&format!("limit of {limit} bytes")), "{}", answer.body);
    }
}

#[test]
fn metrics_pages_and_messages_are_shown_only_to_those_who_may_see_them() {
    let broker = Broker::start();
    for line in [
        "add_vhost theirs",
        "add_user ann ann",
        "set_user_tags ann management",
        "set_permissions -p theirs ann '' '' ''",
        "declare queue hidden",
        "declare queue -p theirs seen",
    ] {
        broker.ctl(line);
    }
    publish(&broker, "hidden", "secret");
    assert_eq!(send(&broker, "GET /metrics", &[], "").status, 401);
    let [all, own] = ["guest", "ann"].map(|user| send(&broker, "GET /metrics", &[&basic(user)], "").body);
    assert!(all.contains("\nrabbitmq_queue_messages_ready{vhost=\"/\",queue=\"hidden\"} 1\n"), "{all}");
    assert!(all.contains("\nrabbitmq_queues 2\n") && all.contains("le=\"+Inf\""), "{all}");
    assert!(own.contains("queue=\"seen\"") && !own.contains("hidden") && !own.contains("rabbitmq_queues "), "{own}");

    let as_ann = |request: &str| send(&broker, request, &[&basic("ann")], "");
    for page in ["/", "/queues", "/topology", "/dead-letters?name=hidden", "/dead-letters?vhost=/", "/api/bindings"] {
        let body = as_ann(&format!("GET {page}")).body;
        assert!(!body.contains(">hidden<") && !body.contains("\"hidden\"") && !body.contains("secret"), "{page}");
    }
    for request in [
        "GET /queue?vhost=/&name=hidden&peek=true",
        "GET /api/topology-check/%2F",
        "GET /api/queues/theirs/seen/messages",
        "GET /api/queues/theirs/seen/dead-letters",
        "POST /api/queues/theirs/seen/replay",
    ] {
        assert_eq!(as_ann(request).status, 401, "{request}");
    }
}

#[test]
fn dead_letters_are_peeked_grouped_replayed_and_moved() {
    let broker = Broker::start();
    let arguments = json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"});
    for queue in ["a", "b"] {
        api(&broker, &format!("PUT /api/queues/%2F/{queue}"), json!({"durable": true, "arguments": arguments}));
    }
    assert_eq!(get(&broker, "topology-check?columns=name"), json!([{"name": "a"}, {"name": "b"}]));
    broker.ctl("declare queue dead");
    for (dead, queue) in (1..).zip(["a", "b"]) {
        publish(&broker, queue, queue);
        let reject = json!({"count": 1, "ackmode": "reject_requeue_false"});
        api(&broker, &format!("POST /api/queues/%2F/{queue}/get"), reject);
        broker.await_depth("dead", dead);
    }
    let peeked = get(&broker, "queues/%2F/dead/messages");
    assert_eq!([&peeked[0]["payload"], &peeked[1]["payload"]], ["a", "b"]);
    assert_eq!(get(&broker, "queues/%2F/dead/messages"), peeked);
    let groups = get(&broker, "queues/%2F/dead/dead-letters");
    assert_eq!([&groups[1]["queue"], &groups[1]["reason"]], ["b", "rejected"]);

    let replay = "POST /api/queues/%2F/dead/replay";
    assert_eq!(send(&broker, replay, &[&basic("guest")], r#"{"diedin": "b"}"#).status, 400);
    assert_eq!(api(&broker, replay, json!({"dry_run": true}))["moved"], json!({"a": 1, "b": 1}));
    assert_eq!(api(&broker, replay, json!({"died_in": "b"}))["moved"], json!({"b": 1}));
    assert_eq!(api(&broker, "POST /api/queues/%2F/dead/move", json!({"to": "b"}))["moved"], json!({"b": 1}));
    assert_eq!(["a", "b", "dead"].map(|queue| broker.depth(queue)), [0, 2, 0]);
}

#[test]
fn delayed_messages_are_listed_and_cancelled() {
    let broker = Broker::start();
    let delayed = json!({"type": "x-delayed-message", "arguments": {"x-delayed-type": "direct"}});
    api(&broker, "PUT /api/exchanges/%2F/later", delayed);
    for id in ["a", "b"] {
        let properties = json!({"message_id": id, "headers": {"x-delay": 3_600_000}});
        api(&broker, "POST /api/exchanges/%2F/later/publish", message("k", id, properties));
    }
    let cancel = "DELETE /api/exchanges/%2F/later/delayed";
    assert_eq!(send(&broker, cancel, &[&basic("guest")], "").status, 400);
    assert_eq!(api(&broker, &format!("{cancel}?message_id=a"), Json::Null), json!({"cancelled": 1}));
    let left = get(&broker, "exchanges/%2F/later/delayed");
    assert!(left[0]["payload"] == "b" && left[0]["due_at"].as_u64() > left[0]["published_at"].as_u64(), "{left}");
}

#[test]
fn rates_are_sampled_and_an_alarm_refuses_a_publish() {
    let broker = Broker::start();
    broker.ctl("declare queue q");
    wait_for("a publish rate", || {
        publish(&broker, "q", "x");
        let rate = |path| get(&broker, path)["message_stats"]["publish_details"]["rate"].as_f64();
        (rate("queues/%2F/q") > Some(0.0) && rate("overview") > Some(0.0)).then_some(())
    });
    broker.ctl("set_vm_memory_high_watermark 0");
    let body = message("q", "x", json!({})).to_string();
    let answer = send(&broker, "POST /api/exchanges/%2F//publish", &[&basic("guest")], &body);
    assert!(answer.status == 503 && answer.body.contains("memory alarm"), "{}", answer.body);
}

#[test]
fn limits_topic_permissions_and_the_cluster_name_are_set_and_cleared() {
    let broker = Broker::start();
    let topic = json!({"user": "guest", "vhost": "/", "exchange": "amq.topic", "write": "^a", "read": ""});
    let limit = || json!({"value": 5});
    for (list, item, body, listed) in [
        ("vhost-limits", "%2F/max-queues", limit(), json!({"vhost": "/", "value": {"max-queues": 5}})),
        ("user-limits", "guest/max-channels", limit(), json!({"user": "guest", "value": {"max-channels": 5}})),
        ("topic-permissions", "%2F/guest", topic.clone(), topic),
    ] {
        api(&broker, &format!("PUT /api/{list}/{item}"), body);
        assert_eq!(get(&broker, list), json!([listed]));
        api(&broker, &format!("DELETE /api/{list}/{item}"), Json::Null);
        assert_eq!(get(&broker, list), json!([]));
    }
    api(&broker, "PUT /api/cluster-name", json!({"name": "shop"}));
    assert_eq!(get(&broker, "overview?columns=cluster_name"), json!({"cluster_name": "shop"}));
}
