use proptest::prelude::*;

use super::*;

const VM: &str = include_str!("../../tests/compat/samples/rabbitmq-vm.conf");
const CONTAINER: &str = include_str!("../../tests/compat/samples/rabbitmq-container.conf");
const EXAMPLE: &str = include_str!("../../packaging/leveret.toml");

fn conf(text: &str) -> (Config, Vec<Problem>) {
    Config::parse(Path::new("/etc/r.conf"), text).unwrap()
}

fn refusal(file: &str, text: &str) -> String {
    Config::parse(Path::new(file), text).unwrap_err().to_string()
}

#[test]
fn the_vm_sample_loads_with_one_warning_for_each_foreign_key() {
    let (config, warnings) = conf(VM);
    assert_eq!((config.heartbeat, config.channel_max, config.max_message_size), (30, 512, 32 << 20));
    assert_eq!(config.consumer_timeout, Some(Duration::from_secs(7200)));
    assert_eq!(config.memory_watermark, Sourced { value: Watermark::Relative(0.55), source: Source::File });
    assert_eq!(config.disk_free_limit.value, DiskLimit::Absolute(1_000_000_000));
    let lines: Vec<_> = warnings.iter().filter_map(|warning| warning.origin.line).collect();
    assert_eq!(lines, [4, 5, 14, 15, 28, 30, 33, 34, 35]);
}

#[test]
fn the_container_sample_loads() {
    let (config, _) = conf(CONTAINER);
    assert_eq!(config.first_boot.password.0, "plum#tree 88");
    assert_eq!(config.memory_watermark.value, Watermark::Absolute(1200 << 20));
    assert_eq!(config.disk_free_limit.value, DiskLimit::Relative(0.25));
    assert_eq!(config.default_queue_type, QueueType::Quorum);
    assert!(config.loopback_users.is_empty());
    assert!(!format!("{config:?} {:?}", config.describe()).contains("plum"));
}

#[test]
fn crlf_and_a_byte_order_mark_change_nothing() {
    for (file, text) in [("a.conf", VM), ("a.conf", CONTAINER), ("a.toml", EXAMPLE)] {
        let load = |text: &str| format!("{:?}", Config::parse(Path::new(file), text).unwrap());
        assert_eq!(load(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), load(text));
    }
}

#[test]
fn the_example_states_the_defaults_and_its_suggestions_load() {
    let (config, warnings) = Config::parse(Path::new("leveret.toml"), EXAMPLE).unwrap();
    assert_eq!((config.describe(), warnings), (Config::default().describe(), vec![]));
    let uncommented: Vec<_> = EXAMPLE.lines().map(|line| line.strip_prefix("#> ").unwrap_or(line)).collect();
    let (config, warnings) = Config::parse(Path::new("leveret.toml"), &uncommented.join("\n")).unwrap();
    assert_eq!((config.tls.versions.len(), warnings), (2, vec![]));
}

#[test]
fn the_manual_names_every_key_and_no_other() {
    let manual = include_str!("../../docs/configuration.md");
    let first_cells = manual.lines().filter_map(|row| row.strip_prefix("| `")?.split(" | ").next());
    let documented: BTreeSet<_> = first_cells.flat_map(|cell| cell.split('`').step_by(2)).collect();
    let known = keys::KEYS.iter().flat_map(keys::Key::names).collect();
    assert_eq!(documented, known);
}

#[test]
fn both_syntaxes_give_the_same_settings() {
    let toml = "heartbeat = 1_0\n[listeners.tcp]\nwide = '[::]:1'\n[disk_free_limit]\nrelative = 1.5";
    let (from_toml, _) = Config::parse(Path::new("a.toml"), toml).unwrap();
    let (from_conf, _) = conf("heartbeat=10\nlisteners.tcp.wide = :::1\ndisk_free_limit.relative = 1.5 # half again");
    assert_eq!(from_toml.describe(), from_conf.describe());
    assert_eq!(from_conf.listeners.amqp.into_values().collect::<Vec<_>>(), ["[::]:1".parse().unwrap()]);
}

#[test]
fn an_absolute_limit_wins_in_either_order() {
    let lines = ["vm_memory_high_watermark.absolute = 1k", "vm_memory_high_watermark.relative = 0.1"];
    for text in [lines.join("\n"), format!("{}\n{}", lines[1], lines[0])] {
        assert_eq!(conf(&text).0.memory_watermark.value, Watermark::Absolute(1024));
    }
}

#[test]
fn a_port_of_none_closes_http_in_either_order() {
    let lines = ["management.tcp.port = none", "management.tcp.ip = 0.0.0.0"];
    for text in [lines.join("\n"), format!("{}\n{}", lines[1], lines[0])] {
        assert_eq!(conf(&text).0.listeners.http, None);
    }
}

#[test]
fn a_demand_for_certificates_that_nothing_verifies_gets_a_warning() {
    let demand = "ssl_options.fail_if_no_peer_cert = true";
    assert!(conf(demand).1[0].message.contains("ssl_options.verify = verify_peer"));
    assert_eq!(conf(&format!("{demand}\nssl_options.verify = verify_peer")).1, []);
    assert_eq!(conf("ssl_options.fail_if_no_peer_cert = false").1, []);
}

#[test]
fn a_time_means_the_same_in_any_letter_case() {
    assert_eq!(["5m", "5M", "300S"].map(|text| values::duration(text).unwrap().as_secs()), [300; 3]);
}

#[test]
fn errors_name_file_line_and_key() {
    for (file, text, start) in [
        ("a.conf", "\nheartbeat = soon", "a.conf:2: heartbeat: \"soon\" is not a whole number"),
        (
            "a.toml",
            "\n[disk_free_limit]\nabsolute = '9XB'",
            "a.toml:3: disk_free_limit.absolute: \"9XB\" is not a size",
        ),
        ("a.conf", "hearbeat = 1", "a.conf:1: hearbeat: no such setting; did you mean heartbeat?"),
        ("a.conf", "ssl_options.verfy = verify_peer", "a.conf:1: ssl_options.verfy: no such setting"),
        ("a.conf", "auth_backends.1 = ldap", "a.conf:1: auth_backends.1: this security setting cannot"),
        ("a.conf", "auth_oauth2.jwks_uri = http://a/b", "a.conf:1: auth_oauth2.jwks_uri: it must be an https URL"),
        ("a.conf", "auth_oauth2.verify_audience = true", "a.conf:1: auth_oauth2.verify_audience: no such setting"),
        ("a.conf", "control.tcp = 0.0.0.0:1", "a.conf:1: control.tcp: passwords would cross"),
        ("a.conf", "default_pass = 'secret", "a.conf:1: default_pass: the quote is not closed"),
        ("a.conf", "default_pass = $(LEVERET_UNSET)", "a.conf:1: default_pass: the environment variable"),
        ("a.toml", "data_dir = '~/mq'", "a.toml:1: data_dir: only a shell expands ~"),
        ("a.conf", "heartbeat 5", "a.conf:1: expected `key = value`"),
        ("a.toml", "\n\nheartbeat = ", "a.toml:3: "),
    ] {
        let message = refusal(file, text);
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn double_quotes_in_a_conf_value_are_kept_with_a_warning() {
    let (config, warnings) = conf(r#"default_pass = "plum""#);
    assert_eq!((&*config.first_boot.password.0, warnings.len()), (r#""plum""#, 1));
}

#[test]
fn a_conf_value_can_come_from_the_environment() {
    assert_eq!(conf("cluster_name = a-$(CARGO_PKG_NAME)-b").0.cluster_name, "a-leveret-b");
}

#[test]
fn a_conf_value_can_come_from_another_setting_or_span_lines() {
    assert_eq!(conf("cluster_name = $(default_user)-1\ndefault_user = app").0.cluster_name, "app-1");
    assert_eq!(conf("cluster_name = 'a #\r\nb' # c\nheartbeat = 1").0.cluster_name, "a #\nb");
    assert!(refusal("a.conf", "cluster_name = $(cluster_name)").contains("in a loop"));
}

#[test]
fn the_last_line_with_a_key_is_the_only_one_that_counts() {
    let (config, _) = conf("ssl_options.versions.1 = tlsv1.2\nssl_options.versions.1 = tlsv1.3");
    assert_eq!(Vec::from_iter(config.tls.versions), ["tlsv1.3"]);
}

#[test]
fn the_log_follows_the_output_that_it_stands_for() {
    for (text, level) in [
        ("log.console.level = info\nlog.file.level = none", LogLevel::Info),
        ("log.console = true\nlog.file.level = none", LogLevel::Info),
        ("log.console = false\nlog.console.level = none\nlog.file.level = debug", LogLevel::Debug),
        ("log.file.level = error\nlog.default.level = debug", LogLevel::Error),
        ("log.file = false\nlog.file.level = error\nlog.default.level = debug", LogLevel::Debug),
        ("log.level = warning\nlog.console.level = debug", LogLevel::Warning),
    ] {
        assert_eq!(conf(text).0.log_level, level, "{text}");
    }
    assert_eq!(conf("log.console.formatter = json\nlog.file.formatter = plaintext").0.log_format, LogFormat::Json);
}

#[test]
fn the_old_listener_keys_describe_https_once_ssl_is_on() {
    let lines = ["port = 1", "ssl = true", "ssl_opts.certfile = a.pem", "ssl_opts.depth = 2"];
    let (config, _) = conf(&lines.map(|line| format!("management.listener.{line}")).join("\n"));
    assert_eq!((config.listeners.http, config.listeners.https), (None, Some(loopback(1))));
    assert_eq!(config.https_tls.certificate, Some("/etc/a.pem".into()));
}

#[test]
fn in_the_image_a_listener_with_no_address_is_on_every_interface() {
    let listeners = |text: &str| {
        let (mut config, mut files) = (Config::default(), Files::default());
        files.add(Path::new("a.conf"), text).unwrap();
        let mut entries = files.entries().unwrap();
        image::Image { root: "/".into(), mnesia_folders: Vec::new() }.set_defaults(&mut config, &mut entries);
        config.apply(entries).unwrap();
        let Listeners { amqp, http, https, .. } = config.listeners;
        amqp.into_values().chain(http).chain(https).map(|address| address.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(listeners(""), ["0.0.0.0:5672", "0.0.0.0:15672"]);
    assert_eq!(listeners("listeners.tcp.1 = 1\nmanagement.tcp.ip = ::1"), ["0.0.0.0:1", "[::1]:15672"]);
    assert_eq!(listeners("management.ssl.port = 2"), ["0.0.0.0:5672", "127.0.0.1:15672", "0.0.0.0:2"]);
}

#[test]
fn unusual_lines_that_rabbitmq_takes_load() {
    for (line, key, shown) in [
        ("consumer_timeout = 130000000000", "consumer_timeout", "130000000000"),
        ("consumer_timeout = 99999999999999999999999", "consumer_timeout", "3162240000000"),
        ("handshake_timeout = infinity", "handshake_timeout", "3162240000000"),
        ("frame_max = 0", "frame_max", "134217728"),
        ("connection_max = 9000000000", "connection_max", "9000000000"),
        ("vm_memory_high_watermark.relative = 1.5", "vm_memory_high_watermark.relative", "1"),
        ("default_queue_type = rabbit_quorum_queue", "default_queue_type", "quorum"),
        ("log.file.level = '<=notice'", "log.level", "info"),
        (r"loopback_users.jo\.doe = true", "loopback_users.*", "guest, jo.doe"),
        (r"default_users.jo\.doe.tags = a,b", "default_users.*.*", "jo.doe"),
        ("default_policies.operator.p.classic_queues.ha_params = a,b", "default_policies.operator.*.*", "p"),
        ("definitions.import_backend = local", "load_definitions", "none"),
    ] {
        assert!(conf(line).0.describe().contains(&(key, shown.into())), "{line}");
    }
}

#[test]
fn sizes_take_rabbitmqs_units_and_more() {
    for (text, bytes) in [
        ("123", 123),
        ("9kB", 9000),
        ("9k", 9 << 10),
        ("800M", 800 << 20),
        ("50mb", 50_000_000),
        ("1.5GB", 1_500_000_000),
        ("2Gi", 2 << 30),
        ("2 GiB", 2 << 30),
    ] {
        assert_eq!(values::size(text), Ok(bytes), "{text}");
    }
    for text in ["", "lots", "9XB", "-1", "0.4", "1,5GB", "99999999999999GB"] {
        assert!(values::size(text).is_err(), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_value_is_taken_or_refused_by_its_key(key in 0..keys::KEYS.len(), value in "[ -9;-~é]{0,12}") {
        let key = keys::KEYS[key].name.replace('*', "x");
        if let Err(problem) = Config::parse(Path::new("a.conf"), &format!("{key} = {value}")) {
            prop_assert!(problem.message.starts_with(&key), "{problem}");
        }
    }
}
