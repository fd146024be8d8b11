//! Reading definitions, and carrying out their plan.

use std::fs;
use std::path::{Path, PathBuf};

use super::Definitions;
use super::plan::{ImportReport, Plan, VhostPlan};
use crate::admin::access_changes::AccessChange;
use crate::admin::error::invalid;
use crate::admin::{Admin, Result};
use crate::error::BrokerError;
use crate::store::Edits;
use crate::vhost::{Actor, Editor, VHost};

/// The largest document that an import takes.
pub const MAX_DEFINITIONS_BYTES: usize = 256 << 20;
/// An import lets go of a vhost after this many changes, so that publishers wait for no more than that.
const EDITS_AT_ONCE: usize = 512;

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
    /// Checks everything before it changes anything, and deletes nothing.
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
        self.all_synced().await.map(|()| report)
    }

    /// Permissions come last, so that nobody enters a vhost that is half made.
    fn carry_out(&self, plan: Plan, warnings: &mut Vec<String>) -> Result<()> {
        for VhostPlan { spec, policies, queues, exchanges, bindings, .. } in plan.vhosts.into_values() {
            self.store_vhost(spec.clone())?;
            let (vhost, operator) = (self.vhost(&spec.name)?, Actor::OPERATOR);
            if !policies.is_empty() {
                edit_each(&vhost, policies, warnings, |editor, policy| Ok(editor.set_policy(policy)))?;
                vhost.apply_policies();
            }
            edit_each(&vhost, exchanges, warnings, |editor, exchange| editor.declare_exchange(exchange, operator))?;
            edit_each(&vhost, queues, warnings, |editor, queue| editor.declare_queue(queue, true, operator))?;
            edit_each(&vhost, bindings, warnings, |editor, binding| editor.bind(binding, operator))?;
        }

        let mut edits = Edits::default();
        self.change_access(&mut edits, plan.users.into_iter().map(AccessChange::PutUser));
        self.change_access(&mut edits, plan.topic_permissions.into_iter().map(AccessChange::PutTopicPermissions));
        self.change_access(&mut edits, plan.permissions.into_iter().map(AccessChange::PutPermissions));
        for parameter in plan.global_parameters {
            edits.put(&parameter);
            self.put_global_parameter(parameter);
        }
        self.node.store().define(edits);
        Ok(())
    }
}

/// The items were checked, so one fails only if a client has changed the topology since. That earns a warning.
fn edit_each<T, R>(
    vhost: &VHost,
    items: Vec<T>,
    warnings: &mut Vec<String>,
    edit: impl Fn(&mut Editor, T) -> Result<R, BrokerError>,
) -> Result<()> {
    let mut items = items.into_iter();
    while items.len() > 0 {
        let mut editor = vhost.edit()?;
        let failures = items.by_ref().take(EDITS_AT_ONCE).filter_map(|item| edit(&mut editor, item).err());
        warnings.extend(failures.map(|error| format!("an item was left out: {error}")));
    }
    Ok(())
}
