//! A WebSocket to the gateway, with the same address, token and certificates as any request.

use std::{io, sync::Arc};

use anyhow::{Result, bail};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tokio_tungstenite::{
    WebSocketStream, client_async,
    tungstenite::{Error, client::IntoClientRequest},
};
use ureq::http::Uri;

use super::{Api, CONNECT_TIMEOUT, Route, SILENCE_TIMEOUT};

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

pub type Socket = WebSocketStream<Box<dyn Stream>>;

impl Api {
    pub async fn socket(&self, route: Route) -> Result<Socket> {
        let Route(path) = route.with_some("namespace", self.namespace()).with_some("region", self.region.as_ref());
        let mut request = format!("{}{path}", self.address.replacen("http", "ws", 1)).into_client_request()?;
        self.token.iter().for_each(|token| _ = request.headers_mut().insert("x-nomad-token", token.clone()));
        let connected = timeout(CONNECT_TIMEOUT, self.connect(request.uri())).await;
        let stream = connected.unwrap_or_else(|late| Err(late.into())).map_err(|error| self.unreached(error.into()))?;
        match timeout(SILENCE_TIMEOUT, client_async(request, stream)).await.map_err(|late| self.broke_off(late))? {
            Ok((socket, _)) => Ok(socket),
            Err(Error::Http(answer)) => {
                bail!(self.refused(answer.status().as_u16(), answer.body().as_deref().unwrap_or_default()))
            }
            Err(Error::Io(error)) => bail!(self.unreached(error.into())),
            Err(other) => Err(self.broke_off(other)),
        }
    }

    async fn connect(&self, uri: &Uri) -> io::Result<Box<dyn Stream>> {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = uri.port_u16().unwrap_or(if self.encrypt.config.is_some() { 443 } else { 80 });
        let plain = TcpStream::connect((host, port)).await?;
        plain.set_nodelay(true)?;
        let Some(config) = &self.encrypt.config else { return Ok(Box::new(plain)) };
        let name =
            self.encrypt.name.clone().map_or_else(|| host.to_owned().try_into(), Ok).map_err(io::Error::other)?;
        Ok(Box::new(TlsConnector::from(Arc::clone(config)).connect(name, plain).await?))
    }
}
