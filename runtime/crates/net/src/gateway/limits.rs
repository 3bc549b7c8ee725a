//! What one jail may ask of the gateway, and how long either side may be silent.

use std::time::Duration;

pub(super) const MAX_CONNECTIONS: usize = 64;
pub(super) const MAX_HEADER_BYTES: usize = 64 << 10;
pub(super) const MAX_BODY_BYTES: usize = 64 << 20;
/// For one jail, the bytes of all requests that are with the provider. Each counts as at least
/// `MIN_SHARE_BYTES`, which bounds their number too.
pub(super) const IN_FLIGHT_BYTES: usize = 128 << 20;
pub(super) const MIN_SHARE_BYTES: usize = 8 << 20;
/// How long a jail may take to send a request's head, or its body, or to read on in a reply.
pub(super) const CLIENT_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a jail's further input is read and dropped after the last reply on a connection.
pub(super) const LINGER: Duration = Duration::from_secs(2);
/// How long a provider may stay silent. Agents give up sooner unless told otherwise.
pub(super) const PROVIDER_TIMEOUT: Duration = Duration::from_secs(30 * 60);
