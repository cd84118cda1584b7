//! Which capabilities an `exec` task gets.

use drayman_events::capability;
use rustix::thread::CapabilitySet;

/// The right to bind low ports unless it is dropped or not allowed, and those that are added.
pub fn grant(allowed: &[String], add: &[String], drop: &[String]) -> Result<CapabilitySet, String> {
    let (allowed, add) = (set(allowed)?, set(add)?);
    match (add - allowed).iter_names().next() {
        Some((name, _)) => Err(format!(
            "`cap_add` asks for {}, which is not in `allow_caps` of this node's exec plugin",
            name.to_lowercase()
        )),
        None => Ok(((CapabilitySet::NET_BIND_SERVICE & allowed) - set(drop)?) | add),
    }
}

fn set(names: &[String]) -> Result<CapabilitySet, String> {
    let one = |name: &String| match &*capability::plain(name.trim()) {
        "all" => Ok(CapabilitySet::all()),
        plain => CapabilitySet::from_name(&plain.to_uppercase()).ok_or_else(|| format!("{name:?} is no capability")),
    };
    names.iter().map(one).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_never_has_a_capability_that_is_not_allowed() {
        let words = |text: &str| text.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
        let granted = |allowed, add, drop| grant(&words(allowed), &words(add), &words(drop));
        assert_eq!(granted("all", "", ""), Ok(CapabilitySet::NET_BIND_SERVICE));
        assert_eq!(granted("all", "CAP_KILL", "all"), Ok(CapabilitySet::KILL));
        assert_eq!(granted("kill", "", ""), Ok(CapabilitySet::empty()));
        assert!(granted("kill", "kill net_raw", "").unwrap_err().contains("asks for net_raw,"));
        assert!(set(&capability::names().map(str::to_owned).collect::<Vec<_>>()).is_ok());
    }
}
