//! Data folders written by releases, which every later one must open whole. They are never made again.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;

use lapin::types::AMQPValue;

use crate::harness::Broker;

fn open(fixture: &str) -> Broker {
    let mut broker = Broker::start();
    broker.kill();
    let data = broker.dir().join("data");
    fs::remove_dir_all(&data).unwrap();
    fs::create_dir(&data).unwrap();
    for file in
        fs::read_dir(format!("{}/tests/fixtures/{fixture}", env!("CARGO_MANIFEST_DIR"))).unwrap().map(Result::unwrap)
    {
        fs::copy(file.path(), data.join(file.file_name())).unwrap();
    }
    broker.resume();
    broker
}

/// The folder had the same things done to it twice: before a clean stop, and then before a kill. So each kind of
/// record is there once in the checkpoint and once in the journal, as the messages' bodies say.
#[tokio::test]
async fn format_1_opens_whole() {
    let mut broker = open("format-1");
    for _ in 0..2 {
        assert_eq!(broker.ctl("-s list_queues"), "counted\t2\nonce\t2\npurged\t0\nranked\t4\nwaiting\t2\n");
        assert_eq!(broker.ctl("-s list_queues -p shop name type policy"), "orders\tquorum\tcap\n");
        assert!(broker.ctl("-s list_bindings -p shop").contains("amq.topic\texchange\torders\tqueue\torder.#"));
        assert!(broker.ctl("-s list_vhost_limits -p shop").contains('7'));
        assert!(broker.ctl("-s list_users").contains("clerk\t[monitoring]"));
        assert_eq!(broker.ctl("-s list_permissions -p shop"), "clerk\t^orders\t.*\t.*\n");
        assert!(broker.ctl("-s list_user_topic_permissions clerk").contains(r"^order\."));
        broker.ctl("authenticate_user clerk sesame");
        let delayed = broker.ctl_json("list_delayed later");
        assert_eq!([&delayed[0]["message_id"], &delayed[1]["message_id"]], ["checkpointed", "journalled"]);
        broker.restart();
    }
    assert!(!broker.log().contains("damaged"));

    for key in ["checkpointed", "journalled", "new"] {
        broker.ctl(&format!("publish '' once {key} --message-id {key}"));
    }
    let client = broker.client().await;
    assert_eq!(client.drain("once").await, ["checkpointed", "journalled", "new"]);
    let large = |era| format!("{era} high {}", "x".repeat(33_000));
    let ranked = [large("checkpointed"), large("journalled"), "checkpointed low".into(), "journalled low".into()];
    assert!(client.drain("ranked").await == ranked);
    let twice_requeued = client.take("counted").await;
    let headers = twice_requeued.properties.headers().as_ref().unwrap().inner();
    assert_eq!(headers.get("x-delivery-count"), Some(&AMQPValue::LongLongInt(2)));
}

/// What format 2 added, once before a checkpoint and once after: marks in a segment, and a queue that is draining.
#[tokio::test]
async fn format_2_opens_whole() {
    let mut broker = open("format-2");
    broker.ctl("add_user guest guest");
    broker.ctl("set_permissions guest .* .* .*");
    let dead = broker.ctl("consume dead --count 2");
    assert_eq!(BTreeSet::from_iter(dead.lines()), ["checkpointed", "journalled"].into());
    broker.restart();
    let queues = broker.ctl("-s list_queues name messages_ready messages_delayed");
    assert_eq!(queues, "counted\t1\t0\ndead\t0\t0\nwaiting\t1\t2\n");

    let client = broker.client().await;
    assert_eq!(client.drain("waiting").await, ["c"]);
    let twice_requeued = client.take("counted").await;
    let headers = twice_requeued.properties.headers().as_ref().unwrap().inner();
    assert_eq!(headers.get("x-delivery-count"), Some(&AMQPValue::LongLongInt(2)));
    assert!(!broker.log().contains("damaged"));
}

/// Written with tiny blocks and files, so that it has index pages, keys on disk, shared bodies, several pieces of a block
/// and partial checkpoints. The second half of each queue is only in the journal, and the last run ended in a kill.
#[tokio::test]
async fn format_3_opens_whole() {
    let mut broker = open("format-3");
    broker.ctl("add_user guest guest");
    broker.ctl("set_permissions guest .* .* .*");
    for _ in 0..2 {
        let queues = broker.ctl("-s list_queues name messages_ready messages_delayed");
        for row in ["plain\t200\t0", "ranked\t2\t0", "keyed\t40\t0", "waiting\t0\t2", "counted\t2\t0"] {
            assert!(queues.lines().any(|line| line == row), "{row} is not in {queues}");
        }
        assert_eq!(broker.ctl_json("list_delayed later").as_array().unwrap().len(), 2);
        broker.crash_and_resume();
    }

    for key in ["2000", "2119", "none"] {
        broker.ctl(&format!("publish '' keyed {key} --message-id {key}"));
    }
    assert_eq!(broker.depth("keyed"), 41);
    let client = broker.client().await;
    let body = |id: u32, size: usize| format!("{id:04}").repeat(size / 4);
    let large = [body(1000, 33_000), body(1100, 33_000)];
    let half = |ids: Range<u32>, last: &String| ids.map(move |id| body(id, 100)).chain([last.clone()]);
    assert!(client.drain("plain").await == Vec::from_iter(half(1..101, &large[0]).chain(half(101..199, &large[1]))));
    assert!(client.drain("ranked").await == large);
    let requeued = client.take("counted").await;
    let headers = requeued.properties.headers().as_ref().unwrap().inner();
    assert_eq!((requeued.redelivered, headers.get("x-delivery-count")), (true, Some(&AMQPValue::LongLongInt(1))));
    assert!(!broker.log().contains("damaged"));
}

/// Release 0.1.0 stored a stream's policy, which it applied to a classic queue, and one that names the undeliverable
/// queue, which it did not apply.
#[test]
fn policies_keep_the_effect_that_they_had_until_they_are_changed() {
    let mut broker = open("policies-0.1.0");
    let set = |length| format!(r#"set_policy stream-cap '^classic$' '{{"max-age": "1D", "max-length": {length}}}'"#);
    for _ in 0..2 {
        assert_eq!(broker.ctl("-s list_queues name policy"), "classic\tstream-cap\nleveret.undeliverable\t\n");
        broker.ctl(&set(1));
        broker.crash_and_resume();
    }
    broker.try_ctl(&set(2)).assert_exit(0, "passed over");
    broker.crash_and_resume();
    assert_eq!(broker.ctl("-s list_queues name policy"), "classic\t\nleveret.undeliverable\t\n");
}
