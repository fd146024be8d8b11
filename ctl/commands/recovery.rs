//! Finding out why messages died, and putting them back.

use std::pin::pin;

use clap::{Args, Subcommand};
use leveret::control::proto::{MoveProgress, MoveRequest, dead_letter_groups::Group};
use serde_json::{Value as Json, json};

use super::examples;
use crate::{
    context::Context,
    error::{Error, Exit, Result},
    fields, input,
    listing::{Column, Row, View},
    output::{self, Cell, counted},
};

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
pub enum Command {
    /// Sum up a queue's dead letters by where and why they died
    #[command(after_help = examples!["ctl dead_letters orders.dead"])]
    DeadLetters {
        /// The queue that holds them
        queue: String,
    },

    /// Return dead letters to the queue that each died in, with a fresh delivery count
    #[command(after_help = examples![
        "ctl replay orders.dead --dry-run",
        "ctl replay orders.dead --reason delivery_limit --rate 100",
    ])]
    Replay {
        /// The queue that holds them
        queue: String,
        #[command(flatten)]
        selection: Selection,
    },

    /// Move messages from one queue to another
    #[command(after_help = examples!["ctl move orders orders.parked --header region=eu --count 500"])]
    Move {
        /// The queue to take from
        from: String,
        /// The queue to add to
        to: String,
        #[command(flatten)]
        selection: Selection,
    },
}

#[derive(Args)]
pub struct Selection {
    /// No more than this many
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,
    /// Only those that last died for this reason
    #[arg(long, value_parser = ["rejected", "expired", "maxlen", "delivery_limit"])]
    reason: Option<String>,
    /// Only those with this header
    #[arg(short = 'H', long = "header", value_name = "KEY=VALUE", value_parser = fields::parse_pair)]
    headers: Vec<(String, String)>,
    /// No more than this many a second
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Row for Group {
    const COLUMNS: &[Column<Self>] = &[
        ("queue", |g| (&g.queue).into()),
        ("reason", |g| (&g.reason).into()),
        ("messages", |g| g.count.into()),
        ("oldest_age", |g| Cell::since(g.oldest_at)),
    ];
    const DEFAULT: &[&str] = &["queue", "reason", "messages", "oldest_age"];

    fn key(&self) -> impl Ord {
        (&self.queue, &self.reason)
    }
}

impl Command {
    pub async fn run(self, ctx: &Context) -> Result {
        match self {
            Self::DeadLetters { queue } => {
                ctx.out.banner(format!("Summing up the dead letters in queue '{queue}'"))?;
                let spinner = ctx.out.progress("{spinner} Reading ({elapsed})");
                let groups = ctx.client.messages().summarize_dead_letters(ctx.resource(queue)).await?.into_inner();
                drop(spinner);
                View::default().print(ctx.out, groups.rows)
            }
            Self::Replay { queue, selection } => transfer(ctx, queue, None, selection).await,
            Self::Move { from, to, selection } => transfer(ctx, from, Some(to), selection).await,
        }
    }
}

async fn transfer(ctx: &Context, from_queue: String, to_queue: Option<String>, selection: Selection) -> Result {
    let Selection { count, reason, headers, rate, dry_run } = selection;
    let (vhost, headers) = (ctx.vhost.clone(), headers.into_iter().collect());
    let request =
        MoveRequest { vhost, from_queue: from_queue.clone(), to_queue, count, reason, headers, rate, dry_run };

    let mut interrupted = pin!(input::interruption()?);
    let mut reports = ctx.client.messages().r#move(request).await?.into_inner();
    let bar = ctx.out.progress("{bar:30} {human_pos}/{human_len} examined, {eta} left");
    let mut latest = MoveProgress::default();
    let ending = loop {
        tokio::select! {
            report = reports.message() => match report {
                Ok(Some(report)) => latest = report,
                Ok(None) => break Ok(()),
                Err(status) => break Err(Error::from(status)),
            },
            () = &mut interrupted => {
                let message = format!("interrupted; a few more may have moved, and the rest are still in '{from_queue}'");
                break Err(Error::new(Exit::Interrupted, message));
            }
        }
        bar.set_length(latest.total);
        bar.set_position(latest.examined);
    };
    drop((reports, bar));

    let printed = if ending.is_ok() || !latest.moved.is_empty() { summarize(ctx, &latest, dry_run) } else { Ok(()) };
    ending?;
    match latest.stranded.iter().map(|stranded| stranded.count).sum() {
        0 => printed,
        left => Err(Error::new(Exit::Unavailable, format!("{} cannot leave '{from_queue}'", counted(left, "message")))),
    }
}

fn summarize(ctx: &Context, progress: &MoveProgress, dry_run: bool) -> Result {
    let verb = if dry_run { "Would move" } else { "Moved" };
    let mut lines: Vec<_> = progress
        .moved
        .iter()
        .map(|(queue, &count)| format!("{verb} {} to '{queue}'", counted(count, "message")))
        .collect();
    if lines.is_empty() {
        lines.push(format!("{verb} none of {}", counted(progress.total, "message")));
    }
    let stranded: Json =
        progress.stranded.iter().map(|group| json!({"why": group.why, "messages": group.count})).collect();
    let facts =
        json!({"dry_run": dry_run, "examined": progress.examined, "moved": progress.moved, "stranded": stranded});
    ctx.out.document(&lines, &facts)?;
    for group in &progress.stranded {
        output::warn(&format!("{}: {}", counted(group.count, "message"), group.why));
    }
    Ok(())
}
