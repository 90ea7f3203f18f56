//! Sends the windows of a recording to an OpenTelemetry collector or to Pyroscope.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]
#![forbid(unsafe_code)]

mod answer;
mod endpoint;
mod headers;
mod marks;
mod pusher;
mod server;
mod tls;
mod variables;

pub use endpoint::Endpoint;
pub use headers::Secrets;
pub use pusher::Pusher;
pub use server::Server;
pub use variables::resource_attributes;
