//! NATS's JSON Web Tokens, which are signed with nkeys.

use anyhow::Context;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use nkeys::KeyPair;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const HEADER: &str = r#"{"typ":"JWT","alg":"ed25519-nkey"}"#;

#[derive(Debug, Serialize, Deserialize)]
pub struct Claims {
    /// A server takes two tokens with one ID for the same.
    jti: String,
    iat: u64,
    pub iss: String,
    pub sub: String,
    #[serde(default)]
    pub name: String,
    pub nats: Value,
}

/// `issued` is in Unix seconds. The same arguments give the same token.
pub fn sign(issuer: &KeyPair, subject: &str, name: &str, issued: u64, mut nats: Value) -> anyhow::Result<String> {
    nats["version"] = 2.into();
    let (iss, sub, name) = (issuer.public_key(), subject.to_owned(), name.to_owned());
    let mut claims = Claims { jti: String::new(), iat: issued, iss, sub, name, nats };
    claims.jti = blake3::hash(&serde_json::to_vec(&claims)?).to_string();
    let signed = format!("{}.{}", BASE64.encode(HEADER), BASE64.encode(serde_json::to_vec(&claims)?));
    let signature = BASE64.encode(issuer.sign(signed.as_bytes())?);
    Ok(format!("{signed}.{signature}"))
}

/// Checks that the issuer whom it names has signed it. Whether to trust that issuer is for the caller to say.
pub fn read(token: &str) -> anyhow::Result<Claims> {
    let checked = || {
        let (signed, signature) = token.rsplit_once('.')?;
        let claims: Claims = serde_json::from_slice(&BASE64.decode(signed.split_once('.')?.1).ok()?).ok()?;
        let signature = BASE64.decode(signature).ok()?;
        KeyPair::from_public_key(&claims.iss).ok()?.verify(signed.as_bytes(), &signature).ok()?;
        Some(claims)
    };
    checked().context("the JWT is damaged")
}
