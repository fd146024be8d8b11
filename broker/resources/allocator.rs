//! Having jemalloc return freed memory to the system, which is what lets an alarm clear by itself.

use tikv_jemalloc_ctl::{Access, Name, arenas, background_thread, epoch, max_background_threads, stats};

/// How long freed pages are kept for reuse.
const DECAY_MS: isize = 500;

/// The bytes that the program has allocated, and those that the allocator holds beyond that.
pub fn allocator_use() -> (u64, u64) {
    _ = epoch::advance();
    let [allocated, resident] =
        [stats::allocated::read(), stats::resident::read()].map(|bytes| bytes.unwrap_or(0) as u64);
    (allocated, resident.saturating_sub(allocated))
}

/// Without a thread of its own, jemalloc returns memory only while it is being called.
pub fn release_freed_memory_in_time() {
    set_decay("arenas", DECAY_MS);
    release_freed_memory();
    _ = max_background_threads::write(1).and_then(|()| background_thread::write(true));
}

/// Returns all freed pages now.
pub fn release_freed_memory() {
    for arena in (0..arenas::narenas::read().unwrap_or(0)).map(|number| format!("arena.{number}")) {
        // Setting no delay purges at once.
        set_decay(&arena, 0);
        set_decay(&arena, DECAY_MS);
    }
}

#[expect(unsafe_code, reason = "this control of jemalloc has no safe wrapper")]
fn set_decay(scope: &str, milliseconds: isize) {
    let key = format!("{scope}.dirty_decay_ms\0");
    // SAFETY: jemalloc(3) gives both forms of this key the type `ssize_t`, and any thread may write any value to them.
    let decay = unsafe { Name::<isize>::new(key.as_bytes()) };
    // This fails for an arena that has never been used.
    _ = decay.and_then(|decay| decay.write(milliseconds));
}
