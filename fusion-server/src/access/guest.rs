//! A connection that has been let in, as gRPC and the console take it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;
use tyto_proto::Wire;

use super::gate::Peer;

/// Every read and write fails once the gate has cut it, those that are waiting included.
pub(crate) struct Guest {
    pub(super) wire: Box<dyn Wire>,
    pub(super) peer: Peer,
    pub(super) cut: oneshot::Receiver<()>,
}

impl Guest {
    fn uncut(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut dyn Wire>> {
        if self.cut.is_terminated() || Pin::new(&mut self.cut).poll(context).is_ready() {
            return Err(io::Error::new(io::ErrorKind::ConnectionAborted, "the server has cut it off"));
        }
        Ok(Pin::new(&mut *self.wire))
    }
}

impl AsyncRead for Guest {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.uncut(context)?.poll_read(context, into)
    }
}

impl AsyncWrite for Guest {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.uncut(context)?.poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.uncut(context)?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.uncut(context)?.poll_shutdown(context)
    }
}

impl tonic::transport::server::Connected for Guest {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}
