//! The parts of nats-server's configuration that make it demand these credentials.

use std::path::Path;

use crate::{Folder, Revoked};

/// A path as a string of that configuration.
pub fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.display().to_string().replace('\\', "\\\\").replace('"', "\\\""))
}

impl Folder {
    /// For the top level. The server keeps the newest list of revoked keys in `resolver`.
    pub fn server_settings(&self, resolver: &Path) -> anyhow::Result<String> {
        let authority = &self.authority;
        let (account, system) = (authority.account()?, authority.system_account()?);
        let lines = [
            self.tls_block(None),
            format!("operator: \"{}\"", authority.operator_jwt()?),
            format!("system_account: \"{system}\""),
            format!("resolver {{ type: full, dir: {}, allow_delete: false, interval: \"5s\" }}", quoted(resolver)),
            "resolver_preload {".to_owned(),
            format!("  {system}: \"{}\"", authority.system_jwt()?),
            format!("  {account}: \"{}\"", authority.account_jwt(&Revoked::new())?),
            "}\n".to_owned(),
        ];
        Ok(lines.join("\n"))
    }

    /// For the `cluster` block. Both ends of a route must show a certificate from the CA, which signs only servers'.
    pub fn route_settings(&self) -> String {
        self.tls_block(Some(&self.ca_file()))
    }

    fn tls_block(&self, peers_ca: Option<&Path>) -> String {
        let (certificate, key) = (quoted(&self.certificate_file()), quoted(&self.key_file()));
        let verify = peers_ca.map(|ca| format!(", ca_file: {}, verify: true", quoted(ca))).unwrap_or_default();
        format!("tls {{ cert_file: {certificate}, key_file: {key}, timeout: 5{verify} }}")
    }

    pub(crate) fn fragment(&self) -> anyhow::Result<String> {
        Ok(format!(
            "# Include this in the configuration of a nats-server of your own.\n\
             # The resolver's folder must be writable and must last, since it holds the revocations.\n\
             # With several servers, put this line in each one's `cluster` block:\n\
             #   {}\n\n{}",
            self.route_settings(),
            self.server_settings(Path::new("./resolver"))?
        ))
    }
}
