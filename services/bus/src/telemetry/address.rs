//! Where others can reach this machine. Nothing is asked of the network.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The interface of the default route with the lowest metric, IPv4 first.
pub fn default_interface() -> Option<String> {
    let [ipv4, ipv6] = ["/proc/net/route", "/proc/net/ipv6_route"].map(|at| fs::read_to_string(at).unwrap_or_default());
    default_route(&ipv4, &ipv6)
}

fn default_route(ipv4: &str, ipv6: &str) -> Option<String> {
    let best = |table: &str, [name, prefix, metric]: [usize; 3], radix| {
        let routes = table.lines().filter_map(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let is_default = fields.get(prefix)?.bytes().all(|digit| digit == b'0') && *fields.get(name)? != "lo";
            let route = (u32::from_str_radix(fields.get(metric)?, radix).ok()?, (*fields.get(name)?).to_owned());
            is_default.then_some(route)
        });
        routes.min().map(|(_, name)| name)
    };
    best(ipv4, [0, 7, 6], 10).or_else(|| best(ipv6, [9, 1, 5], 16))
}

/// `bound` itself, unless it stands for every address. Then it is one of `interface`, or else of the default route's.
pub fn advertised(bound: SocketAddr, interface: Option<&str>) -> SocketAddr {
    if !bound.ip().is_unspecified() {
        return bound;
    }
    let all = if_addrs::get_if_addrs().unwrap_or_default();
    let all = all.iter().filter(|found| !found.is_link_local()).map(|found| (found.name.as_str(), found.ip()));
    SocketAddr::new(choose(bound.ip(), all, [interface, default_interface().as_deref()]), bound.port())
}

fn choose<'a>(bound: IpAddr, all: impl Iterator<Item = (&'a str, IpAddr)>, preferred: [Option<&str>; 2]) -> IpAddr {
    // A socket on `::` takes IPv4 too.
    let usable = all.filter(|(_, ip)| !ip.is_loopback() && (ip.is_ipv4() || bound.is_ipv6()));
    let best = usable.min_by_key(|(name, ip)| (preferred.map(|it| it != Some(name)), ip.is_ipv4() != bound.is_ipv4()));
    best.map_or(Ipv4Addr::LOCALHOST.into(), |(_, ip)| ip)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interface_is_that_of_the_cheapest_default_route() {
        let ipv4 = "Iface Destination Gateway Flags RefCnt Use Metric Mask\n\
                    wlan0 00000000 0102A8C0 0003 0 0 600 00000000\n\
                    eth1 0002A8C0 00000000 0001 0 0 0 00FFFFFF\n\
                    eth0 00000000 0102A8C0 0003 0 0 100 00000000\n";
        let ipv6 = "0 00 0 00 0 ffffffff 1 0 00200200 lo\n0 00 0 00 fe80 00000400 1 0 00000003 eth6\n";
        assert_eq!(default_route(ipv4, ipv6).as_deref(), Some("eth0"));
        assert_eq!(default_route("", ipv6).as_deref(), Some("eth6"));
    }

    #[test]
    fn a_listener_on_every_address_is_advertised_by_one_that_others_can_reach() {
        let all = [("lo", "127.0.0.1"), ("docker0", "172.17.0.1"), ("eth0", "fd00::5"), ("eth0", "10.0.0.5")];
        let chosen = |bound: &str, count, preferred| {
            let all = all.iter().take(count).map(|(name, ip)| (*name, ip.parse().unwrap()));
            choose(bound.parse().unwrap(), all, preferred).to_string()
        };
        assert_eq!(chosen("0.0.0.0", 4, [None, Some("eth0")]), "10.0.0.5");
        assert_eq!(chosen("::", 4, [None, Some("eth0")]), "fd00::5");
        assert_eq!(chosen("0.0.0.0", 4, [Some("docker0"), Some("eth0")]), "172.17.0.1");
        assert_eq!(chosen("0.0.0.0", 4, [Some("lo"), Some("eth0")]), "10.0.0.5");
        assert_eq!(chosen("0.0.0.0", 3, [None, None]), "172.17.0.1");
        assert_eq!(chosen("0.0.0.0", 1, [None, None]), "127.0.0.1");
    }
}
