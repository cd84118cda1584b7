use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{Answer, Call, Data, Function, MANY};
use crate::quote;

pub(super) const ALL: &[Function] = &[
    ("cidrhost", 2..=2, cidrhost),
    ("cidrnetmask", 1..=1, |call| {
        let network = Network::read(call)?;
        Ok(network.address(!network.hosts()).to_string().into())
    }),
    ("cidrsubnet", 3..=3, cidrsubnet),
    ("cidrsubnets", 1..=MANY, cidrsubnets),
];

#[derive(Clone, Copy)]
struct Network {
    first: u128,
    /// Of an address: 32 or 128.
    bits: u32,
    prefix: u32,
}

impl Network {
    fn read(call: &Call<'_>) -> Answer<Self> {
        let text = call.text(0)?;
        let network = text.split_once('/').and_then(|(address, prefix)| {
            let (first, bits) = match address.parse().ok()? {
                IpAddr::V4(address) => (address.to_bits().into(), 32),
                IpAddr::V6(address) => (address.to_bits(), 128),
            };
            Some(Self { first, bits, prefix: prefix.parse().ok().filter(|prefix| *prefix <= bits)? })
        });
        let network = network.ok_or_else(|| format!("{} is not a network such as \"10.0.0.0/16\"", quote(&text)))?;
        Ok(Self { first: network.first & !network.hosts(), ..network })
    }

    /// The bits after the prefix, which are also the number of the last host.
    fn hosts(self) -> u128 {
        u128::MAX.checked_shr(128 - self.bits + self.prefix).unwrap_or(0)
    }

    fn address(self, bits: u128) -> IpAddr {
        if self.bits == 32 { Ipv4Addr::from_bits(bits as u32).into() } else { Ipv6Addr::from_bits(bits).into() }
    }

    fn narrowed(self, more: usize) -> Answer<Self> {
        let more = u32::try_from(more).ok().filter(|more| *more <= self.bits - self.prefix);
        let wrong = || format!("a /{} has only {} more bits", self.prefix, self.bits - self.prefix);
        Ok(Self { prefix: self.prefix + more.ok_or_else(wrong)?, ..self })
    }

    /// `subnet`, moved to `offset` addresses into this network.
    fn place(self, subnet: Self, offset: Option<u128>) -> Answer {
        let offset = offset.filter(|offset| *offset <= self.hosts());
        let offset = offset.ok_or_else(|| format!("a /{} has no room for this /{}", self.prefix, subnet.prefix))?;
        Ok(format!("{}/{}", self.address(self.first + offset), subnet.prefix).into())
    }
}

/// A negative number counts from the end.
fn cidrhost(call: &Call<'_>) -> Answer {
    let (network, number) = (Network::read(call)?, call.integer(1)?);
    let size = u128::from(number.unsigned_abs());
    let host = if number < 0 { network.hosts().checked_sub(size - 1) } else { Some(size) };
    let host = host.filter(|host| *host <= network.hosts());
    let host = host.ok_or_else(|| format!("a /{} has no host {number}", network.prefix))?;
    Ok(network.address(network.first + host).to_string().into())
}

fn cidrsubnet(call: &Call<'_>) -> Answer {
    let (network, number) = (Network::read(call)?, call.count(2)? as u128);
    let subnet = network.narrowed(call.count(1)?)?;
    network.place(subnet, number.checked_mul(subnet.hosts()).and_then(|offset| offset.checked_add(number)))
}

fn cidrsubnets(call: &Call<'_>) -> Answer {
    let (network, mut free, mut subnets) = (Network::read(call)?, Some(0u128), Vec::new());
    for at in 1..call.args.len() {
        let subnet = network.narrowed(call.count(at)?)?;
        let offset = free.and_then(|free| Some(free.checked_add(subnet.hosts())? & !subnet.hosts()));
        subnets.push(network.place(subnet, offset)?);
        free = offset.and_then(|offset| (offset | subnet.hosts()).checked_add(1));
    }
    Ok(Data::list(subnets))
}
