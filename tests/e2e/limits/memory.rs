//! What connections may hold outside any queue.

use leveret::wire::{Method, frame};

use super::{Capped, MIB, SMALL_MESSAGES};
use crate::harness::wait_until;
use crate::raw::{FRAME_MAX, NO_PROPERTIES, Raw, encoded, message, part_of_message};

#[test]
fn no_memory_is_reserved_for_bodies_that_are_only_announced() {
    let broker = Capped::start(0, "");
    let mut raw = Raw::open(&broker, 2047);
    (2..=2047).for_each(|channel| raw.write(&part_of_message(channel, "q", NO_PROPERTIES, 128 << 20, 1)));
    raw.sync();
    broker.assert_unharmed();
}

#[test]
fn little_is_reserved_ahead_of_many_bodies() {
    let broker = Capped::start(280, "vm_memory_high_watermark.absolute = '256MiB'");
    let mut raw = Raw::open(&broker, 257);
    (2..=257).for_each(|channel| raw.write(&part_of_message(channel, "q", NO_PROPERTIES, 128 << 20, 120_000)));
    raw.sync();
    broker.assert_unharmed();
}

#[test]
fn half_sent_bodies_are_bounded_across_channels() {
    let broker = Capped::start(350, SMALL_MESSAGES);
    let mut raw = Raw::open(&broker, 258);
    let all_but_a_byte = |channel| part_of_message(channel, "q", NO_PROPERTIES, MIB as u64, MIB - 1);
    (2..=257).for_each(|channel| raw.write(&all_but_a_byte(channel)));
    raw.sync();
    raw.write(&all_but_a_byte(258));
    raw.expect_close(506, "unfinished messages");
    broker.assert_unharmed();
}

#[test]
fn half_sent_bodies_are_bounded_across_connections() {
    let broker = Capped::start(350, "max_message_size = '1MiB'\nvm_memory_high_watermark.absolute = '257MiB'");
    let [mut first, mut second] = [(); 2].map(|()| Raw::open(&broker, 201));
    // All are begun first, because the alarm that they raise parks any new publish.
    for raw in [&mut first, &mut second] {
        (2..=201).for_each(|channel| raw.write(&part_of_message(channel, "q", NO_PROPERTIES, MIB as u64, 0)));
        raw.sync();
    }
    let all_but_a_byte = |channel| encoded(|out| frame::write_body(channel, &vec![0; MIB - 1], FRAME_MAX, out));
    for (raw, count) in [(&mut first, 200), (&mut second, 56)] {
        (2..2 + count).for_each(|channel| raw.write(&all_but_a_byte(channel)));
        raw.sync();
    }
    second.write(&all_but_a_byte(58));
    second.expect_close(506, "in this broker");
    first.sync();
    drop(first);
    broker.assert_unharmed();
}

#[test]
fn an_uncommitted_transaction_is_bounded() {
    let broker = Capped::start(350, SMALL_MESSAGES);
    let (mut raw, message) = (Raw::open(&broker, 1), message("q", MIB));
    raw.declare("q", &[]);
    raw.send(1, Method::TxSelect);
    (0..256).for_each(|_| raw.write(&message));
    raw.sync();
    raw.write(&message);
    raw.expect_close(506, "uncommitted transactions");
    assert_eq!(broker.depth("q"), 0);
    broker.assert_unharmed();
}

#[test]
fn uncommitted_transactions_are_bounded_across_connections() {
    let broker = Capped::start(176, "vm_memory_high_watermark.absolute = '256MiB'");
    let [mut first, mut second] = [(); 2].map(|()| Raw::open(&broker, 1));
    let message = message("q", MIB);
    for (raw, count) in [(&mut first, 60), (&mut second, 3)] {
        raw.declare("q", &[]);
        raw.send(1, Method::TxSelect);
        (0..count).for_each(|_| raw.write(&message));
        raw.sync();
    }
    second.write(&message);
    second.expect_close(506, "in this broker");
    first.send(1, Method::TxCommit);
    first.expect("tx.commit_ok");
    assert_eq!(broker.depth("q"), 60);
    broker.assert_unharmed();
}

#[test]
fn a_blocked_publisher_is_read_only_so_far() {
    let broker = Capped::start(16, "");
    let mut raw = Raw::open(&broker, 1);
    raw.declare("q", &[]);
    raw.sync();
    broker.ctl("set_vm_memory_high_watermark 0");
    raw.expect_stall(&message("q", 1000), 100 * MIB);
    wait_until("the publisher to block", || broker.ctl("-s list_connections state") == "blocked\n");
    assert_eq!(broker.depth("q"), 0);
    broker.ctl("set_vm_memory_high_watermark 0.4");
    wait_until("the parked messages", || broker.depth("q") > 0);
    broker.assert_unharmed();
}

#[test]
fn the_publishes_of_clients_that_hang_up_while_blocked_are_kept_within_a_bound() {
    const CLIENTS: u64 = 300;
    let broker = Capped::start(128, "vm_memory_high_watermark.absolute = '2GiB'");
    broker.ctl("declare queue q --arg x-queue-mode=lazy");
    broker.ctl("set_disk_free_limit 1000000GB");
    let message = message("q", 240 << 10);
    (0..CLIENTS).for_each(|_| Raw::open(&broker, 1).write(&message));
    wait_until("the clients to go", || broker.ctl("-s list_connections").is_empty());
    assert_eq!(broker.depth("q"), 0);

    // Each counts for its frames and 16 KiB.
    let kept = (64 * MIB / (message.len() + (16 << 10))) as u64;
    let dropped = || broker.log().matches("no room to keep its publishes").count() as u64;
    wait_until("the rest to be logged", || dropped() == CLIENTS - kept);
    broker.ctl("set_disk_free_limit 1MB");
    broker.await_depth("q", kept);
    broker.assert_unharmed();
}
