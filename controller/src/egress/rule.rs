//! One entry of an allow list or a deny list.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use super::reserved;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rule {
    Name(String),
    /// Every name below a domain, at any depth. It holds the domain with its leading dot.
    Subdomains(String),
    Network(IpNet),
}

impl Rule {
    pub fn covers_name(&self, name: &str) -> bool {
        match self {
            Rule::Name(own) => *own == normalize_host(name),
            Rule::Subdomains(domain) => normalize_host(name).ends_with(domain),
            Rule::Network(_) => false,
        }
    }

    pub fn covers_address(&self, address: IpAddr) -> bool {
        matches!(self, Rule::Network(network) if reserved::is_within(network, address))
    }
}

/// Host names are compared in lower case and without a trailing dot.
pub fn normalize_host(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

pub fn network(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    let single = |_| text.parse::<IpAddr>().map(|address| address.to_canonical().into());
    text.parse().or_else(single).map_err(|_| "must be an address, or a network such as 10.0.0.0/8".to_owned())
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(network) = network(text) {
            return Ok(Rule::Network(network));
        }
        let name = normalize_host(text.trim());
        let domain = name.strip_prefix("*.").unwrap_or(&name);
        let is_label =
            |it: &str| !it.is_empty() && it.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        // A mistyped address would be a name that matches nothing, and so would deny nothing.
        let is_numeric = domain.chars().all(|c| c.is_ascii_digit() || c == '.');
        if is_numeric || !domain.split('.').all(is_label) {
            return Err(
                "must be a host, *.DOMAIN, an address or a network, with no scheme or port".to_owned()
            );
        }
        Ok(if domain == name { Rule::Name(name) } else { Rule::Subdomains(format!(".{domain}")) })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Rule::Name(name) => f.write_str(name),
            Rule::Subdomains(domain) => write!(f, "*{domain}"),
            Rule::Network(network) => network.fmt(f),
        }
    }
}
