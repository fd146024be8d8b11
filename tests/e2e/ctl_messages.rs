//! Messages that pass through `ctl`: none is lost, repeated or reordered, however the command ends.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    process::Stdio,
};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Broker, signal, text, wait_until};

fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

fn with_queue(flags: &str) -> Broker {
    let broker = Broker::start();
    broker.ctl(&format!("declare queue q {flags}"));
    broker
}

#[test]
fn lines_come_back_in_order_after_a_crash() {
    let mut broker = with_queue("");
    assert_eq!(
        broker.pipe_to_ctl("publish '' q --lines", numbers(0..50_000).as_bytes()).success(),
        "Published 50000 messages\n"
    );
    broker.crash_and_resume();
    assert!(broker.ctl("consume q --count 30000") == numbers(0..30_000));
    assert!(broker.ctl("consume q --until-empty") == numbers(30_000..50_000));
    assert_eq!(broker.depth("q"), 0);
}

#[test]
fn a_large_binary_body_passes_through_unchanged() {
    let broker = with_queue("");
    let body: Vec<u8> = (0..10_000_000_u32).map(|index| (index % 251) as u8).collect();
    broker.pipe_to_ctl("publish '' q", &body).success();
    let output = broker.ctl_command().args(["consume", "q", "--count", "1", "--no-newline"]).output().unwrap();
    assert!(output.status.success() && output.stdout == body);
}

#[tokio::test]
async fn flags_become_properties_that_a_client_sees() {
    let broker = with_queue("");
    broker.ctl("publish '' q hello -H region=eu --message-id 17 --ttl 1h --content-type text/plain");
    let peeked = &broker.ctl_json("peek q")[0];
    assert_eq!((&peeked["payload"], &peeked["headers"]), (&json!("hello"), &json!({"region": "eu"})));

    let properties = broker.client().await.take("q").await.properties;
    assert_eq!(properties.headers().as_ref().unwrap().inner()["region"], text("eu"));
    assert_eq!((properties.message_id(), properties.expiration()), (&Some("17".into()), &Some("3600000".into())));
    assert_eq!(properties.delivery_mode(), &Some(2));
}

#[test]
fn consume_with_a_count_touches_no_other_message() {
    let broker = with_queue("");
    broker.pipe_to_ctl("publish '' q --lines", b"one\ntwo\n").success();
    assert_eq!(broker.ctl("consume q --count 1"), "one\n");
    let next = broker.ctl_json("consume q --count 1");
    assert_eq!((&next["payload"], &next["redelivered"]), (&json!("two"), &json!(false)));
    broker.try_ctl("consume q --count 1 --timeout 0.05").assert_exit(75, "0 of 1 message");
}

#[test]
fn consume_keeps_what_it_could_not_write() {
    let broker = with_queue("");
    broker.ctl("publish '' q kept");
    let full = File::options().write(true).open("/dev/full").unwrap();
    let output = broker.ctl_command().args(["consume", "q"]).stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(74));
    assert_eq!(broker.ctl("consume q --until-empty"), "kept\n");
}

#[test]
fn a_line_flows_through_while_both_pipes_are_open_and_an_interrupt_repeats_nothing() {
    let broker = with_queue("");
    let mut consumer = broker.ctl_command().args(["consume", "q", "-t", "60"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut publisher =
        broker.ctl_command().args(["-q", "publish", "", "q", "--lines"]).stdin(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(consumer.stdout.take().unwrap()).lines();
    for line in ["one", "two"] {
        writeln!(publisher.stdin.as_ref().unwrap(), "{line}").unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), line);
    }
    signal(&consumer, Signal::INT);
    assert!(consumer.wait().unwrap().success() && publisher.wait().unwrap().success());
    assert_eq!(broker.depth("q"), 0);
}

#[test]
fn publish_fails_unless_every_message_is_taken() {
    let broker = with_queue("--max-length 2 --overflow reject-publish");
    broker.try_ctl("publish amq.direct nobody x").assert_exit(65, "nobody");
    broker.try_ctl("publish absent q x").assert_exit(65, "absent");
    broker.try_ctl("publish '' q x --delay 1h").assert_exit(65, "does not delay");
    broker.pipe_to_ctl("publish '' q --lines", b"1\n2\n3\n").assert_exit(69, "refused 1 message");
    assert_eq!(broker.ctl("consume q --until-empty"), "1\n2\n");
}

#[test]
fn publish_waits_out_an_alarm_and_says_so() {
    let broker = with_queue("");
    broker.ctl("set_vm_memory_high_watermark 0");
    let mut publisher =
        broker.ctl_command().args(["-q", "publish", "", "q", "x", "-t", "60"]).stderr(Stdio::piped()).spawn().unwrap();
    let warning = BufReader::new(publisher.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(warning.contains("low on memory"), "{warning}");
    assert_eq!(broker.depth("q"), 0);
    broker.ctl("set_vm_memory_high_watermark 0.9");
    assert!(publisher.wait().unwrap().success());
    assert_eq!(broker.depth("q"), 1);
}

#[test]
fn move_takes_only_the_messages_selected() {
    let broker = with_queue("");
    broker.ctl("declare queue parked");
    for (body, shard) in [("a", 7), ("b", 8), ("c", 7), ("d", 7)] {
        broker.ctl(&format!("publish '' q {body} -H shard={shard}"));
    }
    assert_eq!(broker.ctl("move q parked -H shard=7 --count 2"), "Moved 2 messages to 'parked'\n");
    assert_eq!(broker.ctl("consume parked --until-empty"), "a\nc\n");
    assert_eq!(broker.ctl("consume q --until-empty"), "b\nd\n");
}

#[test]
fn an_interrupted_move_leaves_each_message_in_one_place() {
    let broker = with_queue("");
    broker.ctl("declare queue parked");
    broker.pipe_to_ctl("publish '' q --lines", numbers(0..10_000).as_bytes()).success();
    let mut command = broker.ctl_command();
    let mover = command
        .args(["move", "q", "parked", "--rate", "100"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    wait_until("the move to start", || broker.depth("parked") > 0);
    signal(&mover, Signal::INT);
    assert_eq!(mover.wait_with_output().unwrap().status.code(), Some(130));
    assert!(broker.depth("q") > 0);

    broker.ctl("move q parked");
    broker.await_depth("q", 0);
    let mut moved: Vec<u32> =
        broker.ctl("consume parked --until-empty").lines().map(|line| line.parse().unwrap()).collect();
    moved.sort_unstable();
    assert!(moved.into_iter().eq(0..10_000));
}

#[test]
fn a_dead_letter_whose_queue_is_gone_stays_and_is_reported() {
    let broker = with_queue("");
    broker.ctl("declare queue short --ttl 1ms --dead-letter-queue q");
    broker.ctl("publish '' short late");
    broker.await_depth("q", 1);
    broker.ctl("delete_queue short");
    assert_eq!(broker.ctl_json("peek q")[0]["deaths"][0]["reason"], "expired");
    broker.try_ctl("replay q").assert_exit(69, "short");
    assert_eq!(broker.depth("q"), 1);
}
