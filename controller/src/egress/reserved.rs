//! The addresses that lead to the controller's own pod, its node or the node's cloud identity.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::rule::normalize_host;

const METADATA_V4: [Ipv4Addr; 3] = [
    Ipv4Addr::new(100, 100, 100, 200), // Alibaba
    Ipv4Addr::new(168, 63, 129, 16),   // Azure's host agent
    Ipv4Addr::new(192, 0, 0, 192),     // Oracle
];
const METADATA_V6: [Ipv6Addr; 6] = [
    Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254), // AWS
    Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23),  // EKS Pod Identity
    Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254),  // Google
    Ipv6Addr::new(0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe), // Oracle
    Ipv6Addr::new(0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1), // Akamai
    Ipv6Addr::new(0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42),   // Scaleway
];

/// Describes why the address is reserved, if it is.
pub fn kind(address: IpAddr) -> Option<&'static str> {
    forms(address).find_map(|form| {
        let (is_unspecified, is_link_local, is_metadata) = match form {
            IpAddr::V4(v4) => (matches!(v4.octets(), [0, ..]), v4.is_link_local(), METADATA_V4.contains(&v4)),
            IpAddr::V6(v6) => (v6.is_unspecified(), v6.is_unicast_link_local(), METADATA_V6.contains(&v6)),
        };
        let kinds = [
            (form.is_loopback(), "a loopback address"),
            // Linux treats it as loopback.
            (is_unspecified, "an unspecified address"),
            (is_link_local, "a link-local address"),
            (is_metadata, "a cloud's metadata address"),
        ];
        kinds.into_iter().find_map(|(holds, kind)| holds.then_some(kind))
    })
}

/// The well-known address of a reserved name, for requests that a proxy resolves.
pub fn address_of(name: &str) -> Option<IpAddr> {
    match normalize_host(name).as_str() {
        name if name == "localhost" || name.ends_with(".localhost") => Some(Ipv4Addr::LOCALHOST.into()),
        "metadata" | "metadata.goog" | "metadata.google.internal" | "instance-data" => {
            Some(Ipv4Addr::new(169, 254, 169, 254).into())
        }
        _ => None,
    }
}

pub fn is_within(network: &IpNet, address: IpAddr) -> bool {
    forms(address).any(|form| network.contains(&form))
}

/// The address, and the IPv4 address that a kernel or a gateway would translate it to.
fn forms(address: IpAddr) -> impl Iterator<Item = IpAddr> {
    let inner = match address {
        IpAddr::V6(v6) if !v6.is_loopback() && !v6.is_unspecified() => embedded(v6),
        _ => None,
    };
    [address].into_iter().chain(inner.map(IpAddr::V4))
}

fn embedded(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let ending_at_bit = |bit: u32| Some(Ipv4Addr::from_bits((address.to_bits() >> (128 - bit)) as u32));
    match address.segments() {
        // Mapped, compatible and translated.
        [0, 0, 0, 0, 0, 0xffff | 0, _, _] | [0, 0, 0, 0, 0xffff, 0, _, _] => ending_at_bit(128),
        // NAT64 for local use, with a prefix of 64 bits.
        [0x64, 0xff9b, 1, _, _, _, last, 0] if last & 0xff == 0 => ending_at_bit(104),
        // NAT64 with a prefix of 96 bits.
        [0x64, 0xff9b, 0, 0, 0, 0, _, _] | [0x64, 0xff9b, 1, ..] => ending_at_bit(128),
        // 6to4.
        [0x2002, ..] => ending_at_bit(48),
        _ => None,
    }
}
