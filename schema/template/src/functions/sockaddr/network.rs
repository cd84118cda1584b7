//! An address with the length of its network's prefix.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

/// The blocks that each RFC sets aside.
const RFCS: &[(&str, &str)] = &[
    ("1112", "224.0.0.0/4"),
    ("1122", "0.0.0.0/8 127.0.0.0/8"),
    ("1918", "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16"),
    ("2544", "198.18.0.0/15"),
    ("3849", "2001:db8::/32"),
    ("3927", "169.254.0.0/16"),
    ("4193", "fc00::/7"),
    ("5737", "192.0.2.0/24 198.51.100.0/24 203.0.113.0/24"),
    ("6598", "100.64.0.0/10"),
    (
        "6890",
        "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 \
         192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4 ::/127 64:ff9b::/96 \
         ::ffff:0:0/96 100::/64 2001::/23 2001:db8::/32 2002::/16 fc00::/7 fe80::/10",
    ),
];
/// Those of RFC 6890 that no router forwards.
const UNFORWARDED: &str = "0.0.0.0/8 127.0.0.0/8 169.254.0.0/16 192.0.0.0/24 192.0.2.0/24 198.51.100.0/24 203.0.113.0/24 \
    240.0.0.0/4 ::/127 ::ffff:0:0/96 2001:db8::/32 2001:10::/28 fe80::/10";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Network {
    pub address: IpAddr,
    pub prefix: u8,
}

impl Network {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = text.trim().split_once('/').map_or((text.trim(), None), |(it, rest)| (it, Some(rest)));
        let host = Self { address: address.parse().ok()?, prefix: 0 };
        let prefix = prefix.map_or(Some(host.width()), |prefix| prefix.parse().ok())?;
        (prefix <= host.width()).then_some(Self { prefix, ..host })
    }

    pub(super) fn width(self) -> u8 {
        if self.address.is_ipv4() { 32 } else { 128 }
    }

    pub(super) fn bits(self) -> u128 {
        match self.address {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => address.to_bits(),
        }
    }

    /// Bits beyond its width are dropped.
    pub(super) fn with_bits(self, bits: u128) -> Self {
        let address = if self.address.is_ipv4() {
            Ipv4Addr::from_bits(bits as u32).into()
        } else {
            Ipv6Addr::from_bits(bits).into()
        };
        Self { address, ..self }
    }

    pub(super) fn host_mask(self) -> u128 {
        u128::MAX.checked_shr(128 - u32::from(self.width().saturating_sub(self.prefix))).unwrap_or(0)
    }

    pub(super) fn first(self) -> u128 {
        self.bits() & !self.host_mask()
    }

    pub(super) fn holds(self, other: Self) -> bool {
        self.width() == other.width()
            && self.prefix <= other.prefix
            && self.with_bits(other.bits()).first() == self.first()
    }

    fn is_in(self, blocks: &str) -> bool {
        blocks
            .split_whitespace()
            .filter_map(Self::parse)
            .any(|block| block.holds(Self { prefix: self.width(), ..self }))
    }

    pub(super) fn is_in_rfc(self, number: &str) -> Result<bool, String> {
        let blocks = RFCS.iter().find(|(known, _)| *known == number.trim());
        let unknown = || format!("an RFC is one of: {}", RFCS.iter().map(|it| it.0).collect::<Vec<_>>().join(", "));
        blocks.map(|(_, blocks)| self.is_in(blocks)).ok_or_else(unknown)
    }

    pub(super) fn is_private(self) -> bool {
        self.is_in_rfc("6890") == Ok(true)
    }

    pub(super) fn is_forwardable(self) -> bool {
        !self.is_in(UNFORWARDED)
    }

    pub(super) fn is_link_local(self) -> bool {
        self.is_in("169.254.0.0/16 fe80::/10")
    }

    pub(super) fn attribute(self, name: &str) -> Option<String> {
        let (is_v4, width, last) = (self.address.is_ipv4(), usize::from(self.width()), self.first() | self.host_mask());
        let (address, margin) =
            (|bits| self.with_bits(bits).address.to_string(), u128::from(is_v4 && self.prefix < 31));
        Some(match name {
            "string" => self.to_string(),
            "type" => if is_v4 { "IPv4" } else { "IPv6" }.to_owned(),
            "address" | "host" => self.address.to_string(),
            "network" => address(self.first()),
            "netmask" => address(!self.host_mask()),
            "mask_bits" => self.prefix.to_string(),
            "first_usable" => address(self.first() + margin),
            "last_usable" => address(last - margin),
            "broadcast" if is_v4 => address(last),
            "size" => self.host_mask().saturating_add(1).to_string(),
            "port" => "0".to_owned(),
            "binary" => format!("{:0width$b}", self.bits()),
            "hex" => format!("{:01$x}", self.bits(), width / 4),
            "octets" => {
                self.bits().to_be_bytes()[16 - width / 8..].iter().map(u8::to_string).collect::<Vec<_>>().join(" ")
            }
            "uint32" if is_v4 => self.bits().to_string(),
            "uint128" if !is_v4 => self.bits().to_string(),
            _ => return None,
        })
    }
}

impl fmt::Display for Network {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(out)?;
        if self.prefix < self.width() { write!(out, "/{}", self.prefix) } else { Ok(()) }
    }
}
