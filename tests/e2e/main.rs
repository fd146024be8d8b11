//! The real binaries, driven from outside. One module for each subject.

pub mod harness;

mod access;
mod definitions;
mod startup;
mod tls;
