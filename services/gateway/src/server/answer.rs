//! What one request holds of the gateway, until its answer has left.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::{
    body::Body,
    extract::Query,
    http::{Request, Response, Uri},
    response::IntoResponse,
};
use bytes::Bytes;
use hyper::body::{Body as HttpBody, Frame, Incoming, SizeHint};

use super::{Server, connection::Answering};
use crate::http::{
    Failure,
    quota::{Client, Share},
};

/// An answer of up to this size is not counted, since every connection may buffer as much.
const PIECE_BYTES: usize = 64 * 1024;

impl Server {
    pub(super) async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        answering: Answering,
    ) -> Response<Outgoing> {
        let outcome = self.within_limits(request.map(Body::new)).await;
        let (response, _memory) = outcome.unwrap_or_else(|refusal| (refusal.into_response(), None));
        response.map(|body| Outgoing { body, rest: Bytes::new(), _memory, _answering: answering })
    }

    async fn within_limits(&self, request: Request<Body>) -> Result<(Response<Body>, Option<Share>), Failure> {
        let (client, is_read) = (Client::current(), request.method().is_safe());
        let _waiting = may_block(request.uri()).then(|| self.limits.blocking_queries.take(client, 1)).transpose()?;
        let response = (self.handle)(request).await;
        let bytes = response.body().size_hint().lower().try_into().unwrap_or(usize::MAX);
        match (bytes > PIECE_BYTES).then(|| self.limits.answers.take(client, bytes)).transpose() {
            // A write has taken effect by now, so it must not seem refused.
            Err(_) if !is_read => Ok((response, None)),
            memory => Ok((response, memory?)),
        }
    }
}

fn may_block(uri: &Uri) -> bool {
    let pairs = Query::<Vec<(String, String)>>::try_from_uri(uri).map(|pairs| pairs.0).unwrap_or_default();
    pairs.iter().any(|(name, value)| name == "index" && !matches!(value.as_str(), "" | "0"))
}

/// Hands a body over in pieces. The library would take a large one whole, and drop this long before it has been sent.
#[derive(Debug)]
pub struct Outgoing {
    body: Body,
    rest: Bytes,
    _memory: Option<Share>,
    _answering: Answering,
}

impl HttpBody for Outgoing {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if self.rest.is_empty() {
            match ready!(Pin::new(&mut self.body).poll_frame(context)?).map(Frame::into_data) {
                Some(Ok(data)) if data.len() > PIECE_BYTES => self.rest = data,
                Some(Ok(data)) => return Poll::Ready(Some(Ok(Frame::data(data)))),
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                None => return Poll::Ready(None),
            }
        }
        let length = self.rest.len().min(PIECE_BYTES);
        // A slice would keep the whole alive after its share has gone back.
        Poll::Ready(Some(Ok(Frame::data(Bytes::copy_from_slice(&self.rest.split_to(length))))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map_or_else(SizeHint::default, |bytes| SizeHint::with_exact(bytes + self.rest.len() as u64))
    }
}
