//! rabbitmq.conf and TOML: a file loads or is refused by line, however it was saved.

#![no_main]

use std::path::Path;

use leveret::config::Config;

fn load(file: &str, text: &str) -> Option<Vec<(&'static str, String)>> {
    let loaded = Config::parse(Path::new(file), text).inspect_err(|problem| assert!(problem.origin.line.is_some()));
    loaded.ok().map(|(config, _)| config.describe())
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    load("leveret.toml", text);
    // These would read whichever files the fuzzer happens to name.
    if text.contains("include") || text.contains("$(<") {
        return;
    }
    let loaded = load("rabbitmq.conf", text);
    if !text.contains(['\r', '\u{feff}']) {
        assert_eq!(load("rabbitmq.conf", &format!("\u{feff}{}", text.replace('\n', "\r\n"))), loaded);
    }
});
