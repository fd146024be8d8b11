//! Exchanges and bindings, and where they lead.

use clap::{Args, Subcommand};
use leveret::control::proto::{Binding, DeleteRequest, Exchange, Field, Finding, RouteRequest};

use super::examples;
use crate::{
    client::collect,
    context::Context,
    error::{Error, Exit, Result},
    fields,
    listing::{Column, Columns, Reach, Row, View},
    output::{Cell, Format, counted},
};

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
pub enum Command {
    /// List exchanges
    #[command(after_help = examples!["ctl list_exchanges", "ctl list_exchanges name messages_delayed"])]
    ListExchanges {
        #[command(flatten)]
        columns: Columns<Exchange>,
        #[command(flatten)]
        reach: Reach,
    },

    /// Delete an exchange, its bindings and any delayed messages that it holds
    #[command(after_help = examples!["ctl delete_exchange events --if-unused"])]
    DeleteExchange {
        /// The exchange to delete
        exchange: String,
        /// Only if it has no bindings
        #[arg(long = "if-unused")]
        if_unused: bool,
    },

    /// Route an exchange's messages to a queue
    #[command(after_help = examples![
        "ctl bind events audit 'order.#'",
        "ctl bind documents pdfs --arg x-match=all --arg format=pdf",
    ])]
    Bind(Link),

    /// Remove a binding
    #[command(after_help = examples!["ctl unbind events audit 'order.#'"])]
    Unbind(Link),

    /// List bindings
    #[command(after_help = examples!["ctl list_bindings source_name routing_key destination_name"])]
    ListBindings {
        #[command(flatten)]
        columns: Columns<Binding>,
        #[command(flatten)]
        reach: Reach,
    },

    /// Show which queues a message would reach, and exit with 1 if none
    #[command(after_help = examples!["ctl route events order.paid", "ctl route documents '' --header format=pdf"])]
    Route {
        /// The exchange; '' is the default one
        exchange: String,
        /// The routing key
        key: String,
        /// A header of the message; a value that is JSON takes its type
        #[arg(short = 'H', long = "header", value_name = "KEY=VALUE", value_parser = fields::parse)]
        headers: Vec<Field>,
    },

    /// Name set-ups that will strand or drop messages, and exit with 1 if there are any
    #[command(after_help = examples!["ctl check_topology --all-vhosts"])]
    CheckTopology(Reach),
}

#[derive(Args)]
pub struct Link {
    /// Where messages come from
    exchange: String,
    /// Where they go
    #[arg(value_name = "QUEUE")]
    destination: String,
    /// The routing key or pattern
    key: Option<String>,
    /// The destination is an exchange
    #[arg(long)]
    to_exchange: bool,
    /// An argument of the binding; a value that is JSON takes its type
    #[arg(long = "arg", value_name = "KEY=VALUE", value_parser = fields::parse)]
    arguments: Vec<Field>,
}

impl Link {
    fn announce(self, ctx: &Context, verb: &str, preposition: &str) -> Result<Binding> {
        let Self { exchange: source, destination, key, to_exchange, arguments } = self;
        let (kind, routing_key) = (kind(to_exchange), key.unwrap_or_default());
        ctx.out.banner(format!(
            "{verb} {kind} '{destination}' {preposition} exchange '{source}' with key '{routing_key}'"
        ))?;
        Ok(Binding { vhost: ctx.vhost.clone(), source, destination, to_exchange, routing_key, arguments })
    }
}

fn kind(is_exchange: bool) -> &'static str {
    if is_exchange { "exchange" } else { "queue" }
}

impl Row for Exchange {
    const COLUMNS: &[Column<Self>] = &[
        ("name", |x| (&x.name).into()),
        ("vhost", |x| (&x.vhost).into()),
        ("type", |x| (&x.r#type).into()),
        ("durable", |x| x.durable.into()),
        ("auto_delete", |x| x.auto_delete.into()),
        ("internal", |x| x.internal.into()),
        ("arguments", |x| Cell::Fields(x.arguments.clone())),
        ("policy", |x| (&x.policy).into()),
        ("messages_delayed", |x| x.messages_delayed.into()),
    ];
    const DEFAULT: &[&str] = &["name", "type"];

    fn key(&self) -> impl Ord {
        (&self.vhost, &self.name)
    }
}

impl Row for Binding {
    const COLUMNS: &[Column<Self>] = &[
        ("source_name", |b| (&b.source).into()),
        ("source_kind", |_| "exchange".into()),
        ("destination_name", |b| (&b.destination).into()),
        ("destination_kind", |b| kind(b.to_exchange).into()),
        ("routing_key", |b| (&b.routing_key).into()),
        ("arguments", |b| Cell::Fields(b.arguments.clone())),
        ("vhost", |b| (&b.vhost).into()),
    ];
    const DEFAULT: &[&str] =
        &["source_name", "source_kind", "destination_name", "destination_kind", "routing_key", "arguments"];

    fn key(&self) -> impl Ord {
        (&self.vhost, &self.source, &self.destination, &self.routing_key)
    }
}

impl Row for Finding {
    const COLUMNS: &[Column<Self>] = &[
        ("vhost", |f| (&f.vhost).into()),
        ("kind", |f| (&f.kind).into()),
        ("name", |f| (&f.name).into()),
        ("problem", |f| (&f.problem).into()),
    ];
    const DEFAULT: &[&str] = &["kind", "name", "problem"];

    fn key(&self) -> impl Ord {
        (&self.vhost, &self.name, &self.problem)
    }
}

struct Destination(String);

impl Row for Destination {
    const COLUMNS: &[Column<Self>] = &[("queue", |d| (&d.0).into())];
    const DEFAULT: &[&str] = &["queue"];

    fn key(&self) -> impl Ord {
        &self.0
    }
}

impl Command {
    pub async fn run(self, ctx: &Context) -> Result {
        let (mut topology, vhost) = (ctx.client.topology(), ctx.vhost.clone());
        match self {
            Self::ListExchanges { columns, reach } => {
                reach.announce(ctx, "exchanges")?;
                let rows = collect(topology.list_exchanges(reach.scope(ctx)).await, |batch| batch.rows).await;
                reach.print(ctx, &columns, rows).await?;
            }
            Self::ListBindings { columns, reach } => {
                reach.announce(ctx, "bindings")?;
                let rows = collect(topology.list_bindings(reach.scope(ctx)).await, |batch| batch.rows).await;
                reach.print(ctx, &columns, rows).await?;
            }
            Self::DeleteExchange { exchange, if_unused } => {
                ctx.out.banner(format!("Deleting exchange '{exchange}' in vhost '{vhost}'"))?;
                topology.delete_exchange(DeleteRequest { vhost, name: exchange, if_unused, if_empty: false }).await?;
            }
            Self::Bind(link) => {
                topology.bind(link.announce(ctx, "Binding", "to")?).await?;
            }
            Self::Unbind(link) => {
                topology.unbind(link.announce(ctx, "Unbinding", "from")?).await?;
            }
            Self::Route { exchange, key, headers } => {
                let nowhere = format!("key '{key}' reaches no queue through exchange '{exchange}'");
                let routes = topology.route(RouteRequest { vhost, exchange, routing_key: key, headers }).await?;
                let queues: Vec<_> = routes.into_inner().queues.into_iter().map(Destination).collect();
                let verdict = if queues.is_empty() { Err(Error::new(Exit::Findings, nowhere)) } else { Ok(()) };
                verdict.and(View::default().print(ctx.out, queues))?;
            }
            Self::CheckTopology(reach) => check(ctx, &reach).await?,
        }
        Ok(())
    }
}

async fn check(ctx: &Context, reach: &Reach) -> Result {
    let findings = collect(ctx.client.topology().check(reach.scope(ctx)).await, |batch| batch.rows).await?;
    let count = findings.len() as u64;
    if count == 0 && ctx.out.format != Format::Json {
        return ctx.out.note("No problems found");
    }
    let printed = reach.widen(View::default()).print(ctx.out, findings);
    if count > 0 { Err(Error::new(Exit::Findings, format!("found {}", counted(count, "problem")))) } else { printed }
}
