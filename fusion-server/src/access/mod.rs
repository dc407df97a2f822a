//! Who may reach the server, and what each may do.
//!
//! The `commands` write members into the `register`, with certificates from its `authority`. In the running server, a
//! `door` (and `quic` beside it) takes each connection through the `gate`, which counts it in the `crowd`, finds its
//! member, and cuts it if that is revoked. Each call is then checked against the member's `rights`.

mod authority;
pub(crate) mod commands;
mod crowd;
mod door;
mod gate;
mod guest;
mod quic;
mod register;
mod rights;

pub(crate) use door::{Door, listen};
pub(crate) use gate::{Gate, Peer, Policy};
pub(crate) use register::Port;
pub(crate) use rights::{Authorised, Role};
