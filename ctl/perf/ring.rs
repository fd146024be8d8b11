//! A publisher's messages, encoded once and patched in place before each write.

use std::collections::HashMap;
use std::io::IoSlice;

use leveret::wire::{Method, Properties, TableRef, Value, frame};

use super::connection::CHANNEL;
use super::latency::now_ns;
use super::ledger::{STAMP_LEN, TIMED_STAMP_LEN, first_stamp};
use super::options::Due;
use super::topology::Topology;

/// Larger bodies are not copied into each slot: all slots share one.
const INLINE_BODY_MAX: usize = 4096;
/// Placeholders, by which a field is found once it is encoded. No name or key contains them.
const STAMP: [u8; STAMP_LEN] = *b"<stamp!>";
const DELAY: [u8; 8] = *b"<delay!>";
const EXPIRATION: [u8; 12] = *b"<expiration>";
const SERIAL: [u8; 19] = *b"<serial of message>";

/// When a message should arrive: `after_ms` from being sent, which is `at_ns` on the wall clock.
pub struct Arrival {
    pub after_ms: u64,
    pub at_ns: u64,
}

/// Offsets into the ring's frames.
struct Slot {
    start: usize,
    end: usize,
    stamp: usize,
    deadline: usize,
    serial: usize,
    /// An index into the ring's stamps.
    stream: usize,
}

pub struct Ring {
    frames: Vec<u8>,
    /// What follows each slot on the wire: the rest of a large body.
    tail: Vec<u8>,
    slots: Vec<Slot>,
    cursor: usize,
    /// The next stamp of each stream that this publisher feeds.
    stamps: Vec<u64>,
    /// What the next message id ends with. It starts from the time, so that no earlier run has used it.
    serial: Option<u64>,
    timed: bool,
    due: Option<Due>,
}

impl Ring {
    /// Encodes a whole number of rounds of the publisher's keys and priorities, and at least `batch` messages.
    pub fn new(topology: &Topology, publisher: usize, batch: usize, frame_max: u32) -> Self {
        let shape = &topology.shape;
        let mut body = vec![b'.'; shape.size];
        if let Some(stamp) = body.first_chunk_mut() {
            *stamp = STAMP;
        }
        let mut head = Vec::new();
        frame::write_body(CHANNEL, &body, frame_max, &mut head);
        let shared_from = if shape.size > INLINE_BODY_MAX { frame::HEAD_LEN + TIMED_STAMP_LEN } else { head.len() };
        let tail = head.split_off(shared_from);

        let keys = shape.keys_of(publisher);
        let (mut frames, mut slots, mut stamps, mut streams) = (Vec::new(), Vec::new(), Vec::new(), HashMap::new());
        for index in 0..batch.next_multiple_of(keys.len() * shape.priorities) {
            let (key, priority) = (keys[index % keys.len()], index / keys.len() % shape.priorities);
            let start = frames.len();
            write_envelope(topology, publisher, key, priority, &mut frames);
            frames.extend_from_slice(&head);
            let find = |placeholder: &[u8]| {
                let found = frames[start..].windows(placeholder.len()).position(|bytes| bytes == placeholder);
                start + found.expect("just encoded")
            };
            let deadline = shape.due.map_or(0, |due| find(if due == Due::Delay { &DELAY } else { &EXPIRATION }));
            let stream = *streams.entry(shape.stream(key, publisher, priority)).or_insert_with_key(|&stream| {
                stamps.push(first_stamp(stream));
                stamps.len() - 1
            });
            let serial = if shape.ids { find(&SERIAL) } else { 0 };
            slots.push(Slot { start, end: frames.len(), stamp: find(&STAMP), deadline, serial, stream });
        }
        Self {
            frames,
            tail,
            slots,
            cursor: 0,
            stamps,
            serial: shape.ids.then(now_ns),
            timed: shape.is_timed(),
            due: shape.due,
        }
    }

    /// The bytes of the next `count` messages, at most a batch. `arrival` is asked about each, if they are timed.
    pub fn take(&mut self, count: usize, mut arrival: impl FnMut() -> Arrival) -> Vec<IoSlice<'_>> {
        let (behind, ahead) = self.slots.split_at(self.cursor);
        let to_end = count.min(ahead.len());
        let runs = [&ahead[..to_end], &behind[..count - to_end]];
        self.cursor = (self.cursor + count) % self.slots.len();

        for slot in runs.into_iter().flatten() {
            let stamp = &mut self.stamps[slot.stream];
            self.frames[slot.stamp..][..STAMP_LEN].copy_from_slice(&stamp.to_be_bytes());
            *stamp += 1;
            if let Some(serial) = &mut self.serial {
                write_decimal(*serial, &mut self.frames[slot.serial..][..SERIAL.len()]);
                *serial += 1;
            }
            if self.timed {
                let Arrival { after_ms, at_ns } = arrival();
                self.frames[slot.stamp..][STAMP_LEN..TIMED_STAMP_LEN].copy_from_slice(&at_ns.to_be_bytes());
                let deadline = &mut self.frames[slot.deadline..];
                match self.due {
                    Some(Due::Delay) => deadline[..DELAY.len()].copy_from_slice(&after_ms.to_be_bytes()),
                    Some(Due::Ttl) => write_decimal(after_ms, &mut deadline[..EXPIRATION.len()]),
                    None => {}
                }
            }
        }

        let span = |first: &Slot, last: &Slot| IoSlice::new(&self.frames[first.start..last.end]);
        if self.tail.is_empty() {
            runs.into_iter().filter_map(|run| Some(span(run.first()?, run.last()?))).collect()
        } else {
            runs.into_iter().flatten().flat_map(|slot| [span(slot, slot), IoSlice::new(&self.tail)]).collect()
        }
    }
}

/// Writes the publish method and the content header.
fn write_envelope(topology: &Topology, publisher: usize, key: usize, priority: usize, out: &mut Vec<u8>) {
    let shape = &topology.shape;
    let (routing_key, mut headers) = topology.address(key);
    if shape.headers {
        headers.insert("tenant", "acme");
        headers.insert("trace-id", "4bf92f3577b34da6a3ce929d0e0e4736");
        headers.insert("attempt", Value::I32(1));
    }
    if shape.due == Some(Due::Delay) {
        headers.insert("x-delay", Value::I64(i64::from_be_bytes(DELAY)));
    }
    let (headers, mut properties) = (headers.to_bytes(), Vec::new());
    let id = [format!("{publisher}-").as_bytes(), &SERIAL].concat();
    Properties {
        message_id: shape.ids.then_some(&id),
        content_type: shape.headers.then_some(b"application/octet-stream"),
        headers: (!headers.is_empty()).then_some(TableRef::trusted(&headers)),
        delivery_mode: shape.persistent.then_some(2),
        priority: (shape.priorities > 1).then_some(priority as u8),
        expiration: (shape.due == Some(Due::Ttl)).then_some(&EXPIRATION),
        timestamp: (shape.size < STAMP_LEN).then_some(u64::from_be_bytes(STAMP)),
        ..Properties::EMPTY
    }
    .write(&mut properties);
    let (exchange, routing_key) = (topology.exchange().as_bytes(), routing_key.as_bytes());
    Method::BasicPublish { exchange, routing_key, mandatory: false, immediate: false }.write(CHANNEL, out);
    frame::write_content_header(CHANNEL, shape.size as u64, &properties, out);
}

fn write_decimal(mut number: u64, digits: &mut [u8]) {
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
}

#[cfg(test)]
mod tests {
    use leveret::wire::{ContentHeader, Frame};

    use super::super::options::Shape;
    use super::*;

    #[test]
    fn deadlines_are_patched_into_valid_properties() {
        for (due, delay, expiration) in [(Due::Delay, Some(1234), None), (Due::Ttl, None, Some(&b"000000001234"[..]))] {
            let topology = Topology::new(None, Shape { due: Some(due), headers: true, ..Shape::default() });
            let mut ring = Ring::new(&topology, 0, 1, 0);
            let bytes = ring.take(1, || Arrival { after_ms: 1234, at_ns: 99 })[0].to_vec();
            let mut unread = &bytes[..];
            let [_, header, body] = [(); 3].map(|()| {
                let (frame, len) = Frame::parse(unread, 0).unwrap().unwrap();
                unread = &unread[len..];
                frame.payload
            });
            let properties = Properties::parse(ContentHeader::parse(header).unwrap().properties).unwrap();
            assert_eq!(properties.header("x-delay").and_then(|value| value.as_i64()), delay);
            assert_eq!(properties.expiration, expiration);
            assert_eq!(body, 99u128.to_be_bytes());
        }
    }
}
