//! The production store and queues on a seeded, failing disk, against a model.
//!
//! `SEEDS=0..20000 cargo test --profile quick --test simulation` runs any range of seeds.

mod audit;
mod clients;
mod cost;
mod damage;
mod deletion;
mod disk;
mod fan_out;
mod follower;
mod keys;
mod model;
mod retries;
mod rig;
mod space;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;
use std::thread;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return 0..300 };
    let bounds = text.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    bounds.expect("SEEDS is a range such as 0..20000")
}

fn fails(seed: u64, dropped_sync: Option<&'static str>) -> bool {
    catch_unwind(|| world::run(seed, dropped_sync)).is_err()
}

#[test]
fn no_crash_or_disk_fault_breaks_a_promise() {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let failures =
        |offset| Vec::from_iter(seeds().skip(offset).step_by(threads).filter(|seed| fails(*seed, None)).take(5));
    let failed: Vec<_> = thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|offset| scope.spawn(move || failures(offset))).collect();
        running.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(failed.is_empty(), "seeds {failed:?} fail");
}

#[test]
fn the_simulation_notices_when_any_one_kind_of_sync_is_removed() {
    for target in ["journal-", "segment-", "checkpoint", "."] {
        assert!((0..100).any(|seed| fails(seed, Some(target))), "nothing broke without syncs of {target}");
    }
}
