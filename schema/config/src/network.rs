//! The networks that a job's ports may name.

use std::net::IpAddr;

use drayman_events::PortRange;

/// It picks one of the node's addresses, by whichever of its keys are set.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HostNetwork {
    pub cidr: Option<Cidr>,
    pub interface: Option<String>,
    pub reserved_ports: Vec<PortRange>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cidr {
    address: IpAddr,
    prefix: u32,
}

impl HostNetwork {
    pub fn covers(&self, interface: &str, address: IpAddr) -> bool {
        self.interface.as_ref().is_none_or(|name| name == interface) && self.cidr.is_none_or(|it| it.contains(address))
    }
}

impl Cidr {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = text.split_once('/')?;
        let (address, prefix): (IpAddr, u32) = (address.parse().ok()?, prefix.parse().ok()?);
        (prefix <= if address.is_ipv4() { 32 } else { 128 }).then_some(Self { address, prefix })
    }

    fn contains(self, address: IpAddr) -> bool {
        match (self.address, address) {
            (IpAddr::V4(own), IpAddr::V4(other)) => (own.to_bits() ^ other.to_bits()).leading_zeros() >= self.prefix,
            (IpAddr::V6(own), IpAddr::V6(other)) => (own.to_bits() ^ other.to_bits()).leading_zeros() >= self.prefix,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    fn load(text: &str) -> Result<crate::Loaded, crate::Diagnostics> {
        crate::load(&[("f".to_owned(), format!("client {{\nhost_network \"vpn\" {{\n{text}\n}}\n}}").into())])
    }

    #[test]
    fn a_host_network_covers_the_addresses_that_meet_all_its_keys() {
        for (keys, interface, address, is_covered) in [
            (r#"cidr = "10.8.0.0/23""#, "wg0", "10.8.1.255", true),
            (r#"cidr = "10.8.0.0/23""#, "wg0", "10.8.2.0", false),
            (r#"cidr = "0.0.0.0/0""#, "wg0", "::1", false),
            (r#"cidr = "fd00::1/128""#, "wg0", "fd00::1", true),
            (r#"interface = "wg0""#, "wg0", "10.8.0.1", true),
            (r#"interface = "wg0" cidr = "10.0.0.0/8""#, "eth0", "10.8.0.1", false),
        ] {
            let network = load(keys).unwrap().config.client.host_networks.remove("vpn").unwrap();
            assert_eq!(network.covers(interface, address.parse().unwrap()), is_covered, "{keys} {address}");
        }
        for (keys, cause) in [("", "needs `cidr` or `interface`"), (r#"cidr = "10.0.0.0/33""#, "such as")] {
            let error = load(keys).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
