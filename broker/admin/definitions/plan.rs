//! Checking a whole document against the broker as it stands, and working out what to change.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Display;
use std::sync::Arc;

use serde_json::Value as Json;

use super::{
    BindingDefinition, Definitions, DestinationType, ExchangeDefinition, GlobalParameter, OPERATOR_POLICY, Parameter,
    PolicyRule, QueueDefinition, UserDefinition, VHOST_LIMITS, VhostDefinition, VhostMetadata,
};
use crate::access::{Permissions, TopicPermissions, User, UserLimits};
use crate::admin::error::{check_name, invalid};
use crate::admin::policy_warnings::PolicyWarnings;
use crate::admin::vhost_defaults::default_policies;
use crate::admin::{Admin, AdminError, Limits, Password, Result, lenient, with_queue_type};
use crate::error::RESERVED_PREFIX;
use crate::policy::{Policies, PolicyKind};
use crate::queue::spec::{QueueSpec, TYPE_ARGUMENT};
use crate::routing::{Binding, Destination, ExchangeSpec, Router};
use crate::vhost::{Additions, validate_queue};
use crate::wire::{Table, Value};

#[derive(Default)]
pub struct ImportReport {
    /// How many items of each of the document's lists were taken, by the list's name.
    pub imported: Vec<(&'static str, u64)>,
    /// One line for each thing that was left out, and each policy that will not do what it says.
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct Plan {
    pub vhosts: BTreeMap<String, VhostPlan>,
    pub users: Vec<User>,
    pub permissions: Vec<Permissions>,
    pub topic_permissions: Vec<TopicPermissions>,
    pub global_parameters: Vec<GlobalParameter>,
}

pub struct VhostPlan {
    pub additions: Additions,
    /// A model of the vhost that each item is tried on, so that it meets the very checks that the real one makes.
    model: Router<QueueSpec>,
    /// What the document defines and this broker cannot. Its bindings are left out with it.
    left_out: HashSet<Destination>,
}

struct Planner<'a> {
    admin: &'a Admin,
    into: Option<&'a str>,
    plan: Plan,
    user_names: HashSet<String>,
    report: ImportReport,
}

/// Whether an item is taken. The error says why the document is refused.
type Taken = Result<bool>;

impl Plan {
    pub fn make(admin: &Admin, mut document: Definitions, into: Option<&str>) -> Result<(Self, ImportReport)> {
        let (plan, user_names, report) = Default::default();
        let mut planner = Planner { admin, into, plan, user_names, report };
        for (list, _) in
            document.other.iter().filter(|(_, value)| value.as_array().is_some_and(|list| !list.is_empty()))
        {
            planner.leave_out(format_args!("the list '{list}'"), "it is not one that definitions have");
        }
        match into {
            None => planner.node_wide(&mut document)?,
            Some(_) => planner.pass_over_node_wide(&document)?,
        }
        let label = |one: &Parameter| format!("{} '{}'", one.component, one.name);
        planner.each("parameters", document.parameters, label, Planner::parameter)?;
        planner.each(
            "policies",
            document.policies,
            |one| format!("policy '{}'", one.name),
            |planner, one| planner.policy(one.vhost.as_deref(), PolicyKind::User, &one.name, &mut one.rule),
        )?;
        // The policies are complete by now, so exchanges and queues are matched against them as they are planned.
        planner.each("exchanges", document.exchanges, |one| format!("exchange '{}'", one.name), Planner::exchange)?;
        planner.each("queues", document.queues, |one| format!("queue '{}'", one.name), Planner::queue)?;
        let label = |one: &BindingDefinition| format!("the binding of '{}' to '{}'", one.destination, one.source);
        planner.each("bindings", document.bindings, label, Planner::binding)?;
        planner.report.warnings.extend(planner.plan.vhosts.values().flat_map(VhostPlan::policy_warnings));
        Ok((planner.plan, planner.report))
    }
}

impl Planner<'_> {
    fn each<T>(
        &mut self,
        list: &'static str,
        items: Vec<T>,
        label: impl Fn(&T) -> String,
        plan: impl Fn(&mut Self, &mut T) -> Taken,
    ) -> Result<()> {
        let mut count = 0;
        for mut item in items {
            let refusal = |error: AdminError, item: &T| {
                invalid(format!("nothing was imported, because of {}: {error}", label(item)))
            };
            count += u64::from(plan(self, &mut item).map_err(|error| refusal(error, &item))?);
        }
        self.report.imported.extend((count > 0).then_some((list, count)));
        Ok(())
    }

    fn leave_out(&mut self, what: impl Display, why: impl Display) -> bool {
        self.report.warnings.push(format!("{what} is left out: {why}"));
        false
    }

    fn node_wide(&mut self, document: &mut Definitions) -> Result<()> {
        fn take<T>(list: &mut Option<Vec<T>>) -> Vec<T> {
            list.take().unwrap_or_default()
        }
        self.each("users", take(&mut document.users), |one| format!("user '{}'", one.name), Self::user)?;
        self.each("vhosts", take(&mut document.vhosts), |one| format!("vhost '{}'", one.name), Self::vhost)?;
        let label = |user: &str| format!("the permissions of '{user}'");
        self.each(
            "permissions",
            take(&mut document.permissions),
            |one| label(&one.user),
            |planner, one| {
                planner.check_parties(&one.user, &one.vhost)?;
                planner.plan.permissions.push(one.checked()?);
                Ok(true)
            },
        )?;
        self.each(
            "topic_permissions",
            take(&mut document.topic_permissions),
            |one| label(&one.user),
            |planner, one| {
                planner.check_parties(&one.user, &one.vhost)?;
                planner.plan.topic_permissions.push(one.checked()?);
                Ok(true)
            },
        )?;
        let label = |one: &GlobalParameter| format!("global parameter '{}'", one.name);
        self.each("global_parameters", take(&mut document.global_parameters), label, Self::global_parameter)
    }

    /// An import into one vhost takes only what is in a vhost.
    fn pass_over_node_wide(&mut self, document: &Definitions) -> Result<()> {
        fn count<T>(list: &Option<Vec<T>>) -> usize {
            list.as_ref().map_or(0, Vec::len)
        }
        if document.users.is_some() || count(&document.vhosts) > 1 {
            return Err(invalid(
                "these are a whole broker's definitions, which cannot go into one vhost; name no vhost",
            ));
        }
        let says_something = |metadata: VhostMetadata| {
            metadata.not_built().next().is_some()
                || metadata.protected_from_deletion == Some(true)
                || metadata.description.is_some_and(|text| !text.is_empty())
                || count(&metadata.tags) > 0
        };
        let metadata = document.other.get("metadata").and_then(|metadata| lenient::object(metadata).ok());
        for (key, is_there) in [
            ("metadata", metadata.is_some_and(says_something)),
            ("vhosts", count(&document.vhosts) > 0),
            ("permissions", count(&document.permissions) > 0),
            ("topic_permissions", count(&document.topic_permissions) > 0),
            ("global_parameters", count(&document.global_parameters) > 0),
        ] {
            if is_there {
                self.leave_out(format_args!("'{key}'"), "an import into one vhost takes only what is in a vhost");
            }
        }
        Ok(())
    }

    fn global_parameter(&mut self, given: &mut GlobalParameter) -> Taken {
        // It names the cluster that made the export.
        if given.name == "internal_cluster_id" {
            return Ok(false);
        }
        let parameter =
            GlobalParameter { name: given.name.clone(), value: lenient::pairs_as_object(given.value.take()) };
        parameter.check()?;
        self.plan.global_parameters.push(parameter);
        Ok(true)
    }

    fn user(&mut self, user: &mut UserDefinition) -> Taken {
        check_name("user", &user.name)?;
        let password = Password::given(
            user.password.as_deref(),
            user.password_hash.as_deref(),
            user.hashing_algorithm.as_deref(),
        )?;
        let password = self.admin.hash(password.unwrap_or(Password::None))?;
        // As in RabbitMQ, a limit that the file does not name stays.
        let mut limits = self.admin.node.access.user(&user.name).map(|old| old.limits.by_name()).unwrap_or_default();
        limits.extend(user.limits.clone());
        let limits = UserLimits::from_names(&limits)?;
        self.user_names.insert(user.name.clone());
        self.plan.users.push(User { name: user.name.clone(), password, tags: user.tags.clone(), limits });
        Ok(true)
    }

    fn check_parties(&self, user: &str, vhost: &str) -> Result<()> {
        if !self.user_names.contains(user) {
            self.admin.user(user)?;
        }
        if !self.plan.vhosts.contains_key(vhost) {
            self.admin.vhost(vhost)?;
        }
        Ok(())
    }

    fn vhost(&mut self, vhost: &mut VhostDefinition) -> Taken {
        let plan = match self.plan.vhosts.entry(vhost.name.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(VhostPlan::new(self.admin, &vhost.name)?),
        };
        plan.additions.spec.describe(vhost.beside.clone())?;
        plan.additions.spec.describe(vhost.metadata.clone())?;
        if !vhost.limits.is_empty() {
            plan.additions.spec.set_limits(&vhost.limits)?;
        }
        for option in BTreeSet::from_iter(vhost.beside.not_built().chain(vhost.metadata.not_built())) {
            self.leave_out(format_args!("{option} of vhost '{}'", vhost.name), "Leveret does not have it");
        }
        Ok(true)
    }

    /// The plan for the vhost that an item goes into, which must exist or be in the document.
    fn within(&mut self, named: Option<&str>) -> Result<&mut VhostPlan> {
        let name = self.into.or(named).ok_or_else(|| invalid("it names no vhost"))?;
        if !self.plan.vhosts.contains_key(name) {
            self.admin.vhost(name)?;
            self.plan.vhosts.insert(name.into(), VhostPlan::new(self.admin, name)?);
        }
        Ok(self.plan.vhosts.get_mut(name).expect("just made sure of"))
    }

    fn parameter(&mut self, parameter: &mut Parameter) -> Taken {
        let Parameter { vhost, component, name, value } = parameter;
        match component.as_str() {
            OPERATOR_POLICY => {
                let mut rule = lenient::object(&*value).map_err(invalid)?;
                self.policy(vhost.as_deref(), PolicyKind::Operator, name, &mut rule)
            }
            VHOST_LIMITS => {
                let limits: Limits = lenient::object(&*value).map_err(invalid)?;
                self.within(vhost.as_deref())?.additions.spec.set_limits(&limits).map(|()| true)
            }
            _ => Ok(self.leave_out(
                format_args!("{component} '{name}'"),
                "Leveret has no shovels, federation or other plugins",
            )),
        }
    }

    fn policy(&mut self, vhost: Option<&str>, kind: PolicyKind, name: &str, rule: &mut PolicyRule) -> Taken {
        if let Json::Object(keys) = &mut rule.definition {
            let federated: Vec<_> = keys.keys().filter(|key| key.starts_with("federation-")).cloned().collect();
            for key in &federated {
                keys.remove(key);
                self.leave_out(format_args!("{key} in policy '{name}'"), "Leveret has no federation");
            }
            if keys.is_empty() && !federated.is_empty() {
                return Ok(false);
            }
        }
        let additions = &mut self.within(vhost)?.additions;
        let (kept, _) = Arc::make_mut(&mut additions.policies).put(rule.checked(kind, name)?);
        additions.policies_set.push(kept);
        Ok(true)
    }

    fn exchange(&mut self, exchange: &mut ExchangeDefinition) -> Taken {
        let ExchangeDefinition { ref name, ref kind, durable, auto_delete, internal, .. } = *exchange;
        let plan = self.within(exchange.vhost.as_deref())?;
        let (exists, what) =
            (plan.model.exchange(name).is_some(), format!("exchange '{name}' in vhost '{}'", plan.additions.spec.name));
        if name.is_empty() || name.starts_with(RESERVED_PREFIX) {
            // RabbitMQ exports some of its own, such as amq.rabbitmq.log.
            plan.left_out.extend((!exists).then(|| Destination::Exchange(name.clone())));
            return Ok(false);
        }
        let kind = match kind.parse() {
            Err(_) if kind.starts_with("x-") => {
                plan.left_out.insert(Destination::Exchange(name.clone()));
                return Ok(self.leave_out(what, format_args!("Leveret has no exchange type {kind}")));
            }
            parsed => parsed?,
        };
        let spec = ExchangeSpec {
            name: name.clone(),
            kind,
            durable,
            auto_delete,
            internal,
            arguments: table(&exchange.arguments)?,
        };
        match plan.model.declare_exchange(spec.clone()) {
            Ok(true) => plan.additions.exchanges.push((spec, plan.additions.policies.for_exchange(name))),
            Ok(false) => {}
            Err(difference) if exists => {
                return Ok(self.leave_out(what, format_args!("it exists; {difference}")));
            }
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }

    fn queue(&mut self, queue: &mut QueueDefinition) -> Taken {
        let QueueDefinition { ref name, ref kind, durable, auto_delete, .. } = *queue;
        check_name("queue", name)?;
        let arguments = with_queue_type(table(&queue.arguments)?, kind.as_deref());
        let admin = self.admin;
        let plan = self.within(queue.vhost.as_deref())?;
        let vhost = plan.additions.spec.name.clone();
        let what = format_args!("queue '{name}' in vhost '{vhost}'");
        if arguments.get(TYPE_ARGUMENT).and_then(Value::as_str) == Some("stream") {
            plan.left_out.insert(Destination::Queue(name.clone()));
            return Ok(self.leave_out(what, "Leveret has no streams"));
        }
        let spec =
            QueueSpec { name: name.clone(), durable, exclusive: false, auto_delete, arguments: arguments.sorted() };
        let spec = validate_queue(spec, &vhost, admin.default_queue_type(&plan.additions.spec))?;
        if let Some(existing) = plan.model.queue(name) {
            let sameness = existing.check_equivalent(&spec, &vhost);
            return Ok(
                sameness.map_or_else(|error| self.leave_out(what, format_args!("it exists; {error}")), |()| true)
            );
        }
        plan.additions.spec.check_queue_limit(&plan.model, name)?;
        plan.model.add_queue(name, spec.clone());
        let applied = plan.additions.policies.for_queue(&spec);
        plan.additions.queues.push((spec, applied));
        Ok(true)
    }

    fn binding(&mut self, binding: &mut BindingDefinition) -> Taken {
        let BindingDefinition { source, destination: name, routing_key: key, .. } = &*binding;
        if source.is_empty() {
            return Ok(false);
        }
        let destination = match binding.destination_type {
            DestinationType::Queue => Destination::Queue(name.clone()),
            DestinationType::Exchange => Destination::Exchange(name.clone()),
        };
        let plan = self.within(binding.vhost.as_deref())?;
        // RabbitMQ exports the bindings of its own exchanges, such as amq.rabbitmq.log, but not the exchanges.
        if source.starts_with("amq.rabbitmq.") && plan.model.exchange(source).is_none() {
            return Ok(
                self.leave_out(format_args!("the binding of '{name}' to '{source}'"), "Leveret has no such exchange")
            );
        }
        let is_left_out = |end: &Destination| plan.left_out.contains(end);
        if !plan.left_out.is_empty()
            && (is_left_out(&destination) || is_left_out(&Destination::Exchange(source.clone())))
        {
            return Ok(self.leave_out(format_args!("the binding of '{name}' to '{source}'"), "so is one of its ends"));
        }
        let checked =
            Binding { source: source.clone(), destination, key: key.clone(), arguments: table(&binding.arguments)? };
        let is_new = plan.model.bind(checked.clone())?.is_some();
        plan.additions.bindings.extend(is_new.then_some(checked));
        Ok(true)
    }
}

impl VhostPlan {
    /// The model starts with the queues and exchanges that the vhost has, if it exists.
    fn new(admin: &Admin, name: &str) -> Result<Self> {
        let (spec, mut model) = (admin.vhost_or_new(name)?, Router::new(name));
        if let Ok(scope) = admin.scope(Some(name)) {
            admin.each_queue(&scope).for_each(|queue| model.add_queue(queue.name(), queue.spec().clone()));
            for exchange in admin.list_exchanges(&scope).into_iter().filter(|exchange| !exchange.spec.name.is_empty()) {
                model.declare_exchange(exchange.spec)?;
            }
        }
        let (policies, policies_set) = match admin.vhost(name) {
            Ok(vhost) => (vhost.topology().policies.clone(), Vec::new()),
            Err(_) => {
                let mut policies = Policies::default();
                let defaults = default_policies(&admin.node, name).into_iter().map(|one| policies.put(one).0).collect();
                (Arc::new(policies), defaults)
            }
        };
        let (queues, exchanges, bindings, left_out) = Default::default();
        Ok(Self { additions: Additions { spec, policies, policies_set, queues, exchanges, bindings }, model, left_out })
    }

    fn policy_warnings(&self) -> Vec<String> {
        let Additions { spec, policies, policies_set, queues, .. } = &self.additions;
        let mut warnings = PolicyWarnings::about(&spec.name, policies_set.iter().map(|policy| &**policy));
        queues.iter().for_each(|(queue, applied)| warnings.consider_new(queue, applied));
        if !policies_set.is_empty() {
            let new: HashSet<_> = queues.iter().map(|(queue, _)| &queue.name).collect();
            for existing in self.model.queues().filter(|queue| !new.contains(&queue.name)) {
                warnings.consider(existing, &policies.for_queue(existing));
            }
        }
        warnings.lines()
    }
}

fn table(arguments: &Json) -> Result<Table> {
    Table::from_json(arguments).map_err(|error| invalid(format!("its arguments: {error}")))
}
