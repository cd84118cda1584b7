//! The other hosts of `drayman server --join`.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use anyhow::{Context, ensure};
use clap::Args;
use drayman_bus::is_loopback;

/// Where another host's nats-server takes routes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Peer {
    /// An IPv6 address has no brackets here.
    pub host: String,
    port: u16,
}

impl FromStr for Peer {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let peer = text.trim().parse::<SocketAddr>().map(Self::from).ok().or_else(|| {
            let (host, port) = text.trim().split_once(':')?;
            let is_name = host.bytes().all(|letter| letter.is_ascii_alphanumeric() || b"-._".contains(&letter));
            Some(Self { host: host.to_ascii_lowercase(), port: port.parse().ok()? }).filter(|_| is_name)
        });
        peer.filter(|peer| !peer.host.is_empty() && peer.port != 0).context("write HOST:PORT, such as 10.0.0.2:6222")
    }
}

impl From<SocketAddr> for Peer {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(out, "[{}]:{}", self.host, self.port),
            false => write!(out, "{}:{}", self.host, self.port),
        }
    }
}

#[derive(Debug, Args)]
pub struct Joining {
    /// Form one cluster with the servers whose route addresses these are; the list may include this one
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', conflicts_with = "nats")]
    join: Vec<Peer>,
    /// Where nats-server listens for the other servers [default: the IP of --nats-addr, and the first port in --join]
    #[arg(long, value_name = "IP:PORT", requires = "join")]
    route_addr: Option<SocketAddr>,
}

#[derive(Debug)]
pub struct Routes {
    pub listen: SocketAddr,
    pub peers: Vec<Peer>,
}

impl Joining {
    pub fn routes(self, nats_addr: SocketAddr) -> anyhow::Result<Option<Routes>> {
        let peers = distinct(self.join);
        let Some(first) = peers.first() else { return Ok(None) };
        ensure!(peers.len() >= 2, "--join needs the addresses of at least the two other servers");
        let listen = self.route_addr.unwrap_or((nats_addr.ip(), first.port).into());
        if let Some(far) = peers.iter().find(|peer| !is_loopback(&peer.host)) {
            ensure!(!listen.ip().is_loopback(), "{far} cannot reach {listen}; set --nats-addr or --route-addr");
        }
        Ok(Some(Routes { listen, peers }))
    }
}

/// This host's nats-server and then the others, which are taken to use the same port. NATS tells of any that does not.
pub fn client_urls(nats_addr: SocketAddr, routes: Option<&Routes>) -> String {
    let others = routes.iter().flat_map(|routes| &routes.peers);
    let others = others.map(|peer| Peer { host: peer.host.clone(), port: nats_addr.port() });
    let all = distinct([reachable(nats_addr).into()].into_iter().chain(others));
    all.iter().map(|server| format!("nats://{server}")).collect::<Vec<_>>().join(",")
}

/// Where this host finds what listens on `address`.
fn reachable(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        ip if !ip.is_unspecified() => address,
        IpAddr::V4(_) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(_) => (Ipv6Addr::LOCALHOST, address.port()).into(),
    }
}

fn distinct(peers: impl IntoIterator<Item = Peer>) -> Vec<Peer> {
    peers.into_iter().fold(Vec::new(), |mut kept, peer| {
        if !kept.contains(&peer) {
            kept.push(peer);
        }
        kept
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn routes(join: &str, nats_addr: &str) -> anyhow::Result<Option<Routes>> {
        let join = join.split(',').map(str::parse).collect::<anyhow::Result<_>>()?;
        Joining { join, route_addr: None }.routes(nats_addr.parse()?)
    }

    #[test]
    fn services_are_told_of_every_joined_server_once() {
        let joined = routes("10.0.0.1:6222,B:6222,[fd00::3]:6222,b:6222", "10.0.0.1:4222").unwrap().unwrap();
        assert_eq!(joined.listen.to_string(), "10.0.0.1:6222");
        let urls = client_urls("10.0.0.1:4222".parse().unwrap(), Some(&joined));
        assert_eq!(urls, "nats://10.0.0.1:4222,nats://b:4222,nats://[fd00::3]:4222");
        assert_eq!(client_urls("0.0.0.0:4222".parse().unwrap(), None), "nats://127.0.0.1:4222");
    }

    #[test]
    fn a_list_that_can_form_no_cluster_is_refused() {
        let problem = |join, nats_addr| routes(join, nats_addr).unwrap_err().to_string();
        assert!(problem("a:6222,a:6222", "0.0.0.0:4222").contains("two other servers"));
        assert!(problem("a:6222,b:6222", "127.0.0.1:4222").contains("a:6222 cannot reach 127.0.0.1:6222"));
        for bad in ["a", "a:0", ":6222", "a\"b:6222", "nats://a:6222"] {
            assert!(problem(bad, "0.0.0.0:4222").contains("HOST:PORT"), "{bad}");
        }
    }
}
