//! Frames and methods: whatever decodes must encode to something that decodes the same.

#![no_main]

use leveret::wire::{ContentHeader, Frame, Method, Properties, frame};

fn check_payload(payload: &[u8]) {
    if let Ok(method) = Method::parse(payload) {
        let mut encoded = Vec::new();
        method.write(1, &mut encoded);
        let (frame, len) = Frame::parse(&encoded, 0).unwrap().unwrap();
        assert_eq!((Method::parse(frame.payload).unwrap(), len), (method, encoded.len()));
    }
    if let Ok(header) = ContentHeader::parse(payload) {
        _ = Properties::parse(header.properties);
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check_payload(input);
    let mut rest = input;
    while let Ok(Some((frame, len))) = Frame::parse(rest, frame::MIN_FRAME_MAX) {
        let mut encoded = Vec::new();
        frame.write(&mut encoded);
        assert_eq!(encoded, rest[..len]);
        assert!(matches!(Frame::parse(&rest[..len - 1], frame::MIN_FRAME_MAX), Ok(None)));
        check_payload(frame.payload);
        rest = &rest[len..];
    }
});
