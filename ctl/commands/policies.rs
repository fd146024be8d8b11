//! Policies and operator policies.

use clap::{Args, Subcommand};
use leveret::control::proto::{ClearPolicyRequest, Policy};

use super::examples;
use crate::{
    client::collect,
    context::Context,
    error::Result,
    listing::{Column, Reach, Row, View},
    output::{self, Cell},
};

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
pub enum Command {
    /// Give settings to every queue or exchange whose name matches, now and later
    #[command(after_help = examples![
        r#"ctl set_policy short-lived '^tmp\.' '{"message-ttl": 60000}' --apply-to queues"#,
    ])]
    SetPolicy(Definition),

    /// Remove a policy
    #[command(after_help = examples!["ctl clear_policy short-lived"])]
    ClearPolicy(Named),

    /// List policies
    #[command(after_help = examples!["ctl list_policies --all-vhosts"])]
    ListPolicies(Reach),

    /// Cap the limits that arguments and policies may ask for
    #[command(after_help = examples![r#"ctl set_operator_policy ceiling '.*' '{"max-length": 1000000}'"#])]
    SetOperatorPolicy(Definition),

    /// Remove an operator policy
    #[command(after_help = examples!["ctl clear_operator_policy ceiling"])]
    ClearOperatorPolicy(Named),

    /// List operator policies
    #[command(after_help = examples!["ctl list_operator_policies"])]
    ListOperatorPolicies(Reach),
}

#[derive(Args)]
pub struct Named {
    /// The policy's name
    #[arg(value_name = "NAME")]
    policy: String,
}

#[derive(Args)]
pub struct Definition {
    #[command(flatten)]
    name: Named,
    /// A regular expression, searched for in names
    pattern: String,
    /// The settings, as a JSON object
    definition: String,
    /// Of the policies that match, only the highest applies
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i64,
    /// all, queues, exchanges, classic_queues or quorum_queues
    #[arg(long, value_name = "KIND", default_value = "all")]
    apply_to: String,
}

impl Row for Policy {
    const COLUMNS: &[Column<Self>] = &[
        ("vhost", |p| (&p.vhost).into()),
        ("name", |p| (&p.name).into()),
        ("pattern", |p| (&p.pattern).into()),
        ("apply-to", |p| (&p.apply_to).into()),
        ("definition", |p| (&p.definition).into()),
        ("priority", |p| Cell::Number(p.priority.into())),
    ];
    const DEFAULT: &[&str] = &["vhost", "name", "pattern", "apply-to", "definition", "priority"];

    fn key(&self) -> impl Ord {
        (&self.vhost, &self.name)
    }
}

impl Command {
    pub async fn run(self, ctx: &Context) -> Result {
        let operator =
            matches!(self, Self::SetOperatorPolicy(_) | Self::ClearOperatorPolicy(_) | Self::ListOperatorPolicies(_));
        let (mut topology, vhost) = (ctx.client.topology(), ctx.vhost.clone());
        let sort = if operator { "operator " } else { "" };
        match self {
            Self::SetPolicy(policy) | Self::SetOperatorPolicy(policy) => {
                let Definition { name: Named { policy: name }, pattern, definition, priority, apply_to } = policy;
                ctx.out.banner(format!(
                    "Setting {sort}policy \"{name}\" for pattern \"{pattern}\" in vhost \"{vhost}\""
                ))?;
                let policy = Policy { vhost, name, operator, pattern, apply_to, definition, priority };
                topology.set_policy(policy).await?.into_inner().warnings.iter().for_each(|line| output::warn(line));
                Ok(())
            }
            Self::ClearPolicy(Named { policy: name }) | Self::ClearOperatorPolicy(Named { policy: name }) => {
                ctx.out.banner(format!("Clearing {sort}policy \"{name}\" in vhost \"{vhost}\""))?;
                topology.clear_policy(ClearPolicyRequest { vhost, name, operator }).await?;
                Ok(())
            }
            Self::ListPolicies(reach) | Self::ListOperatorPolicies(reach) => {
                reach.announce(ctx, &format!("{sort}policies"))?;
                let mut rows = collect(topology.list_policies(reach.scope(ctx)).await, |batch| batch.rows).await?;
                rows.retain(|policy| policy.operator == operator);
                if rows.is_empty() { ctx.out.nothing_listed() } else { View::default().print(ctx.out, rows) }
            }
        }
    }
}
