//! The key that variables are encrypted with. It is never in the log.

use std::{fmt, io::Write, path::Path};

use anyhow::{Context, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use drayman_events::{
    codec,
    variable::{Items, Sealed, VariableName},
};
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    rand::{SecureRandom, SystemRandom},
};

use crate::files;

const SALT_BYTES: usize = 24;

#[derive(Clone)]
pub struct VariablesKey {
    secret: [u8; 32],
    id: String,
}

impl fmt::Debug for VariablesKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.id)
    }
}

fn random<const N: usize>() -> anyhow::Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| anyhow!("the system has no random bytes"))?;
    Ok(bytes)
}

impl VariablesKey {
    /// In a cluster's folder, or a data directory.
    pub const FILE: &str = "variables.key";

    pub(crate) fn new_file_text() -> anyhow::Result<String> {
        Ok(format!("{}\n", BASE64_STANDARD.encode(random::<32>()?)))
    }

    /// Never replaces a file.
    pub fn create(path: &Path) -> anyhow::Result<()> {
        let (mut draft, text) = (files::draft_for(path)?, Self::new_file_text()?);
        let written = draft
            .write_all(text.as_bytes())
            .and_then(|()| draft.as_file().sync_all())
            .and_then(|()| Ok(draft.persist_noclobber(path)?))
            .and_then(|_| std::fs::File::open(std::path::absolute(path)?.with_file_name(""))?.sync_all());
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let bytes = BASE64_STANDARD.decode(files::read(path)?.trim()).ok().and_then(|bytes| bytes.try_into().ok());
        let secret: [u8; 32] = bytes.with_context(|| format!("{} does not hold 32 bytes in base64", path.display()))?;
        let id = blake3::Hasher::new_derive_key("drayman variables key id").update(&secret).finalize();
        Ok(Self { secret, id: id.to_hex()[..16].to_owned() })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Each write has a key of its own, so one nonce serves them all, however many there are.
    fn cipher(&self, salt: &[u8]) -> Option<(LessSafeKey, Nonce)> {
        let key = UnboundKey::new(&CHACHA20_POLY1305, blake3::keyed_hash(&self.secret, salt).as_bytes()).ok()?;
        Some((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; NONCE_LEN])))
    }

    pub fn seal(&self, name: &VariableName, items: &Items) -> anyhow::Result<Sealed> {
        let (salt, mut data) = (random::<SALT_BYTES>()?, codec::encode(items));
        self.cipher(&salt)
            .and_then(|(key, nonce)| {
                key.seal_in_place_append_tag(nonce, Aad::from(codec::encode(name)), &mut data).ok()
            })
            .context("the items cannot be encrypted")?;
        Ok(Sealed { key_id: self.id.clone(), data: BASE64_STANDARD.encode([&salt[..], &data].concat()) })
    }

    /// `None` unless this key sealed them, for this very name.
    pub fn open(&self, name: &VariableName, sealed: &Sealed) -> Option<Items> {
        let mut bytes = BASE64_STANDARD.decode(&sealed.data).ok()?;
        let (salt, data) = bytes.split_at_mut_checked(SALT_BYTES)?;
        let (key, nonce) = self.cipher(salt)?;
        codec::decode(key.open_in_place(nonce, Aad::from(codec::encode(name)), data).ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_open_only_with_their_key_and_under_their_name() {
        let folder = tempfile::tempdir().unwrap();
        let [key, other] = ["a", "b"].map(|name| {
            VariablesKey::create(&folder.path().join(name)).unwrap();
            VariablesKey::read(&folder.path().join(name)).unwrap()
        });
        assert!(VariablesKey::create(&folder.path().join("a")).is_err() && key.id() != other.id());
        let name = |namespace: &str, path: &str| VariableName { namespace: namespace.into(), path: path.into() };
        let items = Items::from([("password".to_owned(), "sesame".to_owned())]);
        let sealed = key.seal(&name("ab", "c"), &items).unwrap();
        assert_ne!(sealed, key.seal(&name("ab", "c"), &items).unwrap());
        assert_eq!(key.open(&name("ab", "c"), &sealed), Some(items));
        for (key, name) in [(&other, name("ab", "c")), (&key, name("a", "bc")), (&key, name("ab", "d"))] {
            assert_eq!(key.open(&name, &sealed), None);
        }
        assert_eq!(key.open(&name("ab", "c"), &sealed.redacted()), None);
    }
}
