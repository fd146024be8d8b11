//! A broker of one's own on loopback, with `ctl` and an AMQP client to drive it.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::Write,
    net::{Ipv4Addr, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties,
    message::Delivery,
    options::{BasicGetOptions, BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use serde_json::Value as Json;
use tempfile::TempDir;

pub const BROKER: &str = env!("CARGO_BIN_EXE_broker");
pub const CTL: &str = env!("CARGO_BIN_EXE_ctl");

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(5);

/// A running broker. Dropping it kills it, and prints its log if the test is failing.
pub struct Broker {
    pub amqp_port: u16,
    pub http_port: u16,
    dir: TempDir,
    config: PathBuf,
    prelude: Option<String>,
    process: Child,
}

impl Broker {
    pub fn start() -> Self {
        Self::with_config("leveret.toml", "")
    }

    /// The file's name picks the syntax: `leveret.toml` or `rabbitmq.conf`.
    pub fn with_config(file_name: &str, text: &str) -> Self {
        Self::launch(None, file_name, text)
    }

    /// Each start follows these shell commands, which may set its limits and environment.
    pub fn after_shell(commands: &str, toml: &str) -> Self {
        Self::launch(Some(commands.into()), "leveret.toml", toml)
    }

    fn launch(prelude: Option<String>, file_name: &str, text: &str) -> Self {
        // Tests that run side by side hold more sockets than the usual soft limit allows.
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
        let dir = tempfile::tempdir().unwrap();
        let config = dir.path().join(file_name);
        fs::write(&config, text).unwrap();
        let (amqp_port, http_port) = (free_port(), free_port());
        let process = spawn(prelude.as_deref(), dir.path(), &config, amqp_port, http_port);
        let mut broker = Self { amqp_port, http_port, dir, config, prelude, process };
        broker.await_listening();
        broker
    }

    /// Starts again on the same data and ports.
    pub fn resume(&mut self) {
        self.process = spawn(self.prelude.as_deref(), self.dir.path(), &self.config, self.amqp_port, self.http_port);
        self.await_listening();
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    /// SIGTERM, which must end in exit code 0.
    pub fn stop(&mut self) {
        signal(&self.process, Signal::TERM);
        assert!(self.wait().success(), "the broker did not stop cleanly");
    }

    pub fn restart(&mut self) {
        self.stop();
        self.resume();
    }

    pub fn crash_and_resume(&mut self) {
        self.kill();
        self.resume();
    }

    /// Waits for the process to end.
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the broker to exit", || self.process.try_wait().unwrap())
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    /// A scratch folder, which holds the broker's `data` folder.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn socket(&self) -> PathBuf {
        self.dir().join("control.sock")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir().join("log")).unwrap()
    }

    pub fn url(&self) -> String {
        format!("amqp://guest:guest@127.0.0.1:{}/%2F", self.amqp_port)
    }

    /// `ctl`, aimed at this broker, to add arguments to.
    pub fn ctl_command(&self) -> Command {
        let mut command = Command::new(CTL);
        command.env_clear().env("CTL_NODE", self.socket()).current_dir(self.dir());
        command
    }

    /// Runs `ctl` with a shell-quoted line of arguments, whatever comes of it.
    pub fn try_ctl(&self, line: &str) -> Finished {
        self.pipe_to_ctl(line, b"")
    }

    pub fn pipe_to_ctl(&self, line: &str, stdin: &[u8]) -> Finished {
        run(self.ctl_command().args(shlex::split(line).expect("balanced quotes")), stdin)
    }

    /// Runs `ctl`, which must succeed, and returns its standard output.
    #[track_caller]
    pub fn ctl(&self, line: &str) -> String {
        self.try_ctl(line).success()
    }

    #[track_caller]
    pub fn ctl_json(&self, line: &str) -> Json {
        self.ctl(&format!("--formatter json {line}")).parse().unwrap()
    }

    /// The messages in a queue of the default vhost, whether ready or not.
    #[track_caller]
    pub fn depth(&self, queue: &str) -> u64 {
        let rows = self.ctl_json("list_queues name messages");
        let row = rows.as_array().unwrap().iter().find(|row| row["name"] == queue);
        row.unwrap_or_else(|| panic!("no queue '{queue}'"))["messages"].as_u64().unwrap()
    }

    pub fn await_depth(&self, queue: &str, depth: u64) {
        wait_until(&format!("{depth} messages in '{queue}'"), || self.depth(queue) == depth);
    }

    /// Connects as `guest`, with one channel in confirm mode.
    pub async fn client(&self) -> Client {
        Client::connect(&self.url()).await.unwrap()
    }

    fn await_listening(&mut self) {
        wait_until("the AMQP port to open", || {
            assert_eq!(self.process.try_wait().unwrap(), None, "the broker exited");
            TcpStream::connect((Ipv4Addr::LOCALHOST, self.amqp_port)).is_ok()
        });
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("--- the broker's log ---\n{}", self.log());
        }
    }
}

fn spawn(prelude: Option<&str>, dir: &Path, config: &Path, amqp_port: u16, http_port: u16) -> Child {
    let log = File::options().create(true).append(true).open(dir.join("log")).unwrap();
    let mut command = Command::new(if prelude.is_some() { "sh" } else { BROKER });
    if let Some(prelude) = prelude {
        command.args(["-ec", &format!("{prelude}\nexec \"$0\" \"$@\""), BROKER]);
    }
    command
        .args([OsStr::new("--config"), config.as_os_str()])
        .args(["--data-dir", "data", "--control", "./control.sock"])
        .args(["--amqp", &format!("127.0.0.1:{amqp_port}"), "--http", &format!("127.0.0.1:{http_port}")])
        .current_dir(dir)
        .stdin(Stdio::null())
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .spawn()
        .unwrap()
}

/// A loopback port that no other test gets. It lies below the ephemeral range, where no client takes it by chance.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..20_000)));
    loop {
        let port = 12_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) as u16;
        if TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
            return port;
        }
    }
}

pub fn signal(process: &Child, signal: Signal) {
    kill_process(Pid::from_child(process), signal).unwrap();
}

/// A process that has ended.
#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Its standard output, given that it succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    /// Checks that it ended with `code`, and said `words` on standard error.
    #[track_caller]
    pub fn assert_exit(&self, code: i32, words: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(words), "expected {code} and '{words}': {self:?}");
    }
}

pub fn run(command: &mut Command, stdin: &[u8]) -> Finished {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    let output = thread::scope(|scope| {
        // A process may rightly exit before it has read everything.
        scope.spawn(move || pipe.write_all(stdin).ok());
        child.wait_with_output().unwrap()
    });
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Finished { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// Polls until `probe` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(POLL);
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Awaits `future`, and fails the test instead of hanging it.
pub async fn within<T>(what: &str, future: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub fn table<const N: usize>(entries: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    for (key, value) in entries {
        table.insert(key.into(), value);
    }
    table
}

pub fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

pub fn persistent() -> BasicProperties {
    BasicProperties::default().with_delivery_mode(2)
}

/// An AMQP connection with one channel in confirm mode.
pub struct Client {
    pub connection: Connection,
    pub channel: Channel,
}

impl Client {
    pub async fn connect(url: &str) -> lapin::Result<Self> {
        let connection = within("a connection", Connection::connect(url, ConnectionProperties::default())).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok(Self { connection, channel })
    }

    /// Declares a durable queue.
    pub async fn declare(&self, queue: &str, arguments: FieldTable) {
        let durable = QueueDeclareOptions { durable: true, ..QueueDeclareOptions::default() };
        self.channel.queue_declare(queue.into(), durable, arguments).await.unwrap();
    }

    /// Publishes a mandatory message and waits for the broker's verdict.
    pub async fn publish(&self, exchange: &str, key: &str, body: &[u8], properties: BasicProperties) -> Confirmation {
        let mandatory = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
        let sent = self.channel.basic_publish(exchange.into(), key.into(), mandatory, body, properties).await.unwrap();
        within("a confirm", sent).await.unwrap()
    }

    /// Puts a persistent message in a queue, which must confirm it.
    pub async fn send(&self, queue: &str, body: &str) {
        assert_eq!(self.publish("", queue, body.as_bytes(), persistent()).await, Confirmation::Ack(None));
    }

    /// Waits for the next message, and leaves it unacknowledged.
    pub async fn take(&self, queue: &str) -> Delivery {
        let next = async {
            loop {
                match self.channel.basic_get(queue.into(), BasicGetOptions::default()).await.unwrap() {
                    Some(message) => break message.delivery,
                    None => tokio::time::sleep(POLL).await,
                }
            }
        };
        within(&format!("a message in '{queue}'"), next).await
    }

    /// Removes every ready message, and returns the bodies.
    pub async fn drain(&self, queue: &str) -> Vec<String> {
        let mut bodies = Vec::new();
        while let Some(got) = self.channel.basic_get(queue.into(), BasicGetOptions { no_ack: true }).await.unwrap() {
            bodies.push(String::from_utf8(got.delivery.data).unwrap());
        }
        bodies
    }
}
