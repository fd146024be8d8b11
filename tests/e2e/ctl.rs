//! `ctl` as an operator's scripts use it.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    process::{Command, Stdio},
};

use serde_json::json;

use crate::harness::{Broker, CTL, run, table, wait_until};

#[test]
fn a_listing_is_sorted_and_takes_each_format() {
    let broker = Broker::start();
    broker.ctl("declare queue b --ttl 1h");
    broker.ctl("declare queue a");
    broker.ctl("publish '' b hello");
    assert_eq!(broker.ctl("list_queues"), "Listing queues for vhost / ...\nname\tmessages\na\t0\nb\t1\n");
    assert_eq!(broker.ctl("list_queues -s message_bytes,name"), "0\ta\n5\tb\n");
    assert_eq!(broker.ctl("list_queues name --formatter csv"), "\"name\"\n\"a\"\n\"b\"\n");
    assert_eq!(
        broker.ctl("-q list_queues --formatter pretty_table"),
        "name  messages\na            0\nb            1\n"
    );
    let arguments = json!([["x-message-ttl", "signedint", 3_600_000], ["x-queue-type", "longstr", "classic"]]);
    assert_eq!(broker.ctl_json("list_queues durable arguments")[1], json!({"durable": true, "arguments": arguments}));
}

#[test]
fn all_vhosts_covers_every_vhost_and_a_missing_one_gets_a_warning() {
    let broker = Broker::start();
    for line in ["add_vhost shop", "declare queue a -p shop", "declare queue z"] {
        broker.ctl(line);
    }
    assert_eq!(broker.ctl("-s list_queues --all-vhosts name"), "/\tz\nshop\ta\n");
    broker.try_ctl("list_queues -p shpo").assert_exit(0, "no vhost 'shpo'; did you mean 'shop'?");
}

#[tokio::test]
async fn a_name_cannot_forge_a_row_or_drive_the_terminal() {
    let broker = Broker::start();
    broker.client().await.declare("a\t9\x1b[2J\\z", table([])).await;
    assert_eq!(broker.ctl("-s list_queues"), "a\\t9\\x1b[2J\\z\t0\n");
}

#[test]
fn each_failure_has_rabbitmqctls_exit_code_and_names_its_cause() {
    let broker = Broker::start();
    broker.ctl("declare queue orders --ttl 1h");
    broker.ctl("publish '' orders x");
    for (line, code, words) in [
        ("list_queues colour", 64, "colour"),
        ("eval 'node().'", 64, "Erlang"),
        ("list_queues --formatter erlang", 64, "invalid value 'erlang'"),
        ("set_vhost_tags absent a", 65, "absent"),
        ("--login guest ping", 0, "--login has no effect"),
        ("set_vm_memory_high_watermark absolute", 64, "absolute 512MB"),
        ("delete_queue absent", 64, "absent"),
        ("purge ordres", 65, "did you mean 'orders'?"),
        ("bind amq.topik orders", 65, "did you mean 'amq.topic'?"),
        ("set_disk_free_limit lots", 65, "lots"),
        ("authenticate_user guest wrong", 65, "guest"),
        ("import_definitions absent.json", 65, "absent.json"),
        ("set_user_tags geust", 67, "did you mean 'guest'?"),
        ("declare queue orders --ttl 2h", 69, "x-message-ttl"),
        ("delete_queue orders --if-empty", 69, "orders"),
        ("set_policy p . '{\"max-lenght\":1}'", 69, "max-lenght"),
        ("set_vhost_limits '[1]'", 69, "JSON object"),
        ("add_user guest again", 70, "guest"),
        ("await_online_nodes 2", 70, "2 nodes"),
        ("route amq.direct nobody", 1, "nobody"),
    ] {
        broker.try_ctl(line).assert_exit(code, words);
    }
    assert_eq!(broker.depth("orders"), 1);
}

#[test]
fn a_closed_pipe_is_quiet() {
    let broker = Broker::start();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = broker.ctl_command().args(["-q", "list_exchanges"]).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr.as_slice()), (Some(0), b"".as_slice()));
}

#[test]
fn a_change_is_made_even_if_nobody_reads_its_banner() {
    let broker = Broker::start();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(broker.ctl_command().args(["declare", "queue", "q"]).stdout(writer).status().unwrap().success());
    assert_eq!(broker.depth("q"), 0);
}

#[test]
fn it_works_under_the_name_rabbitmqctl() {
    let broker = Broker::start();
    let link = broker.dir().join("rabbitmqctl");
    symlink(CTL, &link).unwrap();
    let rabbitmqctl =
        |arguments: &[&str]| run(Command::new(&link).env("CTL_NODE", broker.socket()).args(arguments), b"");
    assert_eq!(rabbitmqctl(&["-q", "list_users"]).success(), "user\ttags\nguest\t[administrator]\n");
    assert!(rabbitmqctl(&["completions", "fish"]).success().contains("--command rabbitmqctl"));
}

#[test]
fn completion_offers_live_names_from_the_vhost_on_the_line() {
    let broker = Broker::start();
    for line in ["add_vhost shop", "declare queue invoices", "declare queue inventory -p shop"] {
        broker.ctl(line);
    }
    let offers = |line: &str| {
        let mut command = broker.ctl_command();
        run(command.env("CTL_COMPLETE", "fish").arg("--").args(line.split(' ')), b"").success()
    };
    assert_eq!(offers("ctl purge inv"), "invoices\n");
    assert_eq!(offers("ctl -p shop purge inv"), "inventory\n");
    assert_eq!(offers("ctl move -p shop inventory inv"), "inventory\n");
    assert_eq!(offers("ctl list_queues -p sh"), "shop\n");
    assert_eq!(offers("ctl bind amq.fan"), "amq.fanout\n");
    assert_eq!(offers("ctl list_queues messages_re"), "messages_ready\n");
}

#[test]
fn man_pages_cover_the_commands() {
    let folder = tempfile::tempdir().unwrap();
    run(Command::new(CTL).arg("man_pages").arg(folder.path()), b"").success();
    assert!(folder.path().join("ctl.1").exists());
    assert!(fs::read_to_string(folder.path().join("ctl-declare-queue.1")).unwrap().contains("deduplicate"));
}

#[test]
fn status_says_where_each_limit_came_from() {
    let broker = Broker::with_config(
        "rabbitmq.conf",
        "total_memory_available_override_value = 4GB\ndisk_free_limit.absolute = 1MB",
    );
    let sources = || {
        let status = broker.ctl_json("status");
        ["total_memory", "vm_memory_high_watermark", "disk_free_limit"]
            .map(|key| status[format!("{key}_source")].clone())
    };
    assert_eq!(sources(), ["override", "default", "file"]);
    broker.ctl("set_vm_memory_high_watermark 0.5");
    assert_eq!(sources(), ["override", "command", "file"]);
    assert!(broker.ctl("status").contains("Memory high watermark: 2.0 GB (0.5 of available memory; set by a command"));
    for (unit, size) in [("bytes", "2000000000 bytes"), ("MB", "2000.0 mb"), ("gib", "1.8626 gib")] {
        assert!(broker.ctl(&format!("status --unit {unit}")).contains(&format!("Memory high watermark: {size} (")));
    }
}

#[test]
fn permissions_can_be_set_in_every_vhost_and_a_vhosts_tags_replaced() {
    let broker = Broker::start();
    for line in ["add_vhost shop -d kept --tags old", "set_permissions_globally guest a b c", "set_vhost_tags shop x y"]
    {
        broker.ctl(line);
    }
    assert_eq!(broker.ctl("-s list_user_permissions guest"), "/\ta\tb\tc\nshop\ta\tb\tc\n");
    assert!(broker.ctl("-s list_vhosts name description tags").ends_with("shop\tkept\t[x, y]\n"));
}

#[test]
fn a_password_can_come_from_standard_input() {
    let broker = Broker::start();
    broker.pipe_to_ctl("add_user ada", "pä ss\r\n".as_bytes()).success();
    broker.ctl("authenticate_user ada 'pä ss'");
    broker.try_ctl("change_password ada").assert_exit(64, "no password");
    broker.ctl("clear_password ada");
    broker.try_ctl("authenticate_user ada 'pä ss'").assert_exit(65, "ada");
}

#[test]
fn limits_and_topic_permissions_list_as_they_were_set() {
    let broker = Broker::start();
    broker.ctl(r#"set_vhost_limits '{"max-queues": 3}'"#);
    assert_eq!(broker.ctl("-q list_vhost_limits"), "{\"max-queues\":3}\n");
    assert_eq!(broker.ctl("-q list_vhost_limits --global"), "vhost\tlimits\n/\t{\"max-queues\":3}\n");
    broker.ctl("clear_vhost_limits");
    assert_eq!(broker.ctl("-q list_vhost_limits"), "\n");

    broker.ctl(r#"set_user_limits guest '{"max-channels": 5}'"#);
    broker.ctl(r#"set_user_limits guest '{"max-connections": 2}'"#);
    broker.ctl("clear_user_limits guest max-connections");
    assert_eq!(broker.ctl("-q list_user_limits --user guest"), "{\"max-channels\":5}\n");

    broker.ctl("set_topic_permissions guest amq.topic ^a ^b");
    assert_eq!(broker.ctl("-s list_topic_permissions"), "guest\tamq.topic\t^a\t^b\n");
    assert_eq!(broker.ctl("-s list_permissions"), "guest\t.*\t.*\t.*\n");
    broker.ctl("clear_topic_permissions guest");
    assert_eq!(broker.ctl("-s list_user_topic_permissions guest"), "");
}

#[test]
fn an_export_is_private_and_rebuilds_the_topology_elsewhere() {
    let (old, new) = (Broker::start(), Broker::start());
    for line in ["declare queue q --max-length 5", "bind amq.topic q 'a.#'", "export_definitions backup.json"] {
        old.ctl(line);
    }
    let backup = old.dir().join("backup.json");
    assert_eq!(fs::metadata(&backup).unwrap().permissions().mode() & 0o777, 0o600);
    let json = fs::read(backup).unwrap();
    assert!(new.pipe_to_ctl("import_definitions --dry-run", &json).success().contains("queues: 1"));
    assert_eq!(new.ctl("-s list_queues"), "");
    new.pipe_to_ctl("import_definitions", &json).success();
    for listing in ["list_queues name arguments", "list_bindings"] {
        assert_eq!(new.ctl(listing), old.ctl(listing));
    }
}

// lapin needs a thread to hear the close on while this one polls.
#[tokio::test(flavor = "multi_thread")]
async fn connections_are_closed_by_pid_or_by_the_handful() {
    let broker = Broker::start();
    let clients = [broker.client().await, broker.client().await, broker.client().await, broker.client().await];
    let pids = broker.ctl("-s list_connections pid");
    let oldest = pids.lines().next().unwrap();
    for (line, left) in [
        (format!("close_connection '{oldest}' why").as_str(), 3),
        ("close_all_connections --limit 2 --per-connection-delay 1 why", 1),
        ("close_all_user_connections guest why", 0),
    ] {
        broker.ctl(line);
        wait_until("connections to close", || broker.ctl("-s list_connections pid").lines().count() == left);
        wait_until("the oldest to be told", || !clients[0].connection.status().connected());
    }
}

#[test]
fn shutdown_waits_for_the_end_and_await_startup_for_the_start() {
    let mut broker = Broker::start();
    broker.ctl("shutdown");
    broker.try_ctl("ping").assert_exit(69, "no broker is listening");
    assert!(broker.wait().success());
    broker.ctl("stop --idempotent");
    broker.try_ctl("await_startup --timeout 0.05").assert_exit(69, "broker");

    let mut waiting = broker.ctl_command().args(["await_startup", "-t", "60"]).stdin(Stdio::null()).spawn().unwrap();
    broker.resume();
    assert!(waiting.wait().unwrap().success());
}

#[test]
fn rabbitmqctls_ways_to_wait_and_to_stop_work() {
    let mut broker = Broker::start();
    for stop in ["stop rabbit.pid", "shutdown --wait"] {
        let pid = broker.pid();
        for line in ["wait rabbit.pid", &format!("wait --pid {pid}"), stop] {
            broker.ctl(line);
        }
        broker.try_ctl(&format!("wait --pid {pid}")).assert_exit(69, "is not running");
        assert!(broker.wait().success());
        broker.resume();
    }
}
