//! Sizes, durations and the other kinds of value, read the same way from a file, a flag or a command.
//!
//! An error says what was given and what would do.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;

/// Bytes. As in RabbitMQ, `MB` is a power of 1000, while `MiB` and a bare `M` are powers of 1024.
pub fn size(text: &str) -> Result<u64, String> {
    let mut spelled = text.trim().to_ascii_lowercase();
    if spelled.ends_with(['k', 'm', 'g', 't', 'p']) {
        spelled.push('i');
    }
    let has_unit = spelled.ends_with(char::is_alphabetic);
    match spelled.parse::<ByteSize>() {
        // Without a unit, 0.4 is far more likely a misplaced fraction than a wish for no bytes.
        Ok(ByteSize(bytes)) if bytes < u64::MAX && (has_unit || !spelled.contains('.')) => Ok(bytes),
        _ => Err(format!("{text:?} is not a size; write bytes, or a number and a unit such as 50MB, 1.5GB or 2GiB")),
    }
}

/// A number from 0 to 1.
pub fn fraction(text: &str) -> Result<f64, String> {
    factor(text).ok().filter(|&value| value <= 1.0).ok_or_else(|| format!("{text:?} is not a fraction from 0 to 1"))
}

/// A number that is not negative.
pub fn factor(text: &str) -> Result<f64, String> {
    let value = text.trim().parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0);
    value.ok_or_else(|| format!("{text:?} is not a number of 0 or more, such as 1.5"))
}

pub fn integer<T: FromStr + PartialOrd + Display>(text: &str, range: RangeInclusive<T>) -> Result<T, String> {
    let value = text.parse().ok().filter(|value| range.contains(value));
    value.ok_or_else(|| format!("{text:?} is not a whole number from {} to {}", range.start(), range.end()))
}

pub fn boolean(text: &str) -> Result<bool, String> {
    one_of(text, &[("true", true), ("false", false)])
}

/// The value beside the word that `text` is, in any letter case.
pub fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|&(_, value)| value).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
        format!("{text:?} is not one of {}", words.join(", "))
    })
}

/// The longest time that is kept. It stands for "never", and adding it to a clock cannot overflow.
pub const CENTURY: Duration = Duration::from_secs(100 * 366 * 86_400);

/// A bare number of milliseconds, or a number and a unit. Never zero, and cut down to a [`CENTURY`].
pub fn duration(text: &str) -> Result<Duration, String> {
    let millis = text.parse().ok().map(|millis: u128| Duration::from_millis(millis.try_into().unwrap_or(u64::MAX)));
    // To humantime a capital M is a month.
    let value = millis.or_else(|| humantime::parse_duration(&text.to_lowercase()).ok());
    value.filter(|value| !value.is_zero()).map(|value| value.min(CENTURY)).ok_or_else(|| {
        format!("{text:?} is not a time of 1ms or more; write milliseconds, or a number and a unit such as 30m")
    })
}

/// `None` for the words that switch a limit or a listener off.
pub fn optional<T>(text: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<Option<T>, String> {
    let off = ["none", "infinity", "undefined", "false"].iter().any(|word| word.eq_ignore_ascii_case(text));
    if off { Ok(None) } else { parse(text).map(Some) }
}

/// `HOST:PORT`, or a bare port on loopback. An IPv6 address may go without brackets, as in `:::5672`.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let resolve = || match text.rsplit_once(':') {
        None => Some(loopback(text.parse().ok()?)),
        Some((host, port)) => (host.trim_matches(['[', ']']), port.parse().ok()?).to_socket_addrs().ok()?.min(),
    };
    resolve().ok_or_else(|| format!("{text:?} is not an address; write a port, or HOST:PORT such as 0.0.0.0:5672"))
}

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

pub fn ip(text: &str) -> Result<IpAddr, String> {
    text.parse().map_err(|_| format!("{text:?} is not an IP address, such as 0.0.0.0"))
}
