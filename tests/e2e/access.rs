//! Each way in which an AMQP client is refused, and how a change of permissions reaches open connections.

use lapin::options::{BasicGetOptions, BasicPublishOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use leveret::control::proto::access_client::AccessClient;
use leveret::control::proto::{ClearPermissionRequest, Permission, Reason};
use tonic::transport::Endpoint;

use crate::harness::{Broker, Client, persistent, table, text, wait_until};

/// A broker with the queue `q`, and a user `app` who has these permissions.
fn with_app(permissions: &str) -> Broker {
    let broker = Broker::start();
    for line in ["declare queue q", "add_user app secret", &format!("set_permissions app {permissions}")] {
        broker.ctl(line);
    }
    broker
}

async fn login(broker: &Broker, credentials: &str, vhost: &str) -> lapin::Result<Client> {
    Client::connect(&format!("amqp://{credentials}@127.0.0.1:{}/{vhost}", broker.amqp_port)).await
}

async fn app(broker: &Broker) -> Client {
    login(broker, "app:secret", "%2F").await.unwrap()
}

async fn declare(client: &Client, queue: &str, arguments: FieldTable) -> lapin::Result<()> {
    let durable = QueueDeclareOptions { durable: true, ..QueueDeclareOptions::default() };
    client.channel.queue_declare(queue.into(), durable, arguments).await.map(drop)
}

async fn publish(client: &Client, exchange: &str, key: &str) -> lapin::Result<()> {
    let options = BasicPublishOptions::default();
    client.channel.basic_publish(exchange.into(), key.into(), options, b"", persistent()).await?.await.map(drop)
}

async fn bind(client: &Client, key: &str) -> lapin::Result<()> {
    client.channel.queue_bind("q".into(), "amq.topic".into(), key.into(), QueueBindOptions::default(), table([])).await
}

#[track_caller]
fn assert_refused<T>(outcome: lapin::Result<T>, words: &str) {
    let error = outcome.err().expect("it was allowed").to_string();
    assert!(error.contains(words), "expected '{words}' in: {error}");
}

#[tokio::test]
async fn a_bad_login_is_refused_and_only_the_log_says_why() {
    let broker = with_app(".* .* .*");
    for (credentials, why) in [("app:hunter2", "wrong password for user 'app'"), ("ghost:x", "'ghost' does not exist")]
    {
        assert_refused(login(&broker, credentials, "%2F").await, "ACCESS_REFUSED - Login was refused");
        wait_until(why, || broker.log().contains(why));
    }
    broker.ctl("clear_password app");
    assert_refused(login(&broker, "app:secret", "%2F").await, "ACCESS_REFUSED");
    assert!(!broker.log().contains("hunter2") && !broker.log().contains("secret"));
}

#[tokio::test]
async fn a_vhost_must_exist_and_be_permitted() {
    let broker = with_app(".* .* .*");
    assert_refused(login(&broker, "app:secret", "other").await, "NOT_ALLOWED");
    broker.ctl("add_vhost other");
    assert_refused(login(&broker, "app:secret", "other").await, "access to vhost 'other' refused for user 'app'");
}

#[tokio::test]
async fn configure_write_and_read_are_each_enforced() {
    let broker = with_app("^mine ^mine ^mine");
    assert_refused(declare(&app(&broker).await, "q", table([])).await, "configure access to queue 'q'");
    assert_refused(publish(&app(&broker).await, "", "q").await, "write access to exchange 'amq.default'");
    let get = app(&broker).await.channel.basic_get("q".into(), BasicGetOptions::default()).await;
    assert_refused(get, "read access to queue 'q' in vhost '/' refused for user 'app'");
}

#[tokio::test]
async fn a_dead_letter_exchange_needs_write_permission() {
    let broker = with_app("^mine ^mine ^mine");
    let to = |exchange| table([("x-dead-letter-exchange", text(exchange))]);
    assert_refused(declare(&app(&broker).await, "mine", to("theirs")).await, "write access to exchange 'theirs'");
    declare(&app(&broker).await, "mine", to("mine.dead")).await.unwrap();
}

#[tokio::test]
async fn topic_permissions_guard_publishing_and_binding() {
    let broker = with_app(".* .* .*");
    broker.ctl(r"set_topic_permissions app amq.topic '^{username}\.' '^news\.'");
    let client = app(&broker).await;
    publish(&client, "amq.topic", "app.started").await.unwrap();
    bind(&client, "news.#").await.unwrap();
    assert_refused(publish(&client, "amq.topic", "other.started").await, "write access to topic 'other.started'");
    assert_refused(bind(&app(&broker).await, "#").await, "read access to topic '#'");
}

#[tokio::test]
async fn a_revocation_reaches_a_channel_that_is_publishing() {
    let broker = with_app(".* .* .*");
    let client = app(&broker).await;
    publish(&client, "", "q").await.unwrap();
    broker.ctl("set_permissions app .* '' .*");
    assert_refused(publish(&client, "", "q").await, "ACCESS_REFUSED");
    assert_eq!(broker.depth("q"), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn losing_the_vhost_or_the_user_ends_the_connection() {
    for line in ["clear_permissions app", "delete_user app", "delete_vhost /"] {
        let broker = with_app(".* .* .*");
        let client = app(&broker).await;
        broker.ctl(line);
        wait_until(line, || !client.connection.status().connected());
    }
}

#[tokio::test]
async fn vhost_and_user_limits_are_enforced() {
    let broker = with_app(".* .* .*");
    let client = app(&broker).await;
    broker.ctl(r#"set_vhost_limits '{"max-connections": 1, "max-queues": 1}'"#);
    assert_refused(login(&broker, "guest:guest", "%2F").await, "connection limit (1)");
    broker.try_ctl("declare queue second").assert_exit(69, "queue limit");
    broker.ctl("clear_vhost_limits");
    broker.ctl(r#"set_user_limits app '{"max-connections": 1, "max-channels": 1}'"#);
    assert_refused(login(&broker, "app:secret", "%2F").await, "connection limit (1)");
    assert_refused(client.connection.create_channel().await, "NOT_ALLOWED");
}

#[tokio::test]
async fn users_and_permissions_survive_a_crash_and_so_do_their_deletions() {
    let mut broker = with_app("a b c");
    for line in ["set_topic_permissions app x d e", "set_user_tags app monitoring", "delete_user guest"] {
        broker.ctl(line);
    }
    broker.crash_and_resume();
    assert_eq!(broker.ctl("-s list_users"), "app\t[monitoring]\n");
    assert_eq!(broker.ctl("-s list_permissions"), "app\ta\tb\tc\n");
    assert_eq!(broker.ctl("-s list_topic_permissions"), "app\tx\td\te\n");

    for line in ["delete_user app", "add_user app secret"] {
        broker.ctl(line);
    }
    broker.crash_and_resume();
    assert_eq!(broker.ctl("-s list_topic_permissions"), "");
    assert_refused(login(&broker, "app:secret", "%2F").await, "NOT_ALLOWED");
}

#[tokio::test]
async fn a_call_that_mixes_the_two_kinds_of_permission_changes_neither() {
    let broker = with_app("a b c");
    let socket = Endpoint::from_shared(format!("unix://{}", broker.socket().display())).unwrap();
    let mut access = AccessClient::new(socket.connect().await.unwrap());
    let (vhost, user, exchange) = (String::from("/"), String::from("app"), Some(String::from("x")));
    let clear =
        ClearPermissionRequest { vhost: vhost.clone(), user: user.clone(), topic: false, exchange: exchange.clone() };
    let set = Permission { vhost, user, exchange, configure: ".*".into(), ..Permission::default() };
    for outcome in [access.clear_permission(clear).await, access.set_permission(set).await] {
        assert_eq!(Reason::of(&outcome.unwrap_err()), Some(Reason::Invalid));
    }
    assert_eq!(broker.ctl("-s list_user_permissions app"), "/\ta\tb\tc\n");
}
