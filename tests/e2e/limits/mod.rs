//! Each limit of docs/limits.md, passed on purpose, against a broker that dies if it takes too much memory or time.

mod counts;
mod memory;
mod operators;
mod sizes;
mod slow_clients;

use std::ops::Deref;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Instant;

use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::harness::{Broker, PATIENCE};
use crate::raw::{NO_PROPERTIES, Raw, message, part_of_message};

const MIB: usize = 1 << 20;
const SMALL_MESSAGES: &str = "max_message_size = '1MiB'\nvm_memory_high_watermark.absolute = '2GiB'";
/// What a debug build needs for its threads' stacks, itself and a few ordinary clients.
const BASE_MIB: usize = 72;

/// A broker under RLIMIT_DATA, which counts every writable private page, touched or not, and under a deadline.
struct Capped {
    broker: Broker,
    deadline: Instant,
    /// Dropping it calls off the kill.
    watchdog: mpsc::Sender<()>,
}

impl Capped {
    fn start(extra_mib: usize, settings: &str) -> Self {
        Self::launch(extra_mib, "", settings)
    }

    fn with_descriptors(limit: u32, settings: &str) -> Self {
        Self::launch(0, &format!("ulimit -n {limit}"), settings)
    }

    fn launch(extra_mib: usize, more_limits: &str, settings: &str) -> Self {
        // Left alone, jemalloc keeps all the address space that it ever had, and both follow the number of cores.
        let prelude = format!(
            "export _RJEM_MALLOC_CONF=retain:false,narenas:2 TOKIO_WORKER_THREADS=2
             ulimit -c 0
             ulimit -d {}
             {more_limits}",
            (BASE_MIB + extra_mib) << 10
        );
        let (broker, deadline) = (Broker::after_shell(&prelude, settings), Instant::now() + PATIENCE);
        Self { watchdog: kill_at(deadline, &broker), broker, deadline }
    }

    fn restart(&mut self) {
        self.broker.restart();
        self.watchdog = kill_at(self.deadline, &self.broker);
    }

    /// Checks that the broker has outlived both caps, and still serves a new client.
    #[track_caller]
    fn assert_unharmed(&self) {
        let mut raw = Raw::open(self, 1);
        raw.declare("unharmed", &[]);
        raw.consume("unharmed");
        raw.write(&message("unharmed", 1));
        raw.expect("basic.deliver");
    }
}

impl Deref for Capped {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        &self.broker
    }
}

fn kill_at(deadline: Instant, broker: &Broker) -> mpsc::Sender<()> {
    let (process, (watchdog, called_off)) = (pidfd_open(broker.pid(), PidfdFlags::empty()).unwrap(), mpsc::channel());
    thread::spawn(move || {
        if called_off.recv_timeout(deadline.saturating_duration_since(Instant::now())) == Err(RecvTimeoutError::Timeout)
        {
            eprintln!("the test has passed its deadline, so the broker is killed");
            _ = pidfd_send_signal(process, Signal::KILL);
        }
    });
    watchdog
}

#[test]
fn the_cap_kills_a_broker_that_only_reserves_too_much() {
    let mut capped = Capped::start(0, "vm_memory_high_watermark.absolute = '8GiB'");
    let mut raw = Raw::open(&capped, 8);
    // Some 17 MiB arrive, for which the broker may reserve up to 16 times as much.
    for channel in 1..=8 {
        _ = std::io::Write::write_all(
            &mut raw.socket,
            &part_of_message(channel, "q", NO_PROPERTIES, 128 << 20, 2 * MIB + MIB / 8),
        );
    }
    assert!(!capped.broker.wait().success());
    assert!(capped.log().contains("memory allocation of"));
}

#[test]
fn the_deadline_kills_a_broker() {
    let mut broker = Broker::start();
    let _watchdog = kill_at(Instant::now(), &broker);
    assert!(!broker.wait().success());
}
