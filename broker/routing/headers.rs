//! The bindings of a headers exchange, indexed by the conditions that they set.
//!
//! A message's headers are read once and looked up. An `any` binding is listed under each of its conditions. An
//! `all` binding is listed only under its least crowded one, and has the others checked when that is met.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use super::target::{BindingId, Target, Targets};
use crate::error::BrokerError;
use crate::wire::{Table, TableRef, Value, ValueRef};

const MATCH_KEY: &str = "x-match";

type ConditionId = usize;

/// That a header is present, or that it has a given value.
#[derive(Debug)]
struct Condition {
    key: Arc<[u8]>,
    uses: usize,
    candidates: BTreeSet<BindingId>,
}

#[derive(Debug)]
struct Rule {
    needs_all: bool,
    conditions: Vec<ConditionId>,
    target: Target,
}

#[derive(Debug, Default)]
pub(super) struct HeadersScratch {
    key: Vec<u8>,
    met: Vec<ConditionId>,
}

#[derive(Debug, Default)]
pub(super) struct HeadersIndex {
    conditions: Slab<Condition>,
    condition_ids: HashMap<Arc<[u8]>, ConditionId>,
    rules: HashMap<BindingId, Rule>,
    unconditional: Targets,
}

/// Appends a form of `value` that is the same for every width of number, and for a string and its bytes.
pub(super) fn write_comparable(value: ValueRef<'_>, out: &mut Vec<u8>) {
    match value {
        ValueRef::Bytes(bytes) => ValueRef::String(bytes),
        ValueRef::F32(n) => ValueRef::F64(n.into()),
        _ => value.as_i64().map_or(value, ValueRef::I64),
    }
    .write(out);
}

/// The key of the condition that `name` is present. Appending a value makes it the key of that value.
fn start_key(name: &[u8], key: &mut Vec<u8>) {
    key.clear();
    key.push(name.len() as u8);
    key.extend_from_slice(name);
}

/// Whether all conditions must hold, and whether `x-` arguments are among them.
fn match_mode(arguments: &Table) -> Result<(bool, bool), BrokerError> {
    let Some(mode) = arguments.get(MATCH_KEY) else { return Ok((true, false)) };
    match (mode, mode.as_str()) {
        (_, Some("all")) => Ok((true, false)),
        (_, Some("any")) => Ok((false, false)),
        (_, Some("all-with-x")) => Ok((true, true)),
        (_, Some("any-with-x")) => Ok((false, true)),
        (Value::String(_), _) => Err(BrokerError::UnknownMatchMode(mode.to_string())),
        _ => Err(BrokerError::MatchModeNotString { found: mode.type_name(), value: mode.to_string() }),
    }
}

impl HeadersIndex {
    pub fn add(&mut self, id: BindingId, arguments: &Table, target: Target) -> Result<(), BrokerError> {
        let (needs_all, with_x) = match_mode(arguments)?;
        let (mut conditions, mut key) = (Vec::new(), Vec::new());
        for (name, value) in TableRef::trusted(&arguments.to_bytes()).iter() {
            if name != MATCH_KEY.as_bytes() && (with_x || !name.starts_with(b"x-")) {
                start_key(name, &mut key);
                if value != ValueRef::Void {
                    write_comparable(value, &mut key);
                }
                conditions.push(self.use_condition(&key));
            }
        }
        if !needs_all {
            for &condition in &conditions {
                self.conditions[condition].candidates.insert(id);
            }
        } else if let Some(&rarest) = conditions.iter().min_by_key(|&&c| self.conditions[c].candidates.len()) {
            self.conditions[rarest].candidates.insert(id);
        } else {
            self.unconditional.add(target);
        }
        self.rules.insert(id, Rule { needs_all, conditions, target });
        Ok(())
    }

    fn use_condition(&mut self, key: &[u8]) -> ConditionId {
        let id = *self.condition_ids.entry(key.into()).or_insert_with_key(|key| {
            self.conditions.insert(Condition { key: Arc::clone(key), uses: 0, candidates: BTreeSet::new() })
        });
        self.conditions[id].uses += 1;
        id
    }

    pub fn remove(&mut self, id: BindingId) {
        let rule = self.rules.remove(&id).expect("the binding was added");
        if rule.needs_all && rule.conditions.is_empty() {
            self.unconditional.remove(rule.target);
        }
        for condition_id in rule.conditions {
            let condition = &mut self.conditions[condition_id];
            condition.candidates.remove(&id);
            condition.uses -= 1;
            if condition.uses == 0 {
                self.condition_ids.remove(&self.conditions.remove(condition_id).key);
            }
        }
    }

    pub fn find(&self, headers: TableRef<'_>, scratch: &mut HeadersScratch, found: &mut Vec<Target>) {
        let HeadersScratch { key, met } = scratch;
        self.unconditional.append_to(found);
        met.clear();
        for (name, value) in headers.iter() {
            start_key(name, key);
            met.extend(self.condition_ids.get(&key[..]));
            write_comparable(value, key);
            met.extend(self.condition_ids.get(&key[..]));
        }
        met.sort_unstable();
        met.dedup();
        for id in met.iter().flat_map(|&condition| &self.conditions[condition].candidates) {
            let rule = &self.rules[id];
            if !rule.needs_all || rule.conditions.iter().all(|condition| met.binary_search(condition).is_ok()) {
                found.push(rule.target);
            }
        }
    }
}
