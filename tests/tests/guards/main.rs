//! The guards and limits. `scripts/guest` also runs these on a second kernel.

mod ending;
mod layouts;
mod limits;
mod limits_node;
mod network;
mod paths;
mod patterns;
mod secrets;
mod sensitive;
mod sockets;
mod throwaway;
mod toolchains;
mod workspace_secrets;
mod writes;
