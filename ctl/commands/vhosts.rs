//! Vhosts.

use clap::{Args, Subcommand};
use leveret::control::proto::{Empty, Name, PutVhostRequest, Tags, Vhost};
use serde_json::json;

use super::examples;
use crate::{
    client::collect,
    context::Context,
    error::Result,
    listing::{Column, Columns, Row},
    output::Cell,
};

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
pub enum Command {
    /// List vhosts
    #[command(after_help = examples!["ctl list_vhosts name description tags"])]
    ListVhosts(Columns<Vhost>),

    /// Create a vhost, unless it exists
    #[command(after_help = examples!["ctl add_vhost shop --description 'The web shop' --tags production,eu"])]
    AddVhost(Metadata),

    /// Change a vhost's description, tags or default queue type
    #[command(after_help = examples!["ctl update_vhost_metadata shop --default-queue-type quorum"])]
    UpdateVhostMetadata(Metadata),

    /// Replace a vhost's tags
    #[command(after_help = examples!["ctl set_vhost_tags shop production eu"])]
    SetVhostTags {
        /// The vhost's name
        #[arg(value_name = "NAME")]
        vhost_name: String,
        /// Its new tags
        #[arg(value_name = "TAG")]
        tags: Vec<String>,
    },

    /// Refuse to delete a vhost until its protection is disabled
    #[command(after_help = examples!["ctl enable_vhost_deletion_protection shop"])]
    EnableVhostDeletionProtection(Named),

    /// Allow a vhost to be deleted again
    #[command(after_help = examples!["ctl disable_vhost_deletion_protection shop"])]
    DisableVhostDeletionProtection(Named),

    /// Delete a vhost and everything in it
    #[command(after_help = examples!["ctl delete_vhost shop"])]
    DeleteVhost(Named),
}

#[derive(Args)]
pub struct Named {
    /// The vhost's name
    #[arg(value_name = "NAME")]
    vhost_name: String,
}

#[derive(Args)]
pub struct Metadata {
    /// The vhost's name
    #[arg(value_name = "NAME")]
    vhost_name: String,
    /// What it is for
    #[arg(long, short, value_name = "TEXT")]
    description: Option<String>,
    /// Its tags, joined by commas
    #[arg(long)]
    tags: Option<String>,
    /// The type of queues that name none: classic or quorum
    #[arg(long, value_name = "TYPE")]
    default_queue_type: Option<String>,
    /// Whether to refuse to delete it
    #[arg(long, value_name = "BOOLEAN", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    protected_from_deletion: Option<bool>,
}

impl Metadata {
    fn request(self, must_exist: bool) -> PutVhostRequest {
        let Self { vhost_name: name, description, tags, default_queue_type, protected_from_deletion } = self;
        let split =
            |tags: String| tags.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(str::to_owned).collect();
        PutVhostRequest {
            name,
            description,
            tags: tags.map(|tags| Tags { tags: split(tags) }),
            default_queue_type,
            must_exist,
            protected_from_deletion,
        }
    }
}

impl Row for Vhost {
    const COLUMNS: &[Column<Self>] = &[
        ("name", |v| (&v.name).into()),
        ("description", |v| (&v.description).into()),
        ("tags", |v| Cell::Tags(v.tags.clone())),
        ("default_queue_type", |v| (&v.default_queue_type).into()),
        ("protected_from_deletion", |v| v.protected_from_deletion.into()),
        ("cluster_state", |v| Cell::Json(json!({&v.node: "running"}))),
        ("metadata", |v| {
            Cell::Json(
                json!({"description": v.description, "tags": v.tags, "default_queue_type": v.default_queue_type}),
            )
        }),
        // Leveret has no firehose, but Ansible reads the column.
        ("tracing", |_| false.into()),
    ];
    const DEFAULT: &[&str] = &["name"];

    fn key(&self) -> impl Ord {
        &self.name
    }
}

pub async fn vhosts(ctx: &Context) -> Result<Vec<Vhost>> {
    collect(ctx.client.access().list_vhosts(Empty {}).await, |batch| batch.rows).await
}

impl Command {
    pub async fn run(self, ctx: &Context) -> Result {
        let mut access = ctx.client.access();
        match self {
            Self::ListVhosts(columns) => {
                ctx.out.banner("Listing vhosts")?;
                columns.view().print(ctx.out, vhosts(ctx).await?)?;
            }
            Self::AddVhost(metadata) => {
                ctx.out.banner(format!("Adding vhost \"{}\"", metadata.vhost_name))?;
                access.put_vhost(metadata.request(false)).await?;
            }
            Self::UpdateVhostMetadata(metadata) => {
                ctx.out.banner(format!("Updating metadata of vhost \"{}\"", metadata.vhost_name))?;
                access.put_vhost(metadata.request(true)).await?;
            }
            Self::SetVhostTags { vhost_name: name, tags } => {
                ctx.out.banner(format!("Setting tags for vhost \"{name}\" to [{}]", tags.join(", ")))?;
                let tags = Some(Tags { tags });
                access.put_vhost(PutVhostRequest { name, tags, must_exist: true, ..Default::default() }).await?;
            }
            Self::EnableVhostDeletionProtection(vhost) => protect(ctx, vhost.vhost_name, true).await?,
            Self::DisableVhostDeletionProtection(vhost) => protect(ctx, vhost.vhost_name, false).await?,
            Self::DeleteVhost(Named { vhost_name }) => {
                ctx.out.banner(format!("Deleting vhost \"{vhost_name}\""))?;
                access.delete_vhost(Name { name: vhost_name }).await?;
            }
        }
        Ok(())
    }
}

async fn protect(ctx: &Context, name: String, protected: bool) -> Result {
    ctx.out.banner(format!(
        "{} deletion protection of vhost \"{name}\"",
        if protected { "Enabling" } else { "Disabling" }
    ))?;
    let request =
        PutVhostRequest { name, protected_from_deletion: Some(protected), must_exist: true, ..Default::default() };
    ctx.client.access().put_vhost(request).await?;
    Ok(())
}
