//! Sizes and durations as they are typed, in any letter case.

use std::time::Duration;

use bytesize::ByteSize;

/// Bytes, such as `4096`, `10MB` or `1GiB`.
pub fn size(text: &str) -> Result<u64, &'static str> {
    let text = text.trim();
    // A bare `M` is a power of 1024 to RabbitMQ and of 1000 to most others.
    let clear = text.ends_with(|last: char| last.is_ascii_digit() || last.eq_ignore_ascii_case(&'b'));
    let size = text.parse::<ByteSize>().ok().filter(|_| clear);
    size.map(|size| size.as_u64()).ok_or("expected a size such as 4096, 10MB or 1GiB")
}

/// Such as `5s` or `1h30m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    // To humantime a capital M is a month.
    humantime::parse_duration(&text.to_lowercase()).map_err(|error| error.to_string())
}

/// A size as an AMQP argument holds it.
pub fn bytes(text: &str) -> Result<i64, &'static str> {
    size(text)?.try_into().map_err(|_| "that is too large")
}

/// A duration as an AMQP argument holds it.
pub fn millis(text: &str) -> Result<i64, String> {
    duration(text)?.as_nanos().div_ceil(1_000_000).try_into().map_err(|_| "that is too long".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_a_unit_and_never_rounds_to_zero() {
        assert_eq!(["300ms", "1h30m", "1us", "0"].map(|text| millis(text).unwrap()), [300, 5_400_000, 1, 0]);
        assert!(millis("5000").is_err());
    }

    #[test]
    fn letter_case_changes_nothing() {
        assert_eq!(["30M", "5S", "2MS"].map(|text| millis(text).unwrap()), [1_800_000, 5000, 2]);
        assert_eq!(["1kib", "1KIB", "1kb"].map(size), [Ok(1024), Ok(1024), Ok(1000)]);
    }

    #[test]
    fn a_size_whose_base_is_in_doubt_is_refused() {
        assert!(size("10M").is_err());
    }
}
