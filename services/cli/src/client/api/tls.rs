//! Whom the client trusts, and how it proves who it is.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use drayman_https::Encrypt;
use rustls::{
    AlertDescription as Alert, CertificateError, Error,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};

use super::setting;

#[derive(Debug, Clone, Default, PartialEq, Eq, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct TlsFlags {
    /// Trust these authorities instead of the system's [default: $DRAYMAN_CACERT or $NOMAD_CACERT]
    #[arg(long, value_name = "FILE")]
    ca_cert: Option<String>,
    /// A folder of such files [default: $DRAYMAN_CAPATH or $NOMAD_CAPATH]
    #[arg(long, value_name = "DIR")]
    ca_path: Option<String>,
    /// For a gateway that asks for a certificate [default: $DRAYMAN_CLIENT_CERT or $NOMAD_CLIENT_CERT]
    #[arg(long, value_name = "FILE")]
    client_cert: Option<String>,
    /// That certificate's key [default: $DRAYMAN_CLIENT_KEY or $NOMAD_CLIENT_KEY]
    #[arg(long, value_name = "FILE")]
    client_key: Option<String>,
    /// The name in the gateway's certificate [default: $DRAYMAN_TLS_SERVER_NAME, $NOMAD_TLS_SERVER_NAME or its host]
    #[arg(long, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Accept any certificate, even an impostor's [default: $DRAYMAN_SKIP_VERIFY or $NOMAD_SKIP_VERIFY]
    #[arg(long)]
    tls_skip_verify: bool,
}

impl TlsFlags {
    /// Variables may be meant for another cluster, so only flags are a mistake with an address without TLS.
    pub fn for_address(self, address: &str) -> Result<Encrypt> {
        if !address.starts_with("https://") {
            ensure!(self == Self::default(), "the TLS flags need an address that starts with https://, not {address}");
            return Ok(Encrypt::default());
        }
        let checks = !self.tls_skip_verify && !skips_by_variable()?;
        let roots = checks.then(|| roots(setting(self.ca_cert, "CACERT"), setting(self.ca_path, "CAPATH")));
        let builder = drayman_https::trusting(roots.transpose()?)?;
        let config = match (setting(self.client_cert, "CLIENT_CERT"), setting(self.client_key, "CLIENT_KEY")) {
            (None, None) => builder.with_no_client_auth(),
            (Some(chain), Some(key)) => builder
                .with_client_auth_cert(certificates(&chain)?, private_key(&key)?)
                .with_context(|| format!("cannot use the key {key} with the certificate {chain}"))?,
            _ => bail!("--client-cert and --client-key go together"),
        };
        let name = setting(self.tls_server_name, "TLS_SERVER_NAME")
            .map(|name| ServerName::try_from(name.clone()).with_context(|| format!("{name:?} is no server's name")));
        Ok(Encrypt { config: Some(Arc::new(config)), name: name.transpose()? })
    }
}

fn skips_by_variable() -> Result<bool> {
    match setting(None, "SKIP_VERIFY").map(|value| value.to_lowercase()).as_deref() {
        None | Some("false" | "f" | "0") => Ok(false),
        Some("true" | "t" | "1") => Ok(true),
        Some(other) => bail!("DRAYMAN_SKIP_VERIFY and NOMAD_SKIP_VERIFY must be true or false, not {other:?}"),
    }
}

/// As in Nomad, a file goes before a folder.
fn roots(file: Option<String>, folder: Option<String>) -> Result<Vec<CertificateDer<'static>>> {
    Ok(match (file, folder) {
        (Some(file), _) => certificates(&file)?,
        (None, Some(folder)) => {
            let found = rustls_native_certs::load_certs_from_paths(None, Some(Path::new(&folder))).certs;
            ensure!(!found.is_empty(), "{folder} is not a folder with certificates in PEM");
            found
        }
        (None, None) => drayman_https::system_authorities(),
    })
}

fn read(path: &str) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {path}"))
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<_, _>>().unwrap_or_default();
    ensure!(!all.is_empty(), "{path} is not one or more certificates in PEM");
    Ok(all)
}

/// The parser's own error may quote the key.
fn private_key(path: &str) -> Result<PrivateKeyDer<'static>> {
    let key = PrivateKeyDer::from_pem_slice(&read(path)?);
    key.map_err(|_| anyhow!("{path} holds no private key in PEM without a password"))
}

/// What to do about a handshake that failed.
pub fn hint(error: &Error) -> &'static str {
    match error {
        Error::InvalidMessage(_) => "it does not answer in TLS, so its address may have to start with http://",
        Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        ) => "use a name that its certificate has, in the address or in --tls-server-name",
        Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "--ca-cert or DRAYMAN_CACERT names the authority that signed its certificate"
        }
        Error::AlertReceived(
            Alert::CertificateRequired | Alert::UnknownCA | Alert::BadCertificate | Alert::DecryptError,
        ) => "it wants a certificate that its own authority signed, in --client-cert and --client-key",
        _ => "check the certificates and the clocks at both ends",
    }
}
