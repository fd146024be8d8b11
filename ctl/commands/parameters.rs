//! Parameters, which belong to a vhost, and global parameters.

use clap::Subcommand;
use leveret::control::proto::{Empty, Parameter};

use super::examples;
use crate::{
    client::collect,
    context::Context,
    error::Result,
    listing::{Column, Reach, Row, View},
};

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
pub enum Command {
    /// Store a value for other tools to read; of them all, only cluster_name means anything to the broker
    #[command(after_help = examples![r#"ctl set_global_parameter owner '{"team": "shop"}'"#])]
    SetGlobalParameter {
        /// The parameter's name
        name: String,
        /// Its value, as JSON
        #[arg(allow_negative_numbers = true)]
        value: String,
    },

    /// Remove a global parameter
    #[command(after_help = examples!["ctl clear_global_parameter owner"])]
    ClearGlobalParameter {
        /// The parameter's name
        name: String,
    },

    /// List global parameters
    #[command(after_help = examples!["ctl list_global_parameters"])]
    ListGlobalParameters,

    /// Set a vhost's limits or an operator policy, in the form that definitions give them
    #[command(after_help = examples![r#"ctl set_parameter vhost-limits limits '{"max-queues": 100}'"#])]
    SetParameter {
        /// vhost-limits or operator_policy
        component: String,
        /// The parameter's name
        name: String,
        /// Its value, as JSON
        value: String,
    },

    /// Remove a parameter
    #[command(after_help = examples!["ctl clear_parameter vhost-limits limits"])]
    ClearParameter {
        /// vhost-limits or operator_policy
        component: String,
        /// The parameter's name
        name: String,
    },

    /// List a vhost's parameters
    #[command(after_help = examples!["ctl list_parameters -p shop"])]
    ListParameters(Reach),
}

impl Row for Parameter {
    const COLUMNS: &[Column<Self>] = &[
        ("vhost", |p| p.vhost().into()),
        ("component", |p| (&p.component).into()),
        ("name", |p| (&p.name).into()),
        ("value", |p| (&p.value).into()),
    ];
    const DEFAULT: &[&str] = &["component", "name", "value"];

    fn key(&self) -> impl Ord {
        (&self.vhost, &self.component, &self.name)
    }
}

impl Command {
    pub async fn run(self, ctx: &Context) -> Result {
        let (mut node, vhost) = (ctx.client.node(), Some(ctx.vhost.clone()));
        match self {
            Self::SetGlobalParameter { name, value } => {
                ctx.out.banner(format!("Setting global parameter \"{name}\""))?;
                node.set_parameter(Parameter { name, value, ..Parameter::default() }).await?;
            }
            Self::ClearGlobalParameter { name } => {
                ctx.out.banner(format!("Clearing global parameter \"{name}\""))?;
                node.clear_parameter(Parameter { name, ..Parameter::default() }).await?;
            }
            Self::ListGlobalParameters => {
                ctx.out.banner("Listing global parameters")?;
                let rows = collect(node.list_global_parameters(Empty {}).await, |batch| batch.rows).await?;
                print(ctx, &View::of(&["name", "value"]), rows)?;
            }
            Self::SetParameter { component, name, value } => {
                ctx.out.banner(format!("Setting {component} parameter \"{name}\" in vhost \"{}\"", ctx.vhost))?;
                node.set_parameter(Parameter { vhost, component, name, value }).await?;
            }
            Self::ClearParameter { component, name } => {
                ctx.out.banner(format!("Clearing {component} parameter \"{name}\" in vhost \"{}\"", ctx.vhost))?;
                node.clear_parameter(Parameter { vhost, component, name, value: String::new() }).await?;
            }
            Self::ListParameters(reach) => {
                reach.announce(ctx, "parameters")?;
                let rows = collect(node.list_parameters(reach.scope(ctx)).await, |batch| batch.rows).await?;
                print(ctx, &reach.widen(View::default()), rows)?;
            }
        }
        Ok(())
    }
}

fn print(ctx: &Context, view: &View<Parameter>, rows: Vec<Parameter>) -> Result {
    if rows.is_empty() { ctx.out.nothing_listed() } else { view.print(ctx.out, rows) }
}
