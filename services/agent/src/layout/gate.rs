//! Which of the host's users may pass through an allocation's directory. What is inside may be open to all.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::Mutex,
};

use rustix::{
    fs::{XattrFlags, getxattr, setxattr},
    io::Errno,
};

use super::{PRIVATE, UNLISTED};

const ACL: &str = "system.posix_acl_access";
const ACL_VERSION: u32 = 2;
/// The kinds of an ACL's entries, in the order that they must have.
const OWNER: u16 = 0x01;
const NAMED_USER: u16 = 0x02;
const GROUP: u16 = 0x04;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;

/// An allocation's tasks start at the same time.
static TURN: Mutex<()> = Mutex::new(());

/// To all but those who have been admitted.
pub fn close(directory: &Path) -> io::Result<()> {
    let _turn = TURN.lock();
    let has_admitted = fs::metadata(directory)?.permissions().mode() & 0o070 == 0o010;
    if has_admitted { Ok(()) } else { fs::set_permissions(directory, Permissions::from_mode(PRIVATE)) }
}

/// On a filesystem without ACLs, that admits everybody who knows the path.
pub fn admit(directory: &Path, uid: u32) -> io::Result<()> {
    let (_turn, mut known) = (TURN.lock(), vec![0; 64 * 1024]);
    let length = getxattr(directory, ACL, &mut known[..]).unwrap_or(0);
    let entries = known.get(4..length).unwrap_or_default().as_chunks::<8>().0.iter();
    let named = entries.filter(|entry| entry[..2] == NAMED_USER.to_le_bytes());
    let mut users: Vec<_> = named.map(|[.., a, b, c, d]| u32::from_le_bytes([*a, *b, *c, *d])).chain([uid]).collect();
    users.sort_unstable();
    users.dedup();

    let mut acl = ACL_VERSION.to_le_bytes().to_vec();
    let named = users.into_iter().map(|uid| (NAMED_USER, 1_u16, uid));
    for (kind, rights, id) in
        [(OWNER, 7, 0)].into_iter().chain(named).chain([(GROUP, 0, 0), (MASK, 1, 0), (OTHERS, 0, 0)])
    {
        acl.extend([kind.to_le_bytes(), rights.to_le_bytes()].concat().into_iter().chain(id.to_le_bytes()));
    }
    match setxattr(directory, ACL, &acl, XattrFlags::empty()) {
        Err(Errno::OPNOTSUPP) => fs::set_permissions(directory, Permissions::from_mode(UNLISTED)),
        set => Ok(set?),
    }
}
