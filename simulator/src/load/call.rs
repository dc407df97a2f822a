//! One node's gRPC call, straight on HTTP/2 and in one task. A generated client passes each message through three,
//! and would cost the load more than it costs the server.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use anyhow::{Context as _, Result, bail};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::client::{Connection, ResponseFuture};
use h2::{RecvStream, SendStream};
use prost::Message;
use tonic::codegen::http::{HeaderMap, Request};
use tonic::{Code, Status};
use tyto_proto::{ServerUrl, Wire, v1};

/// Before each message: a byte that says it is not compressed, and four of length.
const PREFIX: usize = 5;

pub(super) struct Call {
    /// Until it has closed.
    connection: Option<Connection<Box<dyn Wire>>>,
    messages: SendStream<Bytes>,
    replies: RecvStream,
    unread: BytesMut,
}

fn framed(message: &v1::NodeMessage) -> Result<Bytes> {
    let length = message.encoded_len();
    let mut bytes = BytesMut::with_capacity(PREFIX + length);
    bytes.put_u8(0);
    bytes.put_u32(length.try_into()?);
    message.encode(&mut bytes)?;
    Ok(bytes.freeze())
}

fn check(headers: &HeaderMap) -> Result<()> {
    match Status::from_header_map(headers) {
        Some(status) if status.code() != Code::Ok => bail!("{}", status.message()),
        _ => Ok(()),
    }
}

impl Call {
    /// Returns once the server has taken the node.
    pub(super) async fn open(server: ServerUrl, hello: v1::Hello) -> Result<Self> {
        let (mut caller, mut connection) = h2::client::handshake(server.wire().await?).await?;
        let request = Request::post("http://tyto/tyto.v1.Ingest/StreamReports")
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        let (response, mut messages): (ResponseFuture, _) = caller.send_request(request.body(())?, false)?;
        messages.send_data(framed(&hello.into())?, false)?;
        let response = tokio::select! {
            biased;
            response = response => response?,
            closed = &mut connection => return closed.map_err(Into::into).and(None.context("the server hung up")),
        };
        check(response.headers())?;
        Ok(Self { connection: Some(connection), messages, replies: response.into_body(), unread: BytesMut::new() })
    }

    /// Queues it, to leave while [`Self::poll_reply`] is polled. With `None`, the node has finished.
    pub(super) fn send(&mut self, message: Option<&v1::NodeMessage>) -> Result<()> {
        Ok(self.messages.send_data(message.map(framed).transpose()?.unwrap_or_default(), message.is_none())?)
    }

    /// Gives `None` once the server has ended the call without a fault.
    pub(super) fn poll_reply(&mut self, context: &mut Context) -> Poll<Result<Option<v1::ServerMessage>>> {
        // Why it closed reaches the stream too.
        self.connection.take_if(|connection| Pin::new(connection).poll(context).is_ready());
        loop {
            let length = self.unread.get(1..PREFIX).map(|mut length| length.get_u32() as usize);
            if let Some(length) = length.filter(|length| self.unread.len() >= PREFIX + length) {
                let message = self.unread.split_to(PREFIX + length).split_off(PREFIX);
                return Poll::Ready(Ok(Some(v1::ServerMessage::decode(message)?)));
            }
            let Some(bytes) = ready!(self.replies.poll_data(context)).transpose()? else {
                let trailers = ready!(self.replies.poll_trailers(context))?;
                return Poll::Ready(trailers.iter().try_for_each(check).map(|()| None));
            };
            self.replies.flow_control().release_capacity(bytes.len())?;
            self.unread.extend_from_slice(&bytes);
        }
    }
}
