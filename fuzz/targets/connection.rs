//! Connections and channels, and through them routing, queues and the journal.

#![no_main]

use arbitrary::Arbitrary;
use leveret::wire::{Frame, FrameKind, LongStr, Method, TableRef, frame};
use leveret_fuzz::script::Step;
use leveret_fuzz::world::World;

/// A piece of a handshake.
#[derive(Arbitrary, Debug)]
enum Greeting {
    Header,
    StartOk { properties: Vec<u8>, plain: bool, response: Option<Vec<u8>> },
    TuneOk { channel_max: u16, frame_max: u32, heartbeat: u16 },
    Open(Option<String>),
    Method(Vec<u8>),
    Bytes(Vec<u8>),
}

impl Greeting {
    fn write(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Header => out.extend_from_slice(frame::PROTOCOL_HEADER),
            Self::StartOk { ref properties, plain, ref response } => Method::ConnectionStartOk {
                client_properties: TableRef::trusted(properties),
                mechanism: if plain { "PLAIN" } else { "AMQPLAIN" },
                response: LongStr(response.as_deref().unwrap_or(b"\0guest\0guest")),
                locale: "",
            }
            .write(0, out),
            Self::TuneOk { channel_max, frame_max, heartbeat } => {
                Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }.write(0, out)
            }
            Self::Open(ref name) => {
                let virtual_host = name.as_deref().filter(|name| name.len() < 256).unwrap_or("/");
                Method::ConnectionOpen { virtual_host }.write(0, out)
            }
            Self::Method(ref payload) => Frame { kind: FrameKind::Method, channel: 0, payload }.write(out),
            Self::Bytes(ref bytes) => out.extend_from_slice(bytes),
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: (Option<Vec<Greeting>>, Vec<Step>)| {
    let (greetings, script) = input;
    let mut world = World::start();
    if let Some(greetings) = greetings {
        let mut bytes = Vec::new();
        greetings.iter().for_each(|greeting| greeting.write(&mut bytes));
        world.greet_with(&bytes);
    }
    world.play(&script).finish();
});
