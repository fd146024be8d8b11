//! Reading the bodies that `publish` sends: all of a stream, or each of its lines.

use std::{
    io::{self, Read},
    mem,
};

use bytes::{Bytes, BytesMut};

use crate::input::BYTE_ORDER_MARK;

/// The most that a broker can be configured to take.
const MAX_BODY_BYTES: usize = 512 << 20;
const READ_BYTES: usize = 128 << 10;

pub fn read_whole(input: impl Read) -> io::Result<Bytes> {
    let mut body = Vec::new();
    input.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut body)?;
    if body.len() > MAX_BODY_BYTES { Err(too_long()) } else { Ok(body.into()) }
}

/// Hands over the whole lines of each read at once, so that a slow pipe is not held back, until `send` declines.
pub fn read_lines(mut input: impl Read, mut send: impl FnMut(Vec<Bytes>) -> bool) -> io::Result<()> {
    let (mut chunk, mut pending, mut at_start) = (vec![0; READ_BYTES], BytesMut::new(), true);
    loop {
        let read = match input.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => &chunk[..read?],
        };
        pending.extend_from_slice(read);
        let whole = match read.iter().rposition(|&byte| byte == b'\n') {
            Some(newline) => pending.len() - read.len() + newline + 1,
            None if read.is_empty() => pending.len(),
            None if pending.len() > MAX_BODY_BYTES => return Err(too_long()),
            None => continue,
        };
        let block = pending.split_to(whole).freeze();
        let mark = if mem::take(&mut at_start) { BYTE_ORDER_MARK.as_bytes() } else { &[] };
        let lines = block.strip_prefix(mark).unwrap_or(&block).split_inclusive(|&byte| byte == b'\n');
        let bodies: Vec<_> = lines.map(|line| block.slice_ref(without_line_end(line))).collect();
        if bodies.is_empty() || !send(bodies) || read.is_empty() {
            return Ok(());
        }
    }
}

fn without_line_end(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n")).unwrap_or(line)
}

fn too_long() -> io::Error {
    io::Error::other(format!("a message is longer than {} MiB", MAX_BODY_BYTES >> 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines of `text`, when it arrives in two reads.
    fn lines(text: &str, cut: usize) -> Vec<Bytes> {
        let ((first, second), mut lines) = (text.as_bytes().split_at(cut), Vec::new());
        let gather = |batch| {
            lines.extend(batch);
            true
        };
        read_lines(first.chain(second), gather).unwrap();
        lines
    }

    #[test]
    fn lines_are_the_same_however_the_file_was_saved_and_wherever_a_read_ends() {
        for text in ["a\n\nb c\n", "a\n\nb c", "\u{feff}a\r\n\r\nb c\r\n"] {
            for cut in 0..=text.len() {
                assert_eq!(lines(text, cut), ["a", "", "b c"], "{text:?} cut at {cut}");
            }
        }
        assert!(lines("", 0).is_empty());
    }
}
