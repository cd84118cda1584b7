//! The gateway's certificates, which may be replaced while it runs.

use std::{convert::Infallible, fs, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use drayman_config::Tls;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
    version::{TLS12, TLS13},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

/// Certificates are often renewed by swapping a link above them, which a watch on the files would miss.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);

pub struct Certificates {
    settings: Tls,
    current: watch::Sender<(Pems, Arc<ServerConfig>)>,
}

#[derive(PartialEq, Eq)]
struct Pems {
    chain: Vec<u8>,
    key: Vec<u8>,
    client_authorities: Option<Vec<u8>>,
}

impl Certificates {
    pub fn load(settings: Tls) -> Result<Self> {
        let pems = Pems::read(&settings)?;
        let config = pems.configure(&settings)?;
        Ok(Self { settings, current: watch::Sender::new((pems, config)) })
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        Arc::clone(&self.current.borrow().1).into()
    }

    /// Connections that are open keep what they began with.
    pub(super) async fn keep_current(&self) -> Infallible {
        let (mut hangups, mut complaint) = (signal(SignalKind::hangup()).ok(), None);
        loop {
            let asked = tokio::select! {
                Some(()) = async { hangups.as_mut()?.recv().await } => true,
                () = tokio::time::sleep(LOOK_INTERVAL) => false,
            };
            let problem = self.reload(asked).await.err().map(|error| format!("{error:#}"));
            if let Some(problem) = problem.as_ref().filter(|_| asked || problem != complaint) {
                warn!("the earlier TLS certificates stay in use: {problem}");
            }
            complaint = problem;
        }
    }

    async fn reload(&self, even_unchanged: bool) -> Result<()> {
        let settings = self.settings.clone();
        let pems = tokio::task::spawn_blocking(move || Pems::read(&settings)).await??;
        if even_unchanged || self.current.borrow().0 != pems {
            let config = pems.configure(&self.settings)?;
            self.current.send_replace((pems, config));
            info!("read the TLS certificates again");
        }
        Ok(())
    }
}

impl Pems {
    fn read(settings: &Tls) -> Result<Self> {
        let read = |key, path: &Path| fs::read(path).with_context(|| format!("cannot read {}", named(key, path)));
        Ok(Self {
            chain: read("cert_file", &settings.cert_file)?,
            key: read("key_file", &settings.key_file)?,
            client_authorities: settings.client_ca_file.as_ref().map(|path| read("ca_file", path)).transpose()?,
        })
    }

    fn configure(&self, settings: &Tls) -> Result<Arc<ServerConfig>> {
        #[expect(deprecated, reason = "ring lacks post-quantum keys, but the alternative is a large C build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let versions: &[_] = if settings.allow_tls12 { &[&TLS13, &TLS12] } else { &[&TLS13] };
        let clients = match self.client_authorities.as_ref().zip(settings.client_ca_file.as_ref()) {
            None => WebPkiClientVerifier::no_client_auth(),
            Some((pem, path)) => {
                let (name, mut roots) = (named("ca_file", path), RootCertStore::empty());
                for authority in certificates(pem, &name)? {
                    roots.add(authority).with_context(|| format!("{name} holds a certificate that cannot be used"))?;
                }
                WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build()?
            }
        };
        let (chain_name, key_name) = (named("cert_file", &settings.cert_file), named("key_file", &settings.key_file));
        // The parser's own error may quote the key.
        let key = PrivateKeyDer::from_pem_slice(&self.key)
            .map_err(|_| anyhow!("{key_name} holds no private key in PEM without a password"))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)?
            .with_client_cert_verifier(clients)
            .with_single_cert(certificates(&self.chain, &chain_name)?, key)
            .with_context(|| format!("cannot use {key_name} with {chain_name}"))?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config))
    }
}

fn named(key: &str, path: &Path) -> String {
    format!("`tls.{key}` ({})", path.display())
}

fn certificates(pem: &[u8], name: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().unwrap_or_default();
    ensure!(!all.is_empty(), "{name} is not one or more certificates in PEM");
    Ok(all)
}
