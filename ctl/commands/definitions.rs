//! Backing up and restoring everything but messages.

use std::{
    fs::File,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use clap::{Args, Subcommand};
use leveret::control::proto::{DefinitionsChunk, Empty};
use serde_json::{Value as Json, json};

use super::examples;
use crate::{
    client::collect,
    context::Context,
    error::{Error, Exit, Result},
    input, output,
};

const CHUNK_BYTES: usize = 1 << 20;

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
pub enum Command {
    /// Save users, vhosts, permissions, policies, queues, exchanges and bindings as JSON
    #[command(after_help = examples!["ctl export_definitions backup.json", "ctl export_definitions - | jq .queues"])]
    ExportDefinitions {
        /// Where to write them; - is standard output
        file: PathBuf,
        #[command(flatten)]
        syntax: Syntax,
    },

    /// Add what an export of Leveret or RabbitMQ holds; nothing is deleted
    #[command(after_help = examples!["ctl import_definitions backup.json --dry-run", "ctl import_definitions -p shop < one-vhost.json"])]
    ImportDefinitions {
        /// The export [default: standard input]
        file: Option<PathBuf>,
        /// Check it and report, but change nothing
        #[arg(long = "dry-run")]
        dry_run: bool,
        #[command(flatten)]
        syntax: Syntax,
    },
}

#[derive(Args)]
pub struct Syntax {
    /// Accepted from rabbitmqctl's scripts: JSON is the only format
    #[arg(long, hide = true, value_parser = ["json"], ignore_case = true)]
    format: Option<String>,
}

impl Command {
    pub async fn run(self, ctx: &Context) -> Result {
        match self {
            Self::ExportDefinitions { file, syntax: _ } => export(ctx, &file).await,
            Self::ImportDefinitions { file, dry_run, syntax: _ } => import(ctx, file, dry_run).await,
        }
    }
}

async fn export(ctx: &Context, file: &Path) -> Result {
    // All of it arrives before the file is touched, so that a broken connection leaves the last backup whole.
    let reply = ctx.client.topology().export_definitions(Empty {}).await;
    let mut json = collect(reply, |chunk| chunk.json.into()).await?;
    if !json.ends_with(b"\n") {
        json.push(b'\n');
    }
    if file == "-" {
        return ctx.out.raw(&json);
    }
    ctx.out.banner(format!("Exporting definitions in JSON to a file at \"{}\"", file.display()))?;
    // It holds password hashes, so a new file is its owner's alone.
    let opened = File::options().write(true).create(true).truncate(true).mode(0o600).open(file);
    let written = opened.and_then(|mut opened| opened.write_all(&json));
    written.map_err(|error| Error::new(Exit::Data, format!("cannot write {}: {error}", file.display())))
}

async fn import(ctx: &Context, file: Option<PathBuf>, dry_run: bool) -> Result {
    let file = file.filter(|file| file != "-");
    let source = file.as_ref().map_or("standard input".into(), |file| format!("a file at \"{}\"", file.display()));
    ctx.out.banner(format!("{} definitions in JSON from {source}", if dry_run { "Checking" } else { "Importing" }))?;
    let json = Bytes::from(file.as_deref().map_or_else(input::stdin, input::file)?);
    let vhost = ctx.names_vhost.then(|| ctx.vhost.clone());
    let chunks: Vec<_> = json
        .chunks(CHUNK_BYTES)
        .map(|chunk| DefinitionsChunk { json: json.slice_ref(chunk), dry_run, vhost: vhost.clone() })
        .collect();

    let spinner = ctx.out.progress("{spinner} Importing ({elapsed})");
    let report = ctx.client.topology().import_definitions(tokio_stream::iter(chunks)).await?.into_inner();
    drop(spinner);

    report.warnings.iter().for_each(|warning| output::warn(warning));
    let tallies = report.imported.iter().filter(|tally| tally.count > 0);
    let words: Vec<_> = tallies.clone().map(|tally| format!("{}: {}", tally.kind, tally.count)).collect();
    let words = if words.is_empty() { "nothing".into() } else { words.join(", ") };
    let counts: Json = tallies.map(|tally| (tally.kind.clone(), tally.count)).collect();
    let facts = json!({"dry_run": dry_run, "imported": counts, "warnings": report.warnings});
    ctx.out.outcome(format!("{} {words}", if dry_run { "Would import" } else { "Imported" }), &facts)
}
