//! Tables and properties: the borrowed and owned forms must agree, and each must survive being written and read.

#![no_main]

use leveret::wire::{Properties, Table, TableRef, ValueRef};

fn check_table(input: &[u8]) {
    let (borrowed, owned) = (TableRef::parse(input), Table::parse(input));
    assert_eq!(borrowed.is_ok(), owned.is_ok());
    let (Ok(borrowed), Ok(owned)) = (borrowed, owned) else { return };
    assert!(borrowed.iter().map(|(key, _)| key).eq(owned.iter().map(|(key, _)| key)));
    let encoded = owned.to_bytes();
    assert_eq!(Table::parse(&encoded).unwrap().to_bytes(), encoded);
    if let Ok(back) = Table::from_json(&owned.to_json()) {
        TableRef::parse(&back.to_bytes()).unwrap();
    }
    assert_eq!(owned.sorted().to_bytes().len(), encoded.len());
}

fn check_properties(input: &[u8]) {
    let trusted = Properties::trusted(input);
    let Ok(properties) = Properties::parse(input) else { return };
    assert_eq!(properties, trusted);
    let mut encoded = Vec::new();
    properties.write(&mut encoded);
    assert_eq!(encoded, input);

    encoded.clear();
    properties.write_edited(&[("a", Some(ValueRef::I64(7))), ("b", None)], &mut encoded);
    let edited = Properties::parse(&encoded).unwrap();
    assert_eq!(edited.header("a").and_then(ValueRef::as_i64), Some(7));
    assert!(edited.header("b").is_none());
    assert_eq!(Properties { headers: properties.headers, ..edited }, properties);
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check_table(input);
    check_properties(input);
});
