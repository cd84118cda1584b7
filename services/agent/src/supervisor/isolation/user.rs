//! The user that an isolated task runs as.

use std::{fs, io};

use rustix::{
    io::Errno,
    thread::{self, CapabilitySet, CapabilitySets, Gid, Uid},
};
use serde::{Deserialize, Serialize};

use crate::supervisor::os;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

impl User {
    pub const NAME: &str = "nobody";

    pub fn nobody() -> Self {
        Self::nobody_in(&fs::read_to_string("/etc/passwd").unwrap_or_default())
    }

    fn nobody_in(passwd: &str) -> Self {
        let listed = passwd.lines().find_map(|line| {
            let mut ids = line.strip_prefix(Self::NAME)?.strip_prefix(':')?.split(':').skip(1);
            let mut next = || ids.next()?.parse().ok().filter(|id| !matches!(*id, 0 | u32::MAX));
            Some(Self { uid: next()?, gid: next()? })
        });
        listed.unwrap_or(Self { uid: 65_534, gid: 65_534 })
    }

    /// For good. It keeps only the right to bind ports below 1024. The caller must have only one thread.
    pub(super) fn assume(self) -> io::Result<()> {
        let kept = thread::capabilities(None)?.permitted & CapabilitySet::NET_BIND_SERVICE;
        for capability in (0..u64::BITS).map(|number| CapabilitySet::from_bits_retain(1 << number)) {
            if capability != kept {
                match thread::remove_capability_from_bounding_set(capability) {
                    // This kernel has no more.
                    Err(Errno::INVAL) => break,
                    removed => removed?,
                }
            }
        }
        os::leave_session_keyring();
        thread::set_keep_capabilities(true)?;
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        thread::set_thread_groups(&[])?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_thread_res_uid(uid, uid, uid)?;
        thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: kept })?;
        if !kept.is_empty() {
            thread::configure_capability_in_ambient_set(kept, true)?;
        }
        Ok(thread::set_no_new_privs(true)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nobody_is_the_hosts_own_but_never_root() {
        assert_eq!(User::nobody_in("nobody2:x:5:5::/:\nnobody:x:99:98::/:\n"), User { uid: 99, gid: 98 });
        assert_eq!(User::nobody_in("nobody:x:0:0::/:\n"), User { uid: 65_534, gid: 65_534 });
    }
}
