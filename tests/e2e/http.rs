//! What the HTTP listener does beyond RabbitMQ's API, which tests/compat covers: its guards, sessions and additions.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

use crate::harness::{Broker, wait_for, wait_until};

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
fn ask(broker: &Broker, request: &str, headers: &[&str], body: &str) -> TcpStream {
    let usual = ["Host: localhost".into(), "Connection: close".into(), format!("Content-Length: {}", body.len())];
    let is_given = |line: &str| headers.iter().any(|given| given.split(':').next() == line.split(':').next());
    let lines = usual.iter().map(String::as_str).filter(|line| !is_given(line)).chain(headers.iter().copied());
    let head = lines.collect::<Vec<_>>().join("\r\n");
    let mut stream = TcpStream::connect(("127.0.0.1", broker.http_port)).unwrap();
    stream.write_all(format!("{request} HTTP/1.1\r\n{head}\r\n\r\n{body}").as_bytes()).unwrap();
    stream
}

fn answer(mut stream: TcpStream) -> Answer {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
}

fn send(broker: &Broker, request: &str, headers: &[&str], body: &str) -> Answer {
    answer(ask(broker, request, headers, body))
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

fn add_user(broker: &Broker, name: &str, tags: &str) {
    api(broker, &format!("PUT /api/users/{name}"), json!({"password": name, "tags": tags}));
    broker.ctl(&format!("set_permissions {name} .* .* .*"));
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
    let unfinished = [&basic("guest"), "Content-Length: 30000000"];
    let half_sent = ask(&broker, "POST /api/exchanges/%2F/amq.default/publish", &unfinished, "");
    broker.ctl("set_vm_memory_high_watermark 0");
    assert_eq!(answer(half_sent).status, 503);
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
    assert_eq!(get(&broker, "global-parameters"), json!([{"name": "cluster_name", "value": "shop"}]));
}

#[test]
fn limits_and_operator_policies_are_listed_as_parameters_to_policymakers_who_see_their_vhost() {
    let broker = Broker::start();
    add_user(&broker, "ann", "policymaker");
    add_user(&broker, "bob", "management");
    broker.ctl("add_vhost other");
    broker.ctl(r#"set_operator_policy cap '' '{"max-length": 3}'"#);
    broker.ctl(r#"set_vhost_limits -p other '{"max-queues": 5}'"#);
    let limits = json!({"vhost": "other", "component": "vhost-limits", "name": "limits", "value": {"max-queues": 5}});
    assert_eq!(get(&broker, "parameters/vhost-limits/other/limits"), limits);
    assert_eq!(get(&broker, "parameters/vhost-limits"), json!([limits]));
    assert_eq!(get(&broker, "parameters/shovel/%2F"), json!([]));
    let lift = send(&broker, "DELETE /api/parameters/operator_policy/%2F/cap", &[&basic("ann")], "");
    assert_eq!(lift.status, 401);
    let [ann, bob] = ["ann", "bob"].map(|user| send(&broker, "GET /api/parameters?columns=name", &[&basic(user)], ""));
    assert_eq!((&*ann.body, bob.status), (r#"[{"name":"cap"}]"#, 401));
}

#[test]
fn messages_counts_those_that_wait_for_a_retry_wherever_it_is_shown() {
    let broker = Broker::start();
    broker.ctl("declare queue q --retry-min 1h");
    publish(&broker, "q", "a");
    publish(&broker, "q", "b");
    api(&broker, "POST /api/queues/%2F/q/get", json!({"count": 1, "ackmode": "reject_requeue_true"}));
    let queue = get(&broker, "queues/%2F/q");
    assert_eq!([&queue["messages_ready"], &queue["messages_delayed"]], [1, 1]);
    for totals in [&queue, &get(&broker, "vhosts/%2F"), &get(&broker, "overview")["queue_totals"]] {
        assert_eq!(totals["messages"], broker.depth("q"));
    }
    let metrics = send(&broker, "GET /metrics", &[&basic("guest")], "").body;
    assert!(metrics.contains("\nrabbitmq_queue_messages{vhost=\"/\",queue=\"q\"} 2\n"), "{metrics}");
}

#[test]
fn scans_of_a_long_queue_hold_up_neither_listings_nor_a_scan_of_a_short_one() {
    let broker = Broker::start();
    broker.ctl("declare queue long");
    broker.ctl("declare queue short");
    broker.pipe_to_ctl("publish '' long --lines", "x\n".repeat(200_000).as_bytes()).success();
    publish(&broker, "short", "x");
    let is_unanswered = |scan: &&TcpStream| {
        scan.set_nonblocking(true).unwrap();
        scan.peek(&mut [0]).is_err()
    };
    let others_overtake = |_| {
        let scans = [(); 12].map(|()| ask(&broker, "GET /dead-letters?vhost=/&name=long", &[&basic("guest")], ""));
        for request in ["GET /metrics", "GET /api/queues", "GET /dead-letters?vhost=/&name=short"] {
            assert_eq!(send(&broker, request, &[&basic("guest")], "").status, 200);
        }
        scans.iter().filter(is_unanswered).count() > scans.len() / 2
    };
    // The scans may all end while this thread is not running.
    assert!((0..10).any(others_overtake));
}

#[test]
fn replies_that_are_left_unread_are_cut_off_and_others_come_whole() {
    let broker = Broker::start();
    broker.ctl("declare queue q");
    broker.pipe_to_ctl("publish '' q", &vec![b'x'; 24 << 20]).success();
    broker.ctl("set_vm_memory_high_watermark absolute 512MiB");
    let [oldest, _a, _b, _c, _d, _e, newest] = [(); 7].map(|()| {
        let stream = ask(&broker, "GET /api/queues/%2F/q/messages", &[&basic("guest")], "");
        stream.peek(&mut [0]).unwrap();
        stream
    });
    let is_whole = |answer: Answer| answer.header("content-length") == Some(&answer.body.len().to_string());
    assert_eq!([oldest, newest].map(answer).map(is_whole), [false, true]);
}

#[test]
fn messages_that_a_get_has_removed_wait_for_their_reader_and_no_more_are_removed_meanwhile() {
    let broker = Broker::start();
    broker.ctl("declare queue q");
    (0..3).for_each(|_| _ = broker.pipe_to_ctl("publish '' q", &vec![b'x'; 33 << 20]).success());
    broker.ctl("set_vm_memory_high_watermark absolute 512MiB");
    let replies = [(); 3].map(|()| {
        let body = json!({"count": 1, "ackmode": "ack_requeue_false"}).to_string();
        let stream = ask(&broker, "POST /api/queues/%2F/q/get", &[&basic("guest")], &body);
        stream.peek(&mut [0]).unwrap();
        stream
    });
    let outcome = |answer: Answer| (answer.status, answer.body.len() > 33 << 20);
    assert_eq!(replies.map(answer).map(outcome), [(200, true), (200, true), (503, false)]);
    assert_eq!(broker.ctl("-s list_queues messages"), "1\n");
}

#[test]
fn a_publish_is_refused_for_its_properties_as_over_amqp() {
    let broker = Broker::start();
    add_user(&broker, "ann", "management");
    add_user(&broker, "bob", "management,impersonator");
    for (user, properties, status) in [
        ("ann", json!({"user_id": "guest"}), 400),
        ("bob", json!({"user_id": "guest"}), 200),
        ("ann", json!({"app_id": "x".repeat(256)}), 400),
        ("ann", json!({"headers": {"many": vec![0; 1 << 19]}}), 413),
        ("ann", json!([]), 200),
    ] {
        let body = message("q", "x", properties).to_string();
        assert_eq!(send(&broker, "POST /api/exchanges/%2F/amq.default/publish", &[&basic(user)], &body).status, status);
    }
}

#[test]
fn a_move_stops_when_its_caller_loses_a_permission() {
    let broker = Broker::start();
    add_user(&broker, "ann", "management");
    broker.ctl("declare queue from");
    broker.ctl("declare queue to");
    broker.pipe_to_ctl("publish '' from --lines", "x\n".repeat(1000).as_bytes()).success();
    let moving = ask(&broker, "POST /api/queues/%2F/from/move", &[&basic("ann")], r#"{"to": "to", "rate": 10}"#);
    wait_until("the move to begin", || broker.depth("to") > 0);
    broker.ctl("set_permissions ann .* .* ''");
    assert_eq!(answer(moving).status, 401);
    assert!(broker.depth("from") > 0 && broker.depth("from") + broker.depth("to") == 1000);
}

#[test]
fn histories_that_a_client_wrote_cannot_swell_a_summary_or_a_replay() {
    let broker = Broker::start();
    broker.ctl("declare queue dead --transient");
    for queue in (0..120).map(|number| format!("gone-{number}")).chain(["x".repeat(256)]) {
        let properties = json!({"headers": {"x-death": [{"queue": queue, "reason": "expired"}]}});
        api(&broker, "POST /api/exchanges/%2F/amq.default/publish", message("dead", "x", properties));
    }
    let groups = get(&broker, "queues/%2F/dead/dead-letters");
    assert_eq!((groups.as_array().unwrap().len(), &groups[0]["queue"]), (121, &json!("")));
    let stranded = &api(&broker, "POST /api/queues/%2F/dead/replay", json!({}))["stranded"];
    assert_eq!((stranded.as_object().unwrap().len(), &stranded["other reasons"]), (101, &json!(21)));
}

#[test]
fn an_import_into_one_vhost_names_what_it_passes_over() {
    let broker = Broker::start();
    let definitions = json!({
        "metadata": {"protected_from_deletion": true},
        "global_parameters": [{"name": "cluster_name", "value": "shop"}],
        "queues": [{"name": "q"}],
    });
    let report = api(&broker, "POST /api/definitions/%2F?report=true", definitions);
    assert_eq!(report["imported"], json!({"queues": 1}));
    assert!(["'metadata'", "'global_parameters'"].iter().all(|key| report["warnings"].to_string().contains(key)));
}
