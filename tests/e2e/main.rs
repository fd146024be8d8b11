//! The real binaries, driven from outside. One module for each subject.

pub mod harness;

mod access;
mod ctl;
mod ctl_messages;
mod definitions;
mod formats;
mod messaging;
mod recipes;
mod startup;
mod tls;
