//! The cluster's hosts. Each has one process, an address and a disk, so any of them can be cut off or filled alone.

use std::{fmt, net::Ipv4Addr, path::PathBuf};

/// Where the lab's processes see its files.
pub const ROOT: &str = "/run/lab";
pub const DISK_BYTES: u64 = 256 << 20;
pub const GATEWAY: &str = "gateway";
pub const SERVICES: [&str; 6] = ["recorder", "relay", "scheduler", "heartbeater", "gc", GATEWAY];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Nats,
    Service,
    Agent,
    /// The run itself.
    Clients,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Host {
    pub class: Class,
    /// For a service or an agent, its subcommand.
    pub program: &'static str,
    number: u8,
}

impl Host {
    pub const CLIENTS: Self = Self { class: Class::Clients, program: "clients", number: 1 };

    /// All but [`Self::CLIENTS`].
    pub fn all() -> impl Iterator<Item = Self> {
        let copies = |class, program, count| (1..=count).map(move |number| Self { class, program, number });
        let services = SERVICES.into_iter().flat_map(move |service| copies(Class::Service, service, 2));
        copies(Class::Nats, "nats", 3).chain(services).chain(copies(Class::Agent, "agent", 5))
    }

    pub fn of(class: Class) -> Vec<Self> {
        Self::all().filter(|host| host.class == class).collect()
    }

    pub fn running(program: &str) -> Vec<Self> {
        Self::all().filter(|host| host.program == program).collect()
    }

    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 2, Self::all().position(|host| host == self).map_or(100, |place| place as u8 + 1))
    }

    pub fn disk(self) -> PathBuf {
        PathBuf::from(format!("{ROOT}/{self}"))
    }

    pub fn data(self) -> PathBuf {
        self.disk().join("data")
    }

    /// An agent's store, or a service's checkpoint.
    pub fn redb(self) -> PathBuf {
        match self.class {
            Class::Agent => self.data().join("agent/state.redb"),
            _ => self.data().join(format!("{}.redb", self.program)),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.program, self.number)
    }
}
