//! The real binaries, driven from outside. One module for each subject.

pub mod harness;
mod raw;

mod access;
mod ctl;
mod ctl_messages;
mod definitions;
mod formats;
mod http;
mod limits;
mod messaging;
mod recipes;
mod startup;
mod tls;
