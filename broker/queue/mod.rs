//! One queue: its definition, its settings and its state.

pub mod death;
pub mod keys;
pub mod settings;
pub mod spec;
