use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

fn value() -> impl Strategy<Value = Value> {
    let scalar = (0..16u8, any::<u64>(), vec(any::<u8>(), 0..8)).prop_map(|(kind, n, bytes)| match kind {
        0 => Value::Bool(n % 2 == 0),
        1 => Value::I8(n as i8),
        2 => Value::U8(n as u8),
        3 => Value::I16(n as i16),
        4 => Value::U16(n as u16),
        5 => Value::I32(n as i32),
        6 => Value::U32(n as u32),
        7 => Value::I64(n as i64),
        8 => Value::LongLong(n as i64),
        9 => Value::F32(f32::from_bits(n as u32)),
        10 => Value::F64(f64::from_bits(n)),
        11 => Value::Decimal { scale: (n >> 32) as u8, value: n as u32 },
        12 => Value::String(bytes),
        13 => Value::Bytes(bytes),
        14 => Value::Timestamp(n),
        _ => Value::Void,
    });
    scalar.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![vec(inner.clone(), 0..4).prop_map(Value::Array), table_of(inner).prop_map(Value::Table)]
    })
}

fn table_of(value: impl Strategy<Value = Value>) -> impl Strategy<Value = Table> {
    vec((vec(any::<u8>(), 0..4), value), 0..5).prop_map(Table::from_iter)
}

fn encode(method: Method<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    method.write(1, &mut out);
    out
}

fn payload(frame: &[u8]) -> &[u8] {
    Frame::parse(frame, 0).unwrap().unwrap().0.payload
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn tables_survive_the_wire_and_serde(table in table_of(value())) {
        let bytes = table.to_bytes();
        prop_assert_eq!(Table::parse(&bytes).unwrap().to_bytes(), bytes);
        prop_assert_eq!(&serde_json::from_str::<Table>(&serde_json::to_string(&table).unwrap()).unwrap(), &table);
    }

    #[test]
    fn a_damaged_table_is_refused_or_read_whole(table in table_of(value()), at: usize, byte: u8) {
        let mut bytes = table.to_bytes();
        bytes.insert(at % (bytes.len() + 1), byte);
        let readable = Table::from(TableRef::trusted(&bytes));
        prop_assert!(TableRef::parse(&bytes).is_err() || readable.to_bytes().len() == bytes.len());
    }

    #[test]
    fn properties_survive_the_wire_and_header_edits(
        text in vec(option::of(vec(any::<u8>(), 0..5)), 10),
        headers in option::of(table_of(value())),
        (delivery_mode, priority, timestamp) in any::<(Option<u8>, Option<u8>, Option<u64>)>(),
    ) {
        let encoded_headers = headers.as_ref().map(Table::to_bytes);
        let text = |n: usize| text[n].as_deref();
        let properties = Properties {
            content_type: text(0), content_encoding: text(1), correlation_id: text(2), reply_to: text(3),
            expiration: text(4), message_id: text(5), kind: text(6), user_id: text(7), app_id: text(8),
            cluster_id: text(9), headers: encoded_headers.as_deref().map(TableRef::trusted),
            delivery_mode, priority, timestamp,
        };
        let (mut plain, mut set, mut removed) = (Vec::new(), Vec::new(), Vec::new());
        properties.write(&mut plain);
        prop_assert_eq!(Properties::parse(&plain), Ok(properties));
        prop_assert_eq!(Properties::trusted(&plain), properties);

        properties.write_edited(&[("added", Some(ValueRef::I32(7)))], &mut set);
        prop_assert_eq!(Properties::parse(&set).unwrap().header("added"), Some(ValueRef::I32(7)));
        Properties::trusted(&set).write_edited(&[("added", None)], &mut removed);
        let headers = Some(properties.headers.unwrap_or_default());
        prop_assert_eq!(Properties::parse(&removed), Ok(Properties { headers, ..properties }));
    }

    #[test]
    fn arbitrary_bytes_are_refused_or_round_trip(bytes in vec(prop_oneof![5 => 0..3u8, 1 => any::<u8>()], 0..24)) {
        if let Ok(Some((frame, len))) = Frame::parse(&bytes, 4096) {
            prop_assert_eq!(frame.payload.len() + frame::OVERHEAD, len);
        }
        if let Ok(properties) = Properties::parse(&bytes) {
            prop_assert_eq!(Properties::trusted(&bytes), properties);
        }
        for class in [10, 20, 30, 40, 50, 60, 85, 90] {
            for method in (10..=120).step_by(10).flat_map(|n| n..n + 3) {
                let input = [&[0, class, 0, method][..], &bytes].concat();
                for parsed in (4..=input.len()).filter_map(|len| Method::parse(&input[..len]).ok()) {
                    prop_assert_eq!(parsed.id(), (class.into(), method.into()));
                    let frame = encode(parsed);
                    prop_assert_eq!(Method::parse(payload(&frame)), Ok(parsed));
                }
            }
        }
    }

    #[test]
    fn content_is_split_to_fit_frame_max(len in 0..20_000usize) {
        let body: Vec<u8> = (0..len).map(|n| n as u8).collect();
        let mut out = Vec::new();
        frame::write_content(3, &[0, 0], &body, 4096, &mut out);
        let header = ContentHeader::parse(payload(&out)).unwrap();
        prop_assert_eq!(header, ContentHeader { class_id: BASIC_CLASS, body_size: len as u64, properties: &[0, 0] });
        let (mut rest, mut received) = (&out[22..], Vec::new());
        while let Some((frame, used)) = Frame::parse(rest, 4096).unwrap() {
            prop_assert!(used <= 4096 && frame.kind == FrameKind::Body && frame.channel == 3);
            prop_assert_eq!(Frame::parse(&rest[..used - 1], 4096), Ok(None));
            received.extend_from_slice(frame.payload);
            rest = &rest[used..];
        }
        prop_assert_eq!(received, body);
    }
}

#[test]
fn methods_have_the_layout_of_the_specification() {
    let publish = Method::BasicPublish { exchange: b"x", routing_key: b"\xff", mandatory: false, immediate: true };
    assert_eq!(encode(publish), b"\x01\0\x01\0\0\0\x0b\0\x3c\0\x28\0\0\x01x\x01\xff\x02\xce");
    assert_eq!(payload(&encode(Method::ConnectionOpen { virtual_host: "/" })), b"\0\x0a\0\x28\x01/\0\0");
    assert_eq!(Method::parse(b"\0\x3c\0\x46\0\0\x01\xff\0"), Err(DecodeError::NotUtf8));
}

#[test]
fn an_oversized_frame_is_refused_from_its_head() {
    let head = frame::head(FrameKind::Body, 1, 4097);
    assert_eq!(Frame::parse(&head, 4096), Err(DecodeError::FrameTooLarge { size: 4097, frame_max: 4096 }));
}

#[test]
fn nesting_has_the_same_limit_on_the_wire_and_in_json() {
    let nested = |depth| (1..depth).fold(Table::new(), |inner, _| Table::from_iter([("k", inner)]));
    assert_eq!(Table::parse(&nested(MAX_NESTING).to_bytes()), Ok(nested(MAX_NESTING)));
    assert_eq!(Table::from_json(&nested(MAX_NESTING).to_json()), Ok(nested(MAX_NESTING)));
    assert_eq!(Table::parse(&nested(MAX_NESTING + 1).to_bytes()), Err(DecodeError::TooDeep));
    assert_eq!(Table::from_json(&nested(MAX_NESTING + 1).to_json()), Err(JsonError::TooDeep));
}

#[test]
fn json_keeps_its_values() {
    let json = json!({"n": -5, "f": 1.5, "s": "é", "b": true, "v": null, "a": [1, {"k": "v"}]});
    assert_eq!(Table::from_json(&json).unwrap().to_json(), json);
    assert_eq!(Table::from_json(&json!({"k".repeat(256): 1})), Err(JsonError::KeyTooLong(256)));
}

#[test]
fn reply_text_is_cut_between_characters() {
    let text = AmqpError::not_found("é".repeat(200)).reply_text();
    assert!(text.starts_with("NOT_FOUND - é"));
    assert_eq!(text.len(), 254);
}
