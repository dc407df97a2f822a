//! The tyto.v1 gRPC services.
