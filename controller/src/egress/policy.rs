//! Which hosts an object may make the controller connect to. `deny` applies first, then reserved addresses, then `allow`.

use std::net::IpAddr;

use ipnet::IpNet;

use super::reserved;
use super::rule::{self, Rule};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Policy {
    /// If given, the only hosts, *.domains and networks that health checks, webhooks and Git URLs may name
    #[arg(long = "egress-allow", value_delimiter = ',')]
    pub allow: Vec<Rule>,
    /// The hosts, *.domains and networks that health checks, webhooks and Git URLs may never name
    #[arg(long = "egress-deny", value_delimiter = ',')]
    pub deny: Vec<Rule>,
    /// The loopback, link-local and metadata addresses that health checks, webhooks and Git URLs may name
    #[arg(long = "egress-allow-reserved", value_delimiter = ',', value_parser = rule::network)]
    pub allow_reserved: Vec<IpNet>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0} is refused by {1} in the chart's egress.deny")]
    Denied(String, Rule),
    #[error("{0} is {1}, which is refused unless the chart's egress.allowReserved lists it")]
    Reserved(String, &'static str),
    #[error("{0} is refused, as the chart's egress.allow does not list it")]
    Unlisted(String),
    #[error(
        "{0} is refused, as it may go through a proxy and the chart's egress.allow does not list it by name"
    )]
    UnlistedName(String),
}

impl Policy {
    /// Checks a name before it is resolved, so that a name that cannot be allowed is never looked up.
    pub fn check_name(&self, name: &str) -> Result<(), Refusal> {
        if let Some(rule) = self.deny.iter().find(|rule| rule.covers_name(name)) {
            return Err(Refusal::Denied(name.to_owned(), rule.clone()));
        }
        let may_pass_by_address =
            !self.allow_reserved.is_empty() || self.allow.iter().any(|rule| matches!(rule, Rule::Network(_)));
        if !self.allows_name(name) && !may_pass_by_address {
            return Err(Refusal::Unlisted(name.to_owned()));
        }
        Ok(())
    }

    /// `name` is the one that resolved to the address.
    pub fn check_address(&self, name: Option<&str>, address: IpAddr) -> Result<(), Refusal> {
        if let Some(name) = name {
            self.check_name(name)?;
        }
        let shown = || name.map_or_else(|| address.to_string(), |name| format!("{address} ({name})"));
        if let Some(rule) = self.deny.iter().find(|rule| rule.covers_address(address)) {
            return Err(Refusal::Denied(shown(), rule.clone()));
        }
        if let Some(kind) = reserved::kind(address) {
            let is_excepted = self.allow_reserved.iter().any(|it| reserved::is_within(it, address));
            return if is_excepted { Ok(()) } else { Err(Refusal::Reserved(shown(), kind)) };
        }
        let is_listed = self.allow.is_empty()
            || name.is_some_and(|name| self.allows_name(name))
            || self.allow.iter().any(|rule| rule.covers_address(address));
        if is_listed { Ok(()) } else { Err(Refusal::Unlisted(shown())) }
    }

    /// Checks a name that a proxy resolves. Its addresses are unknown, so no network rule can allow it.
    pub fn check_proxied_name(&self, name: &str) -> Result<(), Refusal> {
        self.check_name(name)?;
        match reserved::address_of(name) {
            Some(address) => self.check_address(Some(name), address),
            None if self.allows_name(name) => Ok(()),
            None => Err(Refusal::UnlistedName(name.to_owned())),
        }
    }

    /// Filters a name's addresses, and keeps their order. Fails if all of them are refused.
    pub fn allowed_addresses(&self, name: &str, mut addresses: Vec<IpAddr>) -> Result<Vec<IpAddr>, Refusal> {
        // DNS shuffles its answers, and each new message would be a new Event.
        let lowest = addresses.iter().min().copied();
        addresses.retain(|address| self.check_address(Some(name), *address).is_ok());
        if let Some(refused) = lowest.filter(|_| addresses.is_empty()) {
            self.check_address(Some(name), refused)?;
        }
        Ok(addresses)
    }

    fn allows_name(&self, name: &str) -> bool {
        self.allow.is_empty() || self.allow.iter().any(|rule| rule.covers_name(name))
    }
}
