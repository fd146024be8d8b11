//! The `x-delay` header of a message sent to a delayed exchange.

use crate::wire::{Properties, ValueRef};

pub const DELAY_HEADER: &str = "x-delay";

/// The delay that a message asks for, if positive. Any number or numeric string will do; fractions round up.
#[inline]
pub fn delay_ms(properties: &Properties<'_>) -> Option<u64> {
    let value = properties.header(DELAY_HEADER)?;
    let delay = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    (delay > 0.0 && delay.is_finite()).then(|| delay.ceil() as u64)
}

/// The header's value once the wait is over: negated, in 32 bits where it fits.
pub fn elapsed_delay(delay_ms: u64) -> ValueRef<'static> {
    let negated = 0i64.saturating_sub_unsigned(delay_ms);
    i32::try_from(negated).map_or(ValueRef::I64(negated), ValueRef::I32)
}
