//! The broker's time line, on which every deadline is set.
//!
//! It advances with the monotonic clock while the broker runs and with the wall clock while it is stopped. So
//! setting the wall clock moves no deadline: it only changes the *skew* between the two, which is stored. It never
//! resumes before the last moment that the store has seen.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

/// A moment on the broker's time line, or a span of it.
pub type Micros = u64;

/// The deadline of what has none.
pub const NEVER: Micros = Micros::MAX;

/// A smaller difference is the ordinary steering of a clock, and not worth a write.
const NOTABLE_JUMP_MICROS: i64 = 100_000;

pub fn micros(span: Duration) -> Micros {
    span.as_micros().try_into().unwrap_or(NEVER)
}

pub struct Clock {
    /// Absent in a clock that moves only by [`Clock::advance`].
    started: Option<Instant>,
    origin: AtomicU64,
    skew: AtomicI64,
}

impl Clock {
    /// `skew` is how far the wall clock was ahead of the time line when the broker last ran.
    pub fn system(skew: i64) -> Self {
        Self { started: Some(Instant::now()), origin: wall().saturating_add_signed(-skew).into(), skew: skew.into() }
    }

    pub fn manual(now: Micros) -> Self {
        Self { started: None, origin: now.into(), skew: 0.into() }
    }

    #[inline]
    pub fn now(&self) -> Micros {
        self.origin.load(Relaxed) + self.started.map_or(0, |started| micros(started.elapsed()))
    }

    pub fn advance(&self, span: Micros) {
        self.origin.fetch_add(span, Relaxed);
    }

    /// Moves on to `moment`, if the wall clock says that it has yet to come. That clock is then wrong, and going by it
    /// would make every deadline late once it was corrected.
    pub fn resume_from(&self, moment: Micros) {
        let behind = moment.saturating_sub(self.now());
        self.advance(behind);
        self.skew.fetch_sub(behind.cast_signed(), Relaxed);
    }

    /// What the wall clock shows at `moment`, in microseconds since the Unix epoch.
    pub fn to_unix(&self, moment: Micros) -> u64 {
        moment.saturating_add_signed(self.skew.load(Relaxed))
    }

    /// The new skew, if the wall clock has been set since the last call.
    pub fn notice_jump(&self) -> Option<i64> {
        self.started?;
        self.compare_with(wall())
    }

    fn compare_with(&self, wall: u64) -> Option<i64> {
        let skew = wall.wrapping_sub(self.now()).cast_signed();
        let jumped = (skew - self.skew.load(Relaxed)).abs() >= NOTABLE_JUMP_MICROS;
        jumped.then(|| self.skew.store(skew, Relaxed)).map(|()| skew)
    }
}

fn wall() -> u64 {
    micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: u64 = 3_600_000_000;

    #[test]
    fn setting_the_wall_clock_changes_the_skew_and_not_the_time() {
        let clock = Clock::manual(10 * HOUR);
        assert_eq!(clock.compare_with(10 * HOUR + 5), None);
        assert_eq!(clock.compare_with(9 * HOUR), Some(-HOUR.cast_signed()));
        assert_eq!(clock.compare_with(9 * HOUR), None);
        assert_eq!((clock.now(), clock.to_unix(11 * HOUR)), (10 * HOUR, 10 * HOUR));
    }

    #[test]
    fn a_start_with_the_wall_clock_behind_delays_nothing_once_it_is_corrected() {
        let clock = Clock::manual(10 * HOUR);
        clock.resume_from(34 * HOUR);
        assert_eq!((clock.now(), clock.compare_with(10 * HOUR)), (34 * HOUR, None));
        assert_eq!((clock.compare_with(34 * HOUR), clock.now()), (Some(0), 34 * HOUR));
        clock.resume_from(HOUR);
        assert_eq!(clock.now(), 34 * HOUR);
    }

    #[test]
    fn a_restart_resumes_the_time_line_that_the_skew_describes() {
        let behind = wall() - Clock::system(HOUR.cast_signed()).now();
        assert_eq!((behind + HOUR / 2) / HOUR, 1);
    }
}
