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

    /// For good. The caller must have only one thread.
    pub(in crate::supervisor) fn switch_to(self, groups: &[u32]) -> io::Result<()> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        thread::set_thread_groups(&groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        Ok(thread::set_thread_res_uid(uid, uid, uid)?)
    }

    /// The same, with no way to gain any capability but those `kept`.
    pub(super) fn assume(self, groups: &[u32], kept: CapabilitySet) -> io::Result<()> {
        let kept = thread::capabilities(None)?.permitted & kept;
        for capability in (0..u64::BITS).map(|number| CapabilitySet::from_bits_retain(1 << number)) {
            if !kept.contains(capability) {
                match thread::remove_capability_from_bounding_set(capability) {
                    // This kernel has no more.
                    Err(Errno::INVAL) => break,
                    removed => removed?,
                }
            }
        }
        os::leave_session_keyring();
        thread::set_keep_capabilities(true)?;
        self.switch_to(groups)?;
        thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: kept })?;
        kept.iter().try_for_each(|capability| thread::configure_capability_in_ambient_set(capability, true))?;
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
