//! The `tyto.v1` gRPC services, their messages as Tyto's own types, and the way to a server.

mod dial;
mod enrolment;
mod reports;
mod results;
mod secure;

pub use dial::{DEFAULT_ADDRESS, ServerUrl, cause_of};
pub use enrolment::{ENROLMENT_EXTENSION, Enrolment, SERVER_NAME, Transport, trusting};
pub use secure::{Wire, quic_transport};

/// The generated code.
#[allow(missing_docs, clippy::too_many_lines, clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("tyto.v1");
}

/// The services' description, for reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// Of a clip's samples.
pub const CLIP_RATE_HZ: u32 = 16_000;
/// No node gives more than this for one alert.
pub const LONGEST_CLIP: std::time::Duration = std::time::Duration::from_secs(5);

/// A node's first message after this long carries a probe, and its health.
pub const CHECK_PERIOD: std::time::Duration = std::time::Duration::from_millis(1900);

/// The most reports in one [`v1::Batch`].
pub const MAX_BATCH_REPORTS: usize = 1000;
