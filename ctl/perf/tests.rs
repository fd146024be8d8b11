//! Whole runs against a one-queue stand-in for a broker, which can be told to mishandle messages.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, OnceLock};
use std::thread;

use clap::{Args, Command, FromArgMatches};
use leveret::wire::{ContentHeader, Frame, FrameKind, LongStr, Method, TableRef, frame};

use super::*;

pub fn parse(flags: &str) -> Options {
    let command = Options::augment_args(Command::new("perf").no_binary_name(true));
    Options::from_arg_matches(&command.try_get_matches_from(flags.split_whitespace()).unwrap()).unwrap()
}

/// Which messages to deliver, by their numbers, when the one with this number is published.
type Handling = fn(usize) -> Vec<usize>;

fn stand_in(handling: Handling) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("amqp://{}", listener.local_addr().unwrap());
    let consumer = Arc::new(OnceLock::new());
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let consumer = Arc::clone(&consumer);
            thread::spawn(move || serve(socket, &consumer, handling));
        }
    });
    url
}

fn serve(mut socket: TcpStream, consumer: &OnceLock<TcpStream>, handling: Handling) -> std::io::Result<()> {
    let (server_properties, mechanisms, locales) = (TableRef::EMPTY, LongStr(b"PLAIN"), LongStr(b"en_US"));
    let start = Method::ConnectionStart { version_major: 0, version_minor: 9, server_properties, mechanisms, locales };
    socket.read_exact(&mut [0; frame::PROTOCOL_HEADER.len()])?;
    send(&socket, 0, start, &[])?;
    let (mut contents, mut body_left) = (Vec::<Vec<u8>>::new(), 0);
    loop {
        let mut bytes = vec![0; frame::HEAD_LEN];
        socket.read_exact(&mut bytes)?;
        bytes.resize(u32::from_be_bytes(*bytes.last_chunk().unwrap()) as usize + frame::OVERHEAD, 0);
        socket.read_exact(&mut bytes[frame::HEAD_LEN..])?;
        let (frame, _) = Frame::parse(&bytes, 0).unwrap().unwrap();
        match frame.kind {
            FrameKind::Header => body_left = ContentHeader::parse(frame.payload).unwrap().body_size as usize,
            FrameKind::Body => body_left -= frame.payload.len(),
            FrameKind::Method | FrameKind::Heartbeat => {
                match Method::parse(frame.payload).unwrap() {
                    Method::BasicPublish { .. } => contents.push(Vec::new()),
                    Method::BasicConsume { .. } => consumer.set(socket.try_clone()?).unwrap(),
                    request => reply_to(request).map_or(Ok(()), |reply| send(&socket, frame.channel, reply, &[]))?,
                }
                continue;
            }
        }
        contents.last_mut().unwrap().extend(bytes);
        if body_left == 0 {
            let (consumer_tag, exchange, routing_key) = ("0", &[][..], &[][..]);
            let deliver =
                Method::BasicDeliver { consumer_tag, delivery_tag: 1, redelivered: false, exchange, routing_key };
            for number in handling(contents.len() - 1) {
                send(consumer.get().unwrap(), connection::CHANNEL, deliver, &contents[number])?;
            }
        }
    }
}

fn reply_to(request: Method<'_>) -> Option<Method<'_>> {
    Some(match request {
        Method::ConnectionStartOk { .. } => {
            Method::ConnectionTune { channel_max: 0, frame_max: frame::MIN_FRAME_MAX, heartbeat: 0 }
        }
        Method::ConnectionOpen { .. } => Method::ConnectionOpenOk,
        Method::ConnectionClose { .. } => Method::ConnectionCloseOk,
        Method::ChannelOpen => Method::ChannelOpenOk,
        Method::ChannelClose { .. } => Method::ChannelCloseOk,
        Method::QueueDeclare { queue, .. } => Method::QueueDeclareOk { queue, message_count: 0, consumer_count: 0 },
        Method::QueueDelete { .. } => Method::QueueDeleteOk { message_count: 0 },
        Method::BasicQos { .. } => Method::BasicQosOk,
        _ => return None,
    })
}

fn send(mut socket: &TcpStream, channel: u16, method: Method<'_>, content: &[u8]) -> std::io::Result<()> {
    let mut bytes = Vec::new();
    method.write(channel, &mut bytes);
    socket.write_all(&[&bytes, content].concat())
}

async fn run_against(handling: Handling, flags: &str) -> Result<Report> {
    let options = parse(&format!("--url {} --count 100 --per-write 7 {flags}", stand_in(handling)));
    run(&options, "/", Duration::MAX, &ProgressBar::hidden()).await
}

#[tokio::test]
async fn a_faithful_broker_passes_at_every_size() {
    for size in [0, 7, 8, 16, 4096, 4097, 200_000] {
        let report = run_against(|number| vec![number], &format!("--size {size} --priorities 3 --headers")).await;
        assert_eq!(report.unwrap().total, 100, "size {size}");
    }
}

#[tokio::test]
async fn a_repeat_a_swap_and_a_loss_each_fail_the_run() {
    let repeat: Handling = |number| vec![number; if number == 50 { 2 } else { 1 }];
    let swap: Handling = |number| match number {
        50 => vec![],
        51 => vec![51, 50],
        _ => vec![number],
    };
    let loss: Handling = |number| vec![number; usize::from(number != 50)];
    for (handling, flags, complaint) in [
        (repeat, "", "message 50 of a publisher was repeated"),
        (swap, "", "message 50 of a publisher arrived out of order, after 51"),
        (loss, "--patience 2s", "1 of 100 messages are lost or stuck"),
    ] {
        let error = run_against(handling, flags).await.err().expect(complaint).to_string();
        assert!(error.contains(complaint), "{error}");
    }
}
