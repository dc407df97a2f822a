//! Scenarios over the real programs and sockets.
//!
//! They build the programs themselves, unless `TYTO_BIN` names a folder that holds them. Those marked `ignore` need
//! more than Rust, and `.ci/run` runs them.

#![allow(clippy::unwrap_used)]

mod access;
mod alerts;
#[cfg(target_os = "linux")]
mod capture;
mod clients;
mod faults;
mod field;
mod files;
mod history;
mod labels;
mod network;
mod process;
mod site;
mod talker;
