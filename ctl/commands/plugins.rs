//! `rabbitmq-plugins`. What Leveret has of RabbitMQ's plugins is built in and always on, and it can load no others.
//!
//! These commands work with no broker too, since images are often built with `enable --offline`.

use clap::{Args, Subcommand};
use leveret::{
    access::Pattern,
    control::proto::{Empty, EnablePluginsRequest},
    features::{PLUGINS, Plugin},
    product::PRODUCT_VERSION,
};
use serde_json::json;

use super::examples;
use crate::{
    client::{Client, Dialer},
    error::{Error, Exit, Result},
    options::Options,
    output::{self, Output},
};

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
pub enum Command {
    /// Ask for RabbitMQ's plugins, some of which are built in; this is `rabbitmq-plugins`
    Plugins {
        #[command(subcommand)]
        action: Action,
        #[command(flatten)]
        mode: Mode,
    },
}

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Action {
    /// List the built-in plugins: E marks those that were enabled by name, and * a running broker
    #[command(after_help = examples!["ctl plugins list -m"])]
    List(Listing),

    /// Succeed if these plugins are built in, and record that they are wanted
    #[command(after_help = examples!["ctl plugins enable rabbitmq_management rabbitmq_prometheus"])]
    Enable(Selection),

    /// Like enable, and forget which were enabled before
    #[command(after_help = examples!["ctl plugins set rabbitmq_management"])]
    Set {
        /// The plugins' names
        #[arg(value_name = "PLUGIN")]
        names: Vec<String>,
    },

    /// Succeed if none of these plugins is built in; for one that is, say how its use is decided
    #[command(after_help = examples!["ctl plugins disable rabbitmq_mqtt"])]
    Disable(Selection),

    /// Check that these plugins are built in
    #[command(after_help = examples!["ctl plugins is_enabled rabbitmq_management"])]
    IsEnabled(Selection),
}

#[derive(Args)]
pub struct Listing {
    /// A regular expression, searched for in names
    #[arg(default_value = ".*")]
    pattern: String,
    /// Print only the names
    #[arg(short, long)]
    minimal: bool,
    /// Also say how each comes to be used
    #[arg(short, long, conflicts_with = "minimal")]
    verbose: bool,
    /// Only those that were enabled by name
    #[arg(short = 'E', long)]
    enabled: bool,
    /// Those that are on without that too, which is all of them
    #[arg(short = 'e', long = "implicitly-enabled")]
    implicitly_enabled: bool,
}

#[derive(Args)]
pub struct Selection {
    /// The plugins' names
    #[arg(value_name = "PLUGIN", required_unless_present = "all")]
    names: Vec<String>,
    /// Every built-in plugin
    #[arg(long, conflicts_with = "names")]
    all: bool,
}

#[derive(Args)]
pub struct Mode {
    /// Fail if no broker is running
    #[arg(long, global = true)]
    online: bool,
    /// Succeed even if no broker is running, which is the default
    #[arg(long, global = true, conflicts_with = "online")]
    offline: bool,
}

impl Mode {
    async fn reach(&self, dialer: &Dialer) -> Result<Option<Client>> {
        if self.online { dialer.connect().await.map(Some) } else { dialer.find().await }
    }
}

impl Selection {
    fn names(&self) -> Vec<String> {
        if self.all { PLUGINS.iter().map(|plugin| plugin.name.into()).collect() } else { self.names.clone() }
    }
}

impl Command {
    pub async fn run(self, options: &Options) -> Result {
        let (Self::Plugins { action, mode }, dialer, out) = (self, Dialer::new(options)?, Output::new(options));
        match action {
            Action::List(listing) => list(&dialer, out, &listing, &mode).await,
            Action::Enable(selection) => enable(&dialer, out, selection.names(), &mode, false).await,
            Action::Set { names } => {
                enable(&dialer, out, names, &mode, true).await?;
                output::warn("the other built-in plugins stay on; `list --verbose` says how each comes to be used");
                Ok(())
            }
            Action::Disable(selection) => match selection.names().iter().find_map(|name| Plugin::named(name).ok()) {
                Some(Plugin { name, usage }) => {
                    Err(Error::new(Exit::Software, format!("{name} is built in and cannot be disabled: {usage}")))
                }
                None => out.note("Plugin configuration unchanged: Leveret does not have these plugins"),
            },
            Action::IsEnabled(selection) => {
                if !mode.offline {
                    dialer.connect().await?;
                }
                report(out, &built_in(&selection.names(), Exit::Unavailable)?)
            }
        }
    }
}

fn built_in(names: &[String], exit: Exit) -> Result<Vec<&'static Plugin>> {
    names.iter().map(|name| Plugin::named(name).map_err(|why| Error::new(exit, why))).collect()
}

fn report(out: Output, plugins: &[&Plugin]) -> Result {
    plugins.iter().try_for_each(|Plugin { name, usage }| out.note(format!("{name} is built in: {usage}")))
}

async fn enable(dialer: &Dialer, out: Output, names: Vec<String>, mode: &Mode, replace: bool) -> Result {
    let plugins = built_in(&names, Exit::Software)?;
    if let Some(client) = mode.reach(dialer).await? {
        client.node().enable_plugins(EnablePluginsRequest { names, replace }).await?;
    }
    report(out, &plugins)
}

async fn list(dialer: &Dialer, out: Output, listing: &Listing, mode: &Mode) -> Result {
    let pattern = Pattern::new(&listing.pattern).map_err(|error| Error::new(Exit::Data, error.to_string()))?;
    let (is_running, named) = match mode.reach(dialer).await? {
        Some(client) => (true, client.node().get_features(Empty {}).await?.into_inner().enabled_plugins),
        None => (false, Vec::new()),
    };
    let width = PLUGINS.iter().map(|plugin| plugin.name.len()).max().unwrap_or(0);
    let (mut lines, mut rows) = (Vec::new(), Vec::new());
    for Plugin { name, usage } in PLUGINS.iter().filter(|plugin| pattern.is_match(plugin.name)) {
        let is_named = named.iter().any(|one| one == name);
        if listing.enabled && !listing.implicitly_enabled && !is_named {
            continue;
        }
        let (mark, enabled) = if is_named { ('E', "enabled") } else { ('e', "implicit") };
        let line = format!("[{mark}{}] {name:width$} {PRODUCT_VERSION}", if is_running { '*' } else { ' ' });
        lines.push(match listing {
            Listing { minimal: true, .. } => name.to_string(),
            Listing { verbose: true, .. } => format!("{line}  {usage}"),
            _ => line,
        });
        rows.push(json!({"name": name, "version": PRODUCT_VERSION, "enabled": enabled, "running": is_running}));
    }
    out.banner(format!("Listing plugins with pattern \"{}\"", listing.pattern))?;
    out.document(&lines, &json!({"status": if is_running { "running" } else { "node_down" }, "plugins": rows}))
}
