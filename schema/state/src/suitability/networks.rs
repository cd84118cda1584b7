//! Whether a node is on the host networks that a group's ports name, and with which address.

use std::net::IpAddr;

use drayman_events::{
    Filter,
    job::{Group, Port},
};

use super::constraint::{Operand, clipped};
use crate::Node;

const OWN_NETWORK: &str = "default";
/// A node's metadata may list the networks that its own address is on.
const LISTING: &str = "host_networks";

impl Node {
    /// `None` if it is not on the port's network.
    pub fn address_for(&self, port: &Port) -> Option<IpAddr> {
        let network = Operand::new(port.host_network.as_deref().unwrap_or(OWN_NETWORK));
        let name = network.on(self)?;
        let is_listed = || self.meta_value(LISTING).is_some_and(|names| names.split(',').any(|it| it.trim() == name));
        let own = || (name == OWN_NETWORK || is_listed()).then_some(self.profile.address);
        self.profile.host_networks.get(&*name).copied().or_else(own)
    }
}

pub(super) fn lacking(group: &Group, node: &Node) -> Option<Filter> {
    group.ports.iter().find_map(|port| {
        let name = port.host_network.as_ref().filter(|_| node.address_for(port).is_none())?;
        Some(Filter::Constraint(clipped(format!("host_network = {name}"))))
    })
}
