//! Clones a repository with the node's `hg`.

use std::{io, path::Path};

use drayman_events::download::Mercurial;

use super::{CLONE, http::Address, program::Program, write_secret};
use crate::environment::Variables;

/// A subrepository, or a bundle that the server points to, could name the node's own files.
const SETTINGS: &str = "[subrepos]\nallowed = false\n[ui]\nclonebundles = false\nssh = ssh -o BatchMode=yes\n";

pub async fn clone(source: &Mercurial, insecure: bool, inherited: &Variables, staging: &Path) -> io::Result<()> {
    let (mut address, mut settings) = (source.address.clone(), SETTINGS.to_owned());
    // So that credentials are neither among a process's arguments, nor left in the clone.
    if let Some(Address { origin, rest, login: Some((user, password)) }) = Address::parse(&address) {
        // A line of its own could set anything.
        if [&origin, &user, &password].iter().any(|text| text.contains(char::is_control)) {
            return Err(io::Error::other("its address holds a control character"));
        }
        settings += &format!("[auth]\nit.prefix = {origin}/\nit.username = {user}\nit.password = {password}\n");
        let branch = source.address.find('#').map_or("", |at| &source.address[at..]);
        address = format!("{origin}{rest}{branch}");
    }
    let mut hg = Program::new("hg", vec!["--noninteractive", "--quiet"], inherited);
    hg.set("HGPLAIN", "1");
    hg.set("HGRCPATH", write_secret(staging, settings.as_bytes()).await?);
    let revision = source.revision.as_ref().map(|revision| format!("--updaterev={revision}"));
    let flags = revision.as_deref().into_iter().chain(insecure.then_some("--insecure"));
    hg.run(staging, &["clone"].into_iter().chain(flags).chain(["--", &address, CLONE]).collect::<Vec<_>>()).await
}
