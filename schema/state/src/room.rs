//! Whether a node has room for one more allocation.

use drayman_events::{AssignedPort, Dimension, Resources, job::Group};

use crate::Node;

impl Node {
    /// The ports that one of `group` would get beside what is `taken`. `luck` says where the search for dynamic ones begins.
    pub fn fit(
        &self,
        group: &Group,
        taken: Resources,
        is_port_taken: impl Fn(u16) -> bool,
        luck: u16,
    ) -> Result<Vec<AssignedPort>, Dimension> {
        let profile = &self.profile;
        if let Some(dimension) = profile.allocatable().lacks(taken + group.resources()) {
            return Err(dimension);
        }
        let free = |port: &u16| !is_port_taken(*port) && !profile.reserves_port(*port);
        let (first, last) = (profile.dynamic_ports.first, profile.dynamic_ports.last);
        let start = first + luck % last.saturating_sub(first).saturating_add(1);
        let fixed = |port: &u16| group.ports.iter().any(|wanted| wanted.fixed == Some(*port));
        let mut dynamic = (start..=last).chain(first..start).filter(|port| free(port) && !fixed(port));
        let mut ports = Vec::with_capacity(group.ports.len());
        for wanted in group.exclusive_ports() {
            let port = match wanted.fixed {
                Some(port) => Some(port).filter(free).ok_or(Dimension::Port(port))?,
                None => dynamic.next().ok_or(Dimension::DynamicPorts)?,
            };
            ports.push(AssignedPort { label: wanted.label.clone(), port });
        }
        Ok(ports)
    }
}
