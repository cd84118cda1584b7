//! One run of one check.

use std::{
    error::Error,
    fmt::Display,
    sync::{Arc, OnceLock},
    time::Duration,
};

use drayman_events::{
    Exit,
    job::{
        CheckStatus::{Critical, Passing, Warning},
        HttpProbe, Provider,
    },
};
use hyper::{
    Request, StatusCode,
    header::{ACCEPT, CONNECTION, HOST, HeaderValue, USER_AGENT},
};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream, rustls::ClientConfig};

use super::{plan::Place, scorecard::Outcome};
use crate::{
    driver::guest::{Ran, RunError},
    http1::exchange,
};

const READ_BODY_BYTES: usize = 4096;
const NOT_IN_PATHS: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

pub async fn within(patience: Duration, probe: impl Future<Output = Result<Outcome, String>>) -> Outcome {
    let outcome = tokio::time::timeout(patience, probe).await;
    outcome.unwrap_or_else(|_| Err(format!("no answer within {patience:?}"))).unwrap_or_else(Outcome::critical)
}

pub async fn tcp(place: &Place) -> Result<Outcome, String> {
    connect(place).await.map(|_| Outcome::new(Passing, format_args!("connected to {}", authority(place))))
}

/// A redirect passes and is not followed, so a check only ever reaches the address that its job names.
pub async fn http(place: &Place, probe: &HttpProbe, provider: Provider) -> Result<Outcome, String> {
    let request = request(place, probe).map_err(|error| format!("its request is not valid: {error}"))?;
    let stream = connect(place).await?;
    let wanted = |status: StatusCode| if status.as_u16() >= 400 { READ_BODY_BYTES } else { 0 };
    let answer = if probe.https {
        let stream = encrypt(stream, (place, probe.tls_server_name.as_ref()), probe.tls_skip_verify, None).await?;
        exchange(stream, request, wanted).await
    } else {
        exchange(stream, request, wanted).await
    };
    let (code, body) = answer.map_err(|error| match error.source() {
        Some(cause) => format!("HTTP failed: {error}: {cause}"),
        None => format!("HTTP failed: {error}"),
    })?;
    let status = match (code.as_u16(), provider) {
        (..400, _) => Passing,
        (429, Provider::Consul) => Warning,
        _ => Critical,
    };
    let body = String::from_utf8_lossy(&body);
    let colon = if body.trim().is_empty() { "" } else { ": " };
    Ok(Outcome { http_status: Some(code.as_u16()), ..Outcome::new(status, format_args!("HTTP {code}{colon}{body}")) })
}

pub fn script(ran: Result<Ran, RunError>) -> Outcome {
    let Ran { exit, output } = match ran {
        Ok(ran) => ran,
        Err(error) => return Outcome::critical(error),
    };
    let status = match exit {
        Exit::Code(0) => Passing,
        Exit::Code(1) => Warning,
        _ => Critical,
    };
    if output.trim().is_empty() { Outcome::new(status, exit) } else { Outcome::new(status, output.trim()) }
}

pub(super) fn failed<E: Display>(what: &str) -> impl FnOnce(E) -> String {
    move |error| format!("{what}: {error}")
}

pub(super) fn authority(Place { host, port }: &Place) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

pub(super) async fn connect(place: &Place) -> Result<TcpStream, String> {
    let stream = TcpStream::connect((place.host.as_str(), place.port)).await;
    stream.map_err(|error| format!("cannot connect to {}: {error}", authority(place)))
}

fn request(place: &Place, probe: &HttpProbe) -> Result<Request<String>, hyper::http::Error> {
    let path = utf8_percent_encode(probe.path.strip_prefix('/').unwrap_or(&probe.path), NOT_IN_PATHS);
    let head = Request::builder().method(probe.method.to_uppercase().as_str()).uri(format!("/{path}"));
    let given = probe.headers.iter().flat_map(|(name, values)| values.iter().map(move |value| (name, value)));
    let mut request = given.fold(head, |head, (name, value)| head.header(name, value)).body(probe.body.clone())?;
    let host = authority(place);
    let usual = [(HOST, host.as_str()), (USER_AGENT, "Drayman check"), (ACCEPT, "*/*"), (CONNECTION, "close")];
    for (name, value) in usual {
        request.headers_mut().entry(name).or_insert(HeaderValue::try_from(value)?);
    }
    Ok(request)
}

/// `name` is the one that the certificate must have, if not the place's. `protocol` is offered by ALPN.
pub(super) async fn encrypt(
    stream: TcpStream,
    (place, name): (&Place, Option<&String>),
    skips_verification: bool,
    protocol: Option<&[u8]>,
) -> Result<TlsStream<TcpStream>, String> {
    let name = name.unwrap_or(&place.host).clone().try_into().map_err(failed("its TLS server name is not valid"))?;
    let mut config = tls(skips_verification).await?;
    config.alpn_protocols.extend(protocol.map(<[u8]>::to_vec));
    TlsConnector::from(Arc::new(config)).connect(name, stream).await.map_err(failed("TLS failed"))
}

async fn tls(skips_verification: bool) -> Result<ClientConfig, String> {
    static CONFIGS: [OnceLock<Result<ClientConfig, String>>; 2] = [const { OnceLock::new() }; 2];
    let make = move || {
        let builder = drayman_https::trusting((!skips_verification).then(drayman_https::system_authorities));
        Ok(builder.map_err(failed("TLS cannot be set up"))?.with_no_client_auth())
    };
    crate::blocking(move || CONFIGS[usize::from(skips_verification)].get_or_init(make).clone()).await
}
