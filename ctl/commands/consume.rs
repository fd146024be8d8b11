//! Taking messages off a queue and onto standard output. A message is acknowledged only once it is written.

use std::{
    io::{self, IsTerminal},
    pin::pin,
    time::Duration,
};

use clap::Subcommand;
use leveret::control::proto::{
    ConsumeRequest, Message,
    consume_request::{Start, Step},
};
use tokio::{
    sync::mpsc,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tokio_stream::{StreamExt, wrappers::UnboundedReceiverStream};

use super::examples;
use crate::{
    context::Context,
    error::{Error, Exit, Result},
    input,
    listing::View,
    output::{Format, counted, escape_json, escape_multiline},
};

/// How long an ending command waits for a stalled reader or broker.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
pub enum Command {
    /// Print a queue's messages, one a line, and remove each once it is written
    #[command(after_help = examples![
        "ctl consume orders --count 1 --timeout 10",
        "ctl consume orders --until-empty > orders.txt",
        "ctl consume orders --formatter json | jq .headers",
    ])]
    Consume {
        /// The queue to take from
        queue: String,
        /// Stop after this many, and take no more than that
        #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
        count: Option<u64>,
        /// Stop when the queue is empty, instead of waiting for more
        #[arg(long = "until-empty")]
        until_empty: bool,
        /// Add no newline after a body
        #[arg(long = "no-newline")]
        no_newline: bool,
    },
}

impl Command {
    pub async fn run(self, ctx: &Context, limit: Option<Duration>) -> Result {
        let Self::Consume { queue, count, until_empty, no_newline } = self;
        let style = Style::new(ctx.out.format, no_newline)?;
        let (interrupted, limit) = (input::interruption()?, limit.unwrap_or(Duration::MAX));
        let mut stop = pin!(async {
            tokio::select! {
                () = interrupted => Exit::Interrupted,
                () = sleep(limit) => Exit::TimedOut,
            }
        });

        // At most one acknowledgement is queued for each batch that the broker has let out.
        let (steps, requests) = mpsc::unbounded_channel();
        let start = Start { vhost: ctx.vhost.clone(), queue, count, bodies_only: style.json.is_none(), until_empty };
        let requests = tokio_stream::once(Step::Start(start)).chain(UnboundedReceiverStream::new(requests));
        let mut messages = ctx.client.messages();
        let mut deliveries = tokio::select! {
            reply = messages.consume(requests.map(|step| ConsumeRequest { step: Some(step) })) => reply?.into_inner(),
            exit = &mut stop => return cut_short(exit, 0, count),
        };

        let mut taken = 0;
        let ending = loop {
            let batch = tokio::select! {
                biased;
                exit = &mut stop => break cut_short(exit, taken, count),
                batch = deliveries.message() => batch?.ok_or_else(|| Error::new(Exit::Unavailable, "the broker is stopping"))?,
            };
            let text = style.render(&batch.rows);
            let mut writing = spawn_blocking(move || text.write(|bytes| Ok(rustix::io::write(io::stdout(), bytes)?)));
            let (written, stopped) = tokio::select! {
                written = &mut writing => (written.ok(), None),
                exit = &mut stop => (timeout(GRACE, writing).await.ok().and_then(|written| written.ok()), Some(exit)),
            };
            let (whole, failure) = written.unwrap_or_default();
            taken += whole;
            if whole > 0 {
                // If the call is over, reading its end below says why.
                let _ = steps.send(Step::Ack(whole));
            }
            match (failure, stopped) {
                (Some(error), _) => break Err(Error::writing(error)),
                _ if batch.last && whole == batch.rows.len() as u64 => break Ok(()),
                (None, Some(exit)) => break cut_short(exit, taken, count),
                (None, None) => {}
            }
        };

        // The broker ends the stream once it has applied the acknowledgements and requeued the rest.
        drop(steps);
        let settle = async {
            while deliveries.message().await?.is_some() {}
            Ok::<_, Error>(())
        };
        let unconfirmed = |_| Error::new(Exit::TimedOut, "the broker has not confirmed the last acknowledgements");
        timeout(GRACE * 6, settle).await.map_err(unconfirmed)??;
        ending
    }
}

/// With no count, a signal or a time-out is the ordinary way to end.
fn cut_short(exit: Exit, taken: u64, wanted: Option<u64>) -> Result {
    let Some(wanted) = wanted else { return Ok(()) };
    let cause = if exit == Exit::TimedOut { "timed out" } else { "interrupted" };
    Err(Error::new(exit, format!("{cause} after {taken} of {}", counted(wanted, "message"))))
}

struct Style {
    /// The keys of each message's JSON object, if that is what to print.
    json: Option<View<Message>>,
    on_terminal: bool,
    newline: bool,
}

impl Style {
    fn new(format: Format, no_newline: bool) -> Result<Self> {
        if format == Format::Csv {
            return Err(Error::new(Exit::Usage, "consume prints bodies, or JSON with --formatter json"));
        }
        let json = (format == Format::Json).then(View::default);
        Ok(Self { json, on_terminal: io::stdout().is_terminal(), newline: !no_newline })
    }

    fn render(&self, messages: &[Message]) -> Rendered {
        let mut rendered = Rendered::default();
        for message in messages {
            match &self.json {
                Some(view) => rendered.bytes.extend(escape_json(&view.object(message)).bytes()),
                None if self.on_terminal => {
                    rendered.bytes.extend(escape_multiline(&String::from_utf8_lossy(&message.body)).bytes());
                }
                None => rendered.bytes.extend_from_slice(&message.body),
            }
            rendered.bytes.extend(self.newline.then_some(b'\n'));
            rendered.ends.push(rendered.bytes.len());
        }
        rendered
    }
}

#[derive(Default)]
struct Rendered {
    bytes: Vec<u8>,
    /// Where in `bytes` each message ends.
    ends: Vec<usize>,
}

impl Rendered {
    /// Writes with no buffer in between. Returns how many messages went out whole, and what stopped the rest.
    fn write(&self, mut write: impl FnMut(&[u8]) -> io::Result<usize>) -> (u64, Option<io::Error>) {
        let (mut done, mut failure) = (0, None);
        while done < self.bytes.len() && failure.is_none() {
            match write(&self.bytes[done..]) {
                Ok(0) => failure = Some(io::ErrorKind::WriteZero.into()),
                Ok(count) => done += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => failure = Some(error),
            }
        }
        (self.ends.partition_point(|&end| end <= done) as u64, failure)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn render(on_terminal: bool, bodies: &[&'static [u8]]) -> Rendered {
        let messages: Vec<_> = bodies.iter().map(|&body| Message { body: body.into(), ..Message::default() }).collect();
        Style { json: None, on_terminal, newline: true }.render(&messages)
    }

    #[test]
    fn a_message_that_is_written_in_part_does_not_count() {
        let rendered = render(false, &[b"one", b"two"]);
        for (room, whole) in [(0, 0), (3, 0), (4, 1), (7, 1), (8, 2)] {
            let mut disk = io::Cursor::new(vec![0; room].into_boxed_slice());
            let (written, failure) = rendered.write(|bytes| disk.write(bytes));
            assert_eq!((written, failure.is_some()), (whole, whole < 2), "room for {room} bytes");
        }
    }

    #[test]
    fn a_pipe_gets_the_exact_bytes_and_a_terminal_no_controls() {
        assert_eq!(render(false, &[b"\x1b[2J\xff"]).bytes, b"\x1b[2J\xff\n");
        assert_eq!(render(true, &[b"\x1b[2J"]).bytes, b"\\x1b[2J\n");
    }
}
