//! Reading definitions, and carrying out their plan.

use std::fs;
use std::path::{Path, PathBuf};

use super::Definitions;
use super::plan::{ImportReport, Plan};
use crate::admin::access_changes::AccessChange;
use crate::admin::error::invalid;
use crate::admin::vhost_defaults::default_users;
use crate::admin::{Admin, Result};
use crate::store::Edits;
use crate::vhost::{self, VHostSpec};

/// The largest document that an import takes.
pub const MAX_DEFINITIONS_BYTES: usize = 256 << 20;

/// Reads `load_definitions`: one file, or each `.json` file in a folder in order of name.
pub fn read_files(path: &Path) -> Result<Vec<(PathBuf, Definitions)>> {
    let unreadable =
        |path: &Path, error| invalid(format!("cannot read the definitions in {}: {error}", path.display()));
    let mut files = vec![path.to_owned()];
    if path.is_dir() {
        let listed = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        files = listed.map_err(|error| unreadable(path, error))?;
        files.retain(|file| file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")));
        files.sort();
    }
    let read = |file: PathBuf| {
        let json = fs::read(&file).map_err(|error| unreadable(&file, error))?;
        let definitions = Definitions::parse(&json).map_err(|error| invalid(format!("{}: {error}", file.display())))?;
        Ok((file, definitions))
    };
    files.into_iter().map(read).collect()
}

impl Admin {
    /// Checks everything before it changes anything, and deletes nothing. A crash leaves all of it or none.
    ///
    /// With `into`, every queue, exchange, binding and policy goes into that vhost, and nothing node-wide is taken.
    pub async fn import(&self, definitions: Definitions, into: Option<&str>, dry_run: bool) -> Result<ImportReport> {
        let changing = self.shared.changing.clone().lock_owned().await;
        let into = into.map(|name| self.vhost(name)).transpose()?;
        let import = move |admin: &Self| {
            let (plan, mut report) = Plan::make(admin, definitions, into.as_ref().map(|vhost| &*vhost.name))?;
            if !dry_run {
                admin.carry_out(plan, &mut report.warnings)?;
                let counts: Vec<_> = report.imported.iter().map(|(list, count)| format!("{list}: {count}")).collect();
                admin.log(format_args!("definitions were imported ({})", counts.join(", ")));
                report.warnings.iter().for_each(|warning| tracing::warn!("in the definitions, {warning}"));
            }
            drop(changing);
            Ok(report)
        };
        let report = self.off_thread(import).await?;
        self.all_committed().await.map(|()| report)
    }

    /// Makes every change in one journal record. The caller holds the `changing` lock.
    fn carry_out(&self, plan: Plan, warnings: &mut Vec<String>) -> Result<()> {
        let Plan { vhosts, users, permissions, topic_permissions, global_parameters } = plan;
        let additions: Vec<_> = vhosts.into_values().map(|plan| plan.additions).collect();
        let find_or_make =
            |spec: &VHostSpec| self.node.vhost(&spec.name).unwrap_or_else(|| self.node.unlisted_vhost(spec.clone()));
        let vhosts: Vec<_> = additions.iter().map(|additions| find_or_make(&additions.spec)).collect();
        let new_vhosts: Vec<_> = vhosts.iter().filter(|vhost| self.node.vhost(&vhost.name).is_none()).collect();
        let defaults: Vec<_> = new_vhosts.iter().flat_map(|vhost| default_users(&self.node, &vhost.name)).collect();
        let node_wide = |edits: &mut Edits| {
            self.change_access(edits, defaults);
            self.change_access(edits, users.into_iter().map(AccessChange::PutUser));
            // Topic permissions only restrict, so they come before the permissions that they restrict.
            self.change_access(edits, topic_permissions.into_iter().map(AccessChange::PutTopicPermissions));
            self.change_access(edits, permissions.into_iter().map(AccessChange::PutPermissions));
            for parameter in global_parameters {
                edits.put(&parameter);
                self.put_global_parameter(parameter);
            }
        };
        let list_vhosts = || new_vhosts.iter().for_each(|vhost| self.node.list_vhost(vhost));
        let changes = vhosts.iter().map(|vhost| &**vhost).zip(additions).collect();
        let refusals = vhost::import(self.node.store(), changes, node_wide, list_vhosts)?;
        warnings.extend(refusals.iter().map(|refusal| format!("an item was left out: {refusal}")));
        vhosts.iter().for_each(|vhost| self.announce_policies(&vhost.name));
        Ok(())
    }
}
