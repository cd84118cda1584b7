//! Which capabilities a container gets.

use std::collections::BTreeSet;

use drayman_events::capability;

/// What an engine gives when it is told nothing.
const USUAL: &str = "audit_write chown dac_override fowner fsetid kill mknod net_bind_service net_raw setfcap setgid \
    setpcap setuid sys_chroot";
const ALL: &str = "all";

#[derive(Debug, PartialEq, Eq)]
pub struct Capabilities {
    pub add: Vec<String>,
    pub drop: Vec<String>,
}

/// The usual ones that are allowed and not dropped, and those that are added.
pub fn grant(allowed: &[String], add: &[String], drop: &[String]) -> Result<Capabilities, String> {
    let (add, drop) = (plain(add), plain(drop));
    let is_allowed = |name: &str| allowed.iter().any(|allowed| allowed == name || allowed == ALL);
    let refused: Vec<_> = add.iter().map(String::as_str).filter(|name| !is_allowed(name)).collect();
    if !refused.is_empty() {
        let refused = refused.join(", ");
        return Err(format!("`cap_add` asks for {refused}, which is not in `allow_caps` of this node's docker plugin"));
    }
    // The engine checks the names, so it is shown those that are dropped even where `all` covers them.
    let mut dropped: BTreeSet<_> = drop.difference(&add).map(String::as_str).collect();
    let mut added: BTreeSet<_> = add.iter().map(String::as_str).collect();
    if !add.contains(ALL) {
        added.extend(USUAL.split(' ').filter(|name| is_allowed(name) && !drop.contains(*name) && !drop.contains(ALL)));
        dropped.insert(ALL);
    }
    let spell = |names: BTreeSet<&str>| names.into_iter().map(str::to_ascii_uppercase).collect();
    Ok(Capabilities { add: spell(added), drop: spell(dropped) })
}

fn plain(names: &[String]) -> BTreeSet<String> {
    names.iter().map(|name| capability::plain(name.trim())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted(allowed: &str, add: &str, drop: &str) -> Result<String, String> {
        let words = |text: &str| text.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
        let granted = grant(&words(allowed), &words(add), &words(drop))?;
        Ok(format!("+{} -{}", granted.add.join(","), granted.drop.join(",")))
    }

    #[test]
    fn a_container_never_has_a_capability_that_is_not_allowed() {
        assert_eq!(granted("chown kill sys_time", "", "").unwrap(), "+CHOWN,KILL -ALL");
        assert_eq!(granted("chown kill sys_time", "CAP_SYS_TIME", "kill").unwrap(), "+CHOWN,SYS_TIME -ALL,KILL");
        assert_eq!(granted("all", "net_admin", "ALL").unwrap(), "+NET_ADMIN -ALL");
        assert_eq!(granted("all", "all", "mknod").unwrap(), "+ALL -MKNOD");
        assert!(granted("chown", "chown net_raw all", "").unwrap_err().contains("asks for all, net_raw,"));
    }
}
