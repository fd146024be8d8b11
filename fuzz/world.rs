//! The production broker with a fake disk and clock, and no threads.

use std::sync::Arc;

use leveret::admin::{Admin, Setup};
use leveret::clock::{Clock, Micros};
use leveret::config::{Config, Watermark};
use leveret::node::{Compactor, Engine, Node, Upkeep};
use leveret::queue::PageOut;
use leveret::store::{OpenError, Sizes};

use crate::client::Client;
use crate::disk::FakeDisk;
use crate::script::{Event, Request, Step};
use crate::vocabulary::{Fields, Queue, body_of};

const START: Micros = 1_700_000_000_000_000;
/// So small that a short script fills and reuses files.
const SIZES: Sizes = Sizes {
    journal_file: 16 << 10,
    segment: 8 << 10,
    block: 1000,
    checkpoint_interval: 24 << 10,
    index_page: 1000,
    key_table: 4,
    reserve: 16 << 10,
};
/// Ends a step in which messages go round for ever, as a script may rightly have them do.
const MOST_ROUNDS: usize = 100;

pub struct World {
    disk: FakeDisk,
    node: Arc<Node>,
    upkeep: Upkeep,
    compactor: Compactor,
    clients: [Client; 2],
    /// Those that hung up, which the broker may not be done with.
    departed: Vec<Client>,
    /// Whether every body so far came from [`body_of`].
    checks_bodies: bool,
}

impl World {
    pub fn start() -> Self {
        let mut world = Self::open(FakeDisk::seeded(0), START, true).expect("an empty disk opens");
        // One queue from the start, so that the shortest script has somewhere to publish.
        world.buffer(0, &Request::DeclareQueue { queue: Queue("a"), flags: 0, arguments: Fields::default() });
        world.settle();
        world
    }

    fn open(disk: FakeDisk, now: Micros, checks_bodies: bool) -> Result<Self, OpenError> {
        // The folder is only measured for free space.
        let config = Config { data_dir: ".".into(), total_memory_override: Some(1 << 50), ..Config::default() };
        let engine = Engine::open(Arc::new(disk.clone()), SIZES, |_| Clock::manual(now), config.default_queue_type)?;
        let node = Node::around(engine, config)?;
        Admin::open(node.clone(), Setup { node_name: String::new(), config_file: None, listeners: Vec::new() })?;
        let clients = [Client::logging_in(&node), Client::logging_in(&node)];
        Ok(Self {
            disk,
            node,
            upkeep: Upkeep::default(),
            compactor: Compactor::default(),
            clients,
            departed: Vec::new(),
            checks_bodies,
        })
    }

    /// Has a further client send `bytes` in place of a handshake, and leave.
    pub fn greet_with(&mut self, bytes: &[u8]) {
        self.checks_bodies = false;
        let mut client = Client::new(&self.node);
        client.unsent.extend_from_slice(bytes);
        while client.turn(&self.node, false) {}
        client.hang_up(&self.node);
        self.departed.push(client);
    }

    pub fn play(mut self, script: &[Step]) -> Self {
        for step in script {
            match step {
                Step::Send(who, request) | Step::Buffer(who, request) => self.buffer(*who, request),
                Step::Publish(who, publish) => {
                    let (client, channel) = self.speaker(*who);
                    publish.write(channel, &mut client.unsent);
                }
                Step::Befall(event) => self = self.befall(event),
            }
            if !matches!(step, Step::Buffer(..)) {
                self.settle();
            }
        }
        self
    }

    fn speaker(&mut self, who: u8) -> (&mut Client, u16) {
        let client = &mut self.clients[usize::from(who & 1)];
        if client.is_finished() {
            *client = Client::logging_in(&self.node);
        }
        (client, 1 + u16::from(who >> 1 & 1))
    }

    fn buffer(&mut self, who: u8, request: &Request) {
        self.checks_bodies &= !request.is_raw();
        let (client, channel) = self.speaker(who);
        request.write(channel, client.last_tags[usize::from(channel)], &mut client.unsent);
    }

    fn befall(mut self, event: &Event) -> Self {
        let node = self.node.clone();
        match *event {
            Event::Wait { millis_squared } => {
                node.clock().advance(u64::from(millis_squared).pow(2) * 1000);
                self.upkeep.step(&**node).and(self.compactor.step(&**node, || false)).expect("the disk works");
            }
            Event::Alarm(on) => node.resources.set_watermark(Watermark::Relative(if on { 0.0 } else { 1.0 })),
            Event::PageOut => node.page_out(PageOut::All),
            Event::Checkpoint => self.upkeep.checkpoint(&**node, || {}).expect("the disk works"),
            Event::HangUp { second } => {
                let mut client = std::mem::replace(&mut self.clients[usize::from(second)], Client::logging_in(&node));
                client.hang_up(&node);
                self.departed.push(client);
            }
            Event::PowerCut => {
                drop(node);
                self = self.restart(|_| {}).expect("a power cut leaves a store that opens");
                assert_eq!(self.node.store().volume.damage_found(), 0, "a power cut was taken for damage");
            }
        }
        self
    }

    /// Cuts the power, lets `tamper` at the files, and recovers.
    pub fn restart(self, tamper: impl FnOnce(&FakeDisk)) -> Result<Self, OpenError> {
        let (disk, now, checks_bodies) = (self.disk.clone(), self.node.clock().now(), self.checks_bodies);
        drop(self);
        disk.cut_power();
        tamper(&disk);
        Self::open(disk, now, checks_bodies)
    }

    /// Runs everything until it has to wait.
    fn settle(&mut self) {
        let node = &*self.node;
        for _ in 0..MOST_ROUNDS {
            let clients = self.clients.iter_mut().chain(&mut self.departed);
            let talked = clients.fold(false, |talked, client| client.turn(node, self.checks_bodies) | talked);
            let maintained =
                node.services().scheduler.poll(node.clock().now()).map(|queue| node.maintain(&queue)).is_some();
            let journal = &node.store().journal;
            let wrote = journal.uncommitted_bytes() > 0;
            journal.flush().expect("the disk works");
            if !(talked || maintained || wrote) {
                break;
            }
        }
        self.departed.retain(|client| !client.is_finished());
    }

    /// Checks that clients which leave take nothing with them, and that what remains can be read.
    pub fn finish(mut self) {
        self = self.befall(&Event::Alarm(false));
        for queue in ["a", "b", "c"] {
            self.buffer(0, &Request::Get { queue: Queue(queue), no_ack: false });
        }
        self.settle();
        self.clients.iter_mut().for_each(|client| client.hang_up(&self.node));
        for _ in 0..MOST_ROUNDS {
            if self.node.clients.all().is_empty() {
                break;
            }
            self = self.befall(&Event::Wait { millis_squared: 10 });
            self.settle();
        }
        assert!(self.node.clients.all().is_empty(), "a connection outlived its client");
        for queue in self.node.vhosts().iter().flat_map(|vhost| vhost.all_queues()) {
            assert_eq!(queue.read(|state| state.check()), Ok(()));
            let stats = queue.stats();
            assert_eq!(
                (stats.consumers, stats.unacknowledged),
                (0, 0),
                "'{}' kept something for a client",
                queue.name()
            );
            for page in queue.scan().flatten().filter(|_| self.checks_bodies) {
                let whole = |body: &[u8]| body == body_of(body.len());
                assert!(page.messages().all(|scanned| whole(scanned.message.body.bytes())), "a body is damaged");
            }
        }
    }
}
