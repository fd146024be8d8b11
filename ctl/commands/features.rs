//! Feature flags, which are always enabled, and deprecated features, of which there are none.

use clap::Subcommand;
use leveret::control::proto::{Empty, features::Flag};

use super::{diagnostics::check_running, examples};
use crate::{
    context::Context,
    error::{Error, Exit, Result},
    listing::{Column, Columns, Row},
};

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
pub enum Command {
    /// List RabbitMQ's feature flags that hold here; each is always enabled
    #[command(after_help = examples!["ctl list_feature_flags name desc"])]
    ListFeatureFlags(Columns<Flag>),

    /// Succeed if the broker has this feature flag, which is then enabled already
    #[command(after_help = examples!["ctl enable_feature_flag all"])]
    EnableFeatureFlag {
        /// The flag's name, or `all`
        flag: String,
        /// Accepted from rabbitmqctl's scripts: no flag here is experimental
        #[arg(long = "opt-in", alias = "experimental", hide = true)]
        opt_in: bool,
    },

    /// List the deprecated features; Leveret has none
    #[command(after_help = examples!["ctl list_deprecated_features --used"])]
    ListDeprecatedFeatures {
        /// Only those that are in use
        #[arg(long)]
        used: bool,
    },

    /// Check that no deprecated feature is in use; Leveret has none
    #[command(name = "check_if_any_deprecated_features_are_used", after_help = examples!["ctl check_if_any_deprecated_features_are_used"])]
    CheckDeprecatedFeatures,
}

impl Row for Flag {
    const COLUMNS: &[Column<Self>] = &[
        ("name", |f| (&f.name).into()),
        ("state", |_| "enabled".into()),
        ("stability", |_| "required".into()),
        ("provided_by", |_| "rabbit".into()),
        ("desc", |f| (&f.description).into()),
        ("doc_url", |_| "".into()),
    ];
    const DEFAULT: &[&str] = &["name", "state"];

    fn key(&self) -> impl Ord {
        &self.name
    }
}

impl Command {
    pub async fn run(self, ctx: &Context) -> Result {
        let flags = ctx.client.node().get_features(Empty {}).await?.into_inner().flags;
        match self {
            Self::ListFeatureFlags(columns) => {
                ctx.out.banner("Listing feature flags")?;
                columns.view().print(ctx.out, flags)
            }
            Self::EnableFeatureFlag { flag, opt_in: _ } => {
                if flag != "all" && !flags.iter().any(|known| known.name == flag) {
                    return Err(Error::new(Exit::Usage, format!("Leveret does not have the feature flag '{flag}'")));
                }
                ctx.out.note("Every feature flag that the broker has is enabled already")
            }
            Self::ListDeprecatedFeatures { used: _ } => {
                ctx.out.banner("Listing deprecated features")?;
                ctx.out.table(Vec::new()).finish()
            }
            Self::CheckDeprecatedFeatures => check_running(ctx, "has no deprecated features").await,
        }
    }
}
