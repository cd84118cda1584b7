//! The node's interfaces, for `sockaddr`.

use std::{fs, io};

use drayman_bus::telemetry::default_interface;
use drayman_template::{Interface, Network};
use if_addrs::IfAddr;

pub fn list() -> io::Result<Vec<Interface>> {
    let (default, mut found) = (default_interface(), if_addrs::get_if_addrs()?);
    // The system lists them by family, and Go by interface.
    found.sort_by_key(|it| it.index);
    let describe = |it: if_addrs::Interface| {
        let prefix = match &it.addr {
            IfAddr::V4(address) => address.prefixlen,
            IfAddr::V6(address) => address.prefixlen,
        };
        // What follows a colon only labels an address.
        let name = it.name.split(':').next().unwrap_or_default();
        // The file lacks the bit that says that it is running.
        let running = if it.is_oper_up() { libc::IFF_UP | libc::IFF_RUNNING } else { 0 };
        Interface {
            name: name.into(),
            network: Network { address: it.ip(), prefix },
            flags: flags(name).unwrap_or(0) | running.cast_unsigned(),
            has_default_route: default.as_deref() == Some(name),
        }
    };
    Ok(found.into_iter().map(describe).collect())
}

fn flags(name: &str) -> Option<u32> {
    let text = fs::read_to_string(format!("/sys/class/net/{name}/flags")).ok()?;
    u32::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()
}
