//! What an outside service has said about one login's rights.
//!
//! Permissions are checked under locks, where nothing may wait for the network. So a check that has no answer yet
//! refuses, and leaves its question here. The listener then asks the service, and tries the operation again.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::{Permission, ResourceKind};

/// Past this many answers, they are all forgotten before the next operation's questions are asked.
const MOST_KEPT: usize = 1024;
/// How often one operation may be tried again. Each routing key of a message can take a try.
pub const MOST_TRIES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Question {
    Vhost(String),
    Resource { vhost: String, permission: Permission, kind: ResourceKind, name: String },
    Topic { vhost: String, permission: Permission, exchange: String, key: Vec<u8> },
}

#[derive(Debug, Default)]
pub struct Answers(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    known: HashMap<Question, bool>,
    open: Vec<Question>,
}

impl Answers {
    pub fn allow(&self, question: Question) -> bool {
        let mut state = self.0.lock();
        let answer = state.known.get(&question).copied();
        if answer.is_none() && !state.open.contains(&question) {
            state.open.push(question);
        }
        answer.unwrap_or(false)
    }

    pub fn has_open_questions(&self) -> bool {
        !self.0.lock().open.is_empty()
    }

    pub fn take_open_questions(&self) -> Vec<Question> {
        std::mem::take(&mut self.0.lock().open)
    }

    pub fn record(&self, question: Question, is_allowed: bool) {
        self.0.lock().known.insert(question, is_allowed);
    }

    /// Call it when an operation is over. A refusal holds only for the operation that asked.
    pub fn end_operation(&self) {
        let mut state = self.0.lock();
        let is_full = state.known.len() >= MOST_KEPT;
        state.known.retain(|_, is_allowed| *is_allowed && !is_full);
    }

    pub fn forget(&self) {
        *self.0.lock() = State::default();
    }
}
