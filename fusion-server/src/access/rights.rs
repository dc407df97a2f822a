//! What each role may call.

use std::fmt;
use std::future::{Ready, ready};
use std::task::{Context, Poll};

use axum::http::{Request, Response};
use clap::ValueEnum;
use futures_util::future::Either;
use tonic::Status;
use tower::Service;

use super::gate::Peer;

/// Any member may ask what the server offers, and whether it is well.
const COMMON: [&str; 3] = ["/grpc.health.v1.", "/grpc.reflection.v1.", "/grpc.reflection.v1alpha."];
/// What nodes call. Each must check the name that it is given with [`Peer::speaks_for`].
const REPORTING: [&str; 2] = ["/tyto.v1.Ingest/StreamReports", "/tyto.v1.Ingest/Check"];
/// What changes nothing. A call that is listed nowhere is for operators only.
const READING: [&str; 2] = ["/tyto.v1.Fusion/Watch", "/tyto.v1.History/Query"];

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Role {
    /// Reports under its own name, and reads nothing
    Node,
    /// Reads
    Viewer,
    /// Reads, and changes settings
    Operator,
    /// Reads, and reports under any name, as `tyto-sim load` does
    Simulator,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Role {
    pub(super) fn may_call(self, path: &str) -> bool {
        if COMMON.iter().any(|package| path.starts_with(package)) {
            true
        } else if REPORTING.contains(&path) {
            matches!(self, Self::Node | Self::Simulator)
        } else if READING.contains(&path) {
            self != Self::Node
        } else {
            self == Self::Operator && !path.starts_with("/tyto.v1.Ingest/")
        }
    }

    /// A member's connections past this many push out its oldest, which may well be dead.
    pub(super) fn max_connections(self) -> usize {
        match self {
            Self::Node => 8,
            Self::Viewer | Self::Operator => 256,
            Self::Simulator => usize::MAX,
        }
    }
}

/// gRPC services that answer only the calls which their caller may make.
#[derive(Clone)]
pub(crate) struct Authorised<S>(pub(crate) S);

impl<S, In, Out: Default> Service<Request<In>> for Authorised<S>
where
    S: Service<Request<In>, Response = Response<Out>>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Either<S::Future, Ready<Result<S::Response, S::Error>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        match Peer::of(request.extensions()).and_then(|peer| peer.may_call(request.uri().path())) {
            Ok(()) => Either::Left(self.0.call(request)),
            Err(status) => Either::Right(ready(Ok(Status::into_http(status)))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_is_not_listed_is_closed() {
        let callers = |path| Role::value_variants().iter().filter(move |role| role.may_call(path));
        let callers = |path| callers(path).map(Role::to_string).collect::<Vec<_>>().join(" ");
        assert_eq!(callers("/tyto.v1.Ingest/StreamReports"), "node simulator");
        assert_eq!(callers("/tyto.v1.Fusion/Watch"), "viewer operator simulator");
        assert_eq!(callers("/tyto.v1.Fusion/SetWeather"), "operator");
        assert_eq!(callers("/tyto.v1.Later/Watch"), "operator");
        assert_eq!(callers("/tyto.v1.Ingest/Later"), "");
    }
}
