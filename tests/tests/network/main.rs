//! Granted hosts and ports.

mod clients;
mod grants;
mod secrets;
mod sockets;
