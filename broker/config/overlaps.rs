//! Settings whose meaning in RabbitMQ depends on other settings. They are put in plain terms before they are read.

use super::files::{Entry, Problem};

/// Returns a warning for each entry that it takes out.
pub fn resolve(entries: &mut Vec<Entry>) -> Vec<Problem> {
    rename_old_https_listener(entries);
    ["level", "formatter"].into_iter().flat_map(|setting| keep_one_log_output(entries, setting)).collect()
}

fn is_set_to(entries: &[Entry], key: &str, value: &str) -> bool {
    entries.iter().rfind(|entry| entry.key == key).is_some_and(|entry| entry.value.eq_ignore_ascii_case(value))
}

/// With `management.listener.ssl = true`, the `management.listener` keys describe HTTPS instead of HTTP.
fn rename_old_https_listener(entries: &mut [Entry]) {
    if !is_set_to(entries, "management.listener.ssl", "true") {
        return;
    }
    let keeps_http = entries.iter().any(|entry| matches!(&*entry.key, "management.tcp.port" | "management.tcp.ip"));
    for entry in entries {
        match entry.key.strip_prefix("management.listener.") {
            Some("ssl") if keeps_http => entry.value = "false".into(),
            Some("ssl") => *entry = entry.origin.entry("management.tcp.port", "none"),
            Some(name @ ("port" | "ip")) => entry.key = format!("management.ssl.{name}"),
            _ => entry.key = entry.key.replace("management.listener.ssl_opts.", "management.ssl."),
        }
    }
}

/// RabbitMQ has a level and a format for each of its outputs, and Leveret has one log. It takes the console's setting,
/// or the file's when the console is not in use, and otherwise the default for all outputs.
fn keep_one_log_output(entries: &mut Vec<Entry>, setting: &str) -> Vec<Problem> {
    let own = if setting == "level" { "log.level" } else { "log.format" };
    let [console, file, default] = ["console", "file", "default"].map(|output| format!("log.{output}.{setting}"));
    let uses_console = !is_set_to(entries, "log.console", "false");
    let uses_file = !is_set_to(entries, "log.console", "true") && !is_set_to(entries, "log.file", "false");
    let best_first = [(own, true), (&console, uses_console), (&file, uses_file), (&default, true)];

    let is_given = |key: &str| entries.iter().any(|entry| entry.key == key);
    let chosen = best_first.iter().find(|&&(key, is_in_use)| is_in_use && is_given(key)).map(|&(key, _)| key);
    let is_passed_over = |key: &str| Some(key) != chosen && best_first.iter().any(|&(other, _)| other == key);
    let message = match chosen {
        Some(key) => format!("there is one log, on standard error, and it follows {key}"),
        None => "there is one log, on standard error, and this is for another output".into(),
    };
    entries.extract_if(.., |entry| is_passed_over(&entry.key)).map(|entry| entry.problem(&message)).collect()
}
