//! One call of gRPC's standard health check.

use bytes::Bytes;
use drayman_events::job::{
    CheckStatus::{Critical, Passing},
    GrpcProbe,
};
use hyper::{
    HeaderMap, Request,
    header::{CONTENT_TYPE, TE, USER_AGENT},
};
use percent_encoding::percent_decode;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{
    plan::Place,
    probe::{authority, connect, encrypt, failed},
    scorecard::Outcome,
};
use crate::http1::driving;

const METHOD: &str = "grpc.health.v1.Health/Check";
const MOST_ANSWER_BYTES: usize = 4096;
/// The keys of field 1 in the request, which is text, and in the answer, which is a number.
const SERVICE_KEY: u8 = 0x0a;
const STATUS_KEY: u8 = 0x08;
const STATUSES: [&str; 4] = ["UNKNOWN", "SERVING", "NOT_SERVING", "SERVICE_UNKNOWN"];
const SERVING: u8 = 1;

pub async fn check(place: &Place, probe: &GrpcProbe) -> Result<Outcome, String> {
    let (scheme, name) = (if probe.tls { "https" } else { "http" }, probe.tls_server_name.as_ref());
    let host = name.filter(|_| probe.tls).cloned().unwrap_or_else(|| authority(place));
    let head = Request::post(format!("{scheme}://{host}/{METHOD}")).header(CONTENT_TYPE, "application/grpc");
    let head = head.header(TE, "trailers").header(USER_AGENT, "Drayman check").body(());
    let request = head.map_err(failed("its request is not valid"))?.map(|()| question(&probe.service));
    let stream = connect(place).await?;
    let answer = if probe.tls {
        call(encrypt(stream, (place, name), probe.tls_skip_verify, Some(b"h2")).await?, request).await?
    } else {
        call(stream, request).await?
    };
    let status = status_in(&answer).ok_or("gRPC failed: the answer is not that of a health check")?;
    let name = STATUSES.get(usize::from(status)).map_or_else(|| status.to_string(), |name| (*name).to_owned());
    Ok(Outcome::new(if status == SERVING { Passing } else { Critical }, format_args!("gRPC {name}")))
}

/// Gives the body of a call that has succeeded.
async fn call(stream: impl AsyncRead + AsyncWrite + Unpin, request: Request<Bytes>) -> Result<Vec<u8>, String> {
    let broke = |error: h2::Error| format!("gRPC failed: {error}");
    let mut builder = h2::client::Builder::new();
    builder.enable_push(false).max_header_list_size(16 * 1024);
    let (sender, connection) = builder.handshake::<_, Bytes>(stream).await.map_err(broke)?;
    let answer = async {
        let ((head, body), mut sender) = (request.into_parts(), sender.ready().await.map_err(broke)?);
        let (response, mut upload) = sender.send_request(Request::from_parts(head, ()), false).map_err(broke)?;
        upload.send_data(body, true).map_err(broke)?;
        let (head, mut body) = response.await.map_err(broke)?.into_parts();
        if !head.status.is_success() {
            return Err(format!("gRPC failed: HTTP {}", head.status));
        }
        let mut kept = Vec::new();
        while let Some(data) = body.data().await {
            kept.extend(data.map_err(broke)?);
            if kept.len() > MOST_ANSWER_BYTES {
                return Err(format!("gRPC failed: the answer has over {MOST_ANSWER_BYTES} bytes"));
            }
        }
        // A call that fails at once has its outcome in its head.
        verdict(&body.trailers().await.map_err(broke)?.unwrap_or(head.headers)).map(|()| kept)
    };
    driving(connection, answer).await
}

fn verdict(trailers: &HeaderMap) -> Result<(), String> {
    let text = |name| trailers.get(name).map(|value| percent_decode(value.as_bytes()).decode_utf8_lossy());
    let code = text("grpc-status").ok_or("gRPC failed: the answer has no `grpc-status`")?;
    let meaning = match &*code {
        "0" => return Ok(()),
        "5" => " (the server does not know that `grpc_service`)",
        "12" => " (the server has no health service)",
        _ => "",
    };
    let message = text("grpc-message").map(|message| format!(": {message}")).unwrap_or_default();
    Err(format!("gRPC status {code}{meaning}{message}"))
}

/// A `HealthCheckRequest`, behind the flag and the length that frame it.
fn question(service: &str) -> Bytes {
    let (mut message, mut length) = (vec![SERVICE_KEY], service.len());
    while length >= 0x80 {
        message.push(length as u8 | 0x80);
        length >>= 7;
    }
    message.push(length as u8);
    message.extend(service.bytes());
    [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat().into()
}

/// Of a framed `HealthCheckResponse`, whose only field is left out when it is zero.
fn status_in(answer: &[u8]) -> Option<u8> {
    let ([0, length @ ..], message) = answer.split_first_chunk::<5>()? else { return None };
    match message.get(..u32::from_be_bytes(*length).try_into().ok()?)? {
        [] => Some(0),
        [STATUS_KEY, status @ 0..0x80, ..] => Some(*status),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_as_protobuf_writes_them() {
        assert_eq!(&question("db")[..], b"\0\0\0\0\x04\x0a\x02db");
        assert_eq!(&question(&"a".repeat(300))[..9], b"\0\0\0\x01\x2f\x0a\xac\x02a");
        assert_eq!(status_in(b"\0\0\0\0\x02\x08\x01"), Some(SERVING));
        assert_eq!(status_in(b"\0\0\0\0\0"), Some(0));
        for broken in [&b""[..], b"\0\0\0\0\x02\x08", b"\x01\0\0\0\x02\x08\x01", b"\0\0\0\0\x03\x08\x81\x01", b"<html>"]
        {
            assert_eq!(status_in(broken), None, "{broken:?}");
        }
    }
}
