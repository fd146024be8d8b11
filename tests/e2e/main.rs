//! The real binaries, driven from outside. One module for each subject.

pub mod harness;
