//! Frames on their way to the socket. Small ones are packed in one buffer; large bodies are sent from where they are.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::Bytes;

use crate::store::{Body, Committed, Position};
use crate::wire::{FrameKind, Method, frame};

/// Something that takes its place at an offset of the packed bytes.
enum Insert {
    Shared(Bytes),
    /// Nothing further is sent until the journal has committed this position.
    Gate(Position),
}

#[derive(Default)]
pub struct Output {
    packed: Vec<u8>,
    sent: usize,
    inserts: VecDeque<(usize, Insert)>,
    shared_len: usize,
    last_gate: Option<Position>,
    pub frame_max: u32,
    /// Deliveries are added while fewer bytes than this wait.
    pub delivery_room: usize,
    /// With more than this packed, the client is not reading its replies, and is not read either.
    pub most_packed: usize,
}

impl Output {
    #[inline]
    pub fn method(&mut self, channel: u16, method: Method) {
        method.write(channel, &mut self.packed);
    }

    /// For whole frames that are already encoded, or to encode into.
    #[inline]
    pub fn frames(&mut self) -> &mut Vec<u8> {
        &mut self.packed
    }

    #[inline(always)]
    pub fn content(&mut self, channel: u16, properties: &[u8], body: Body) {
        frame::write_content_header(channel, body.bytes().len() as u64, properties, &mut self.packed);
        match body {
            Body::Borrowed(bytes) => frame::write_body(channel, bytes, self.frame_max, &mut self.packed),
            Body::Shared(bytes) => self.shared_body(channel, bytes),
        }
    }

    fn shared_body(&mut self, channel: u16, body: &Bytes) {
        for piece in body.chunks(frame::max_payload(self.frame_max)) {
            self.packed.extend_from_slice(&frame::head(FrameKind::Body, channel, piece.len()));
            self.inserts.push_back((self.packed.len(), Insert::Shared(body.slice_ref(piece))));
            self.packed.push(frame::END);
        }
        self.shared_len += body.len();
    }

    /// Holds back all that is added from now on until `position` is committed.
    #[inline]
    pub fn hold_until(&mut self, position: Option<Position>) {
        if let Some(position) = position.filter(|_| position > self.last_gate) {
            self.last_gate = Some(position);
            // Changes that want no reply would otherwise leave a gate each, with no write to clear them.
            self.inserts.pop_back_if(|(at, last)| *at == self.packed.len() && matches!(last, Insert::Gate(_)));
            self.inserts.push_back((self.packed.len(), Insert::Gate(position)));
        }
    }

    /// A heartbeat overtakes what is held back, so that a slow disk does not look like a dead broker.
    pub fn heartbeat(&mut self) {
        if self.is_empty() {
            self.packed.extend_from_slice(frame::HEARTBEAT);
        } else if matches!(self.inserts.front(), Some((at, Insert::Gate(_))) if *at == self.sent) {
            self.inserts.push_front((self.sent, Insert::Shared(Bytes::from_static(frame::HEARTBEAT))));
            self.shared_len += frame::HEARTBEAT.len();
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.sent == self.packed.len() && self.shared_len == 0
    }

    /// The bytes that wait, apart from shared bodies.
    #[inline]
    pub fn packed_len(&self) -> usize {
        self.packed.len() - self.sent
    }

    /// What is left of `delivery_room`.
    #[inline]
    pub fn room(&self) -> usize {
        self.delivery_room.saturating_sub(self.packed_len() + self.shared_len)
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.room() > 0
    }

    #[inline]
    pub fn is_overfull(&self) -> bool {
        self.packed_len() > self.most_packed
    }

    /// The position that the first closed gate waits for.
    pub fn first_gate(&self, committed: Committed) -> Option<Position> {
        let closed = |(_, insert): &(usize, Insert)| match insert {
            Insert::Gate(position) if !committed.covers(*position) => Some(*position),
            _ => None,
        };
        (!committed.covers(self.last_gate)).then(|| self.inserts.iter().find_map(closed))?
    }

    /// Fills `slices` with what may be sent now, and returns how many it used.
    pub fn sendable<'a>(&'a self, committed: Committed, slices: &mut [IoSlice<'a>]) -> usize {
        let (mut used, mut from) = (0, self.sent);
        let mut add = |bytes: &'a [u8]| {
            if !bytes.is_empty() && used < slices.len() {
                slices[used] = IoSlice::new(bytes);
                used += 1;
            }
            used < slices.len()
        };
        for (at, insert) in &self.inserts {
            let goes_on = match insert {
                Insert::Gate(position) if committed.covers(*position) => continue,
                Insert::Gate(_) => {
                    add(&self.packed[from..*at]);
                    false
                }
                Insert::Shared(bytes) => add(&self.packed[from..*at]) && add(bytes),
            };
            if !goes_on {
                return used;
            }
            from = *at;
        }
        add(&self.packed[from..]);
        used
    }

    /// Drops `len` bytes that [`Output::sendable`] gave for the same `committed`.
    pub fn advance(&mut self, mut len: usize, committed: Committed) {
        while let Some((at, insert)) = self.inserts.front_mut() {
            let packed = len.min(*at - self.sent);
            (self.sent, len) = (self.sent + packed, len - packed);
            match insert {
                _ if self.sent < *at => break,
                Insert::Gate(position) if !committed.covers(*position) => break,
                Insert::Gate(_) => {}
                Insert::Shared(bytes) => {
                    let shared = len.min(bytes.len());
                    (self.shared_len, len) = (self.shared_len - shared, len - shared);
                    bytes::Buf::advance(bytes, shared);
                    if !bytes.is_empty() {
                        break;
                    }
                }
            }
            self.inserts.pop_front();
        }
        self.sent += len;
        if self.sent >= self.packed_len() {
            self.packed.drain(..self.sent);
            self.inserts.iter_mut().for_each(|(at, _)| *at -= self.sent);
            self.sent = 0;
        }
    }

    pub fn discard(&mut self) {
        *self = Self { frame_max: self.frame_max, delivery_room: self.delivery_room, ..Self::default() };
    }

    pub fn is_grown(&self) -> bool {
        self.packed.capacity() > 2 << 10
    }

    pub fn shrink_to(&mut self, capacity: usize) {
        self.packed.shrink_to(capacity);
        self.inserts.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(bytes: usize) -> Position {
        Position::START + bytes as u64
    }

    #[test]
    fn gates_with_nothing_between_them_are_one() {
        let mut output = Output::default();
        (1..=1000).for_each(|position| output.hold_until(Some(at(position))));
        assert_eq!((output.inserts.len(), output.first_gate(Committed::assumed(at(999)))), (1, Some(at(1000))));
    }

    #[test]
    fn bytes_leave_in_order_and_never_ahead_of_their_sync() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut output = Output { frame_max: 4096, ..Output::default() };
            let (mut expected, mut gates, mut got, mut synced) = (Vec::new(), Vec::new(), Vec::<u8>::new(), 0);
            for step in 0.. {
                let body = Bytes::from(vec![step as u8; random.usize(1..9000)]);
                match random.u8(0..4) {
                    _ if step > 60 && output.is_empty() => break,
                    0 if step <= 60 => {
                        gates.push(expected.len());
                        output.hold_until(Some(at(gates.len())));
                    }
                    1 if step <= 60 => {
                        output.content(
                            1,
                            b"\0\0",
                            if random.bool() { Body::Shared(&body) } else { Body::Borrowed(&body) },
                        );
                        frame::write_content(1, b"\0\0", &body, 4096, &mut expected);
                    }
                    2 => synced = gates.len().min(synced + 1),
                    _ => {
                        let mut slices = [IoSlice::new(&[]); 3];
                        let used = output.sendable(Committed::assumed(at(synced)), &mut slices);
                        let before = got.len();
                        got.extend(slices[..used].iter().flat_map(|slice| slice.iter()).take(body.len()));
                        output.advance(got.len() - before, Committed::assumed(at(synced)));
                        assert!(gates.get(synced).is_none_or(|gate| got.len() <= *gate), "seed {seed}");
                    }
                }
            }
            assert!(got == expected, "seed {seed}");
        }
    }
}
