//! The model gateway: a jail's one way to the user's providers, whose credentials it never sees.
//!
//! It knows no agent and no API. Each [`Route`] brings a provider, and a [`Dialect`] that reads
//! that provider's requests and replies.

mod client;
mod credential;
mod failure;
mod limits;
mod meter;
mod provider;
mod reply;
mod route;
mod secrets;
mod server;
#[cfg(test)]
mod tests;
mod token;
mod upstream;

pub use bytes::Bytes;
pub use credential::{Credential, TokenSource};
pub use hyper::http;
pub use provider::{Authorities, Provider};
pub use route::{
    Dialect, Endpoint, EventKind, ModelRequest, Purpose, Reading, Refused, Remedy, Route,
    listed_headers, quote,
};
pub(crate) use server::Gateway;
pub use token::Token;
