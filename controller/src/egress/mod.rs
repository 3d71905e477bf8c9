//! Every connection to a host that an object names goes through here.
//!
//! A name is resolved once, and only the allowed addresses are dialled, so DNS rebinding cannot bypass the
//! policy. `policy`, `rule`, `reserved` and `proxies` are pure.

mod policy;
mod proxies;
mod reserved;
mod rule;

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ipnet::{Ipv4Net, Ipv6Net};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{ClientBuilder, Proxy, Url, redirect};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::key_limits::KeyLimits;

pub use self::policy::{Policy, Refusal};
pub use self::proxies::Proxies;

const RESOLVE_TIMEOUT: Duration = Duration::from_secs(15);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 10;

/// A DNS lookup cannot be cancelled, and it occupies a blocking thread, which storing a state needs too.
static LOOKUPS: Semaphore = Semaphore::const_new(128);
static HEALTH_CHECK_LOOKUPS: Semaphore = Semaphore::const_new(64);
/// A name whose DNS server hangs must not take all lookups.
static LOOKUPS_PER_NAME: KeyLimits<String> = KeyLimits::new(16);

#[derive(Clone, Debug)]
pub struct Egress {
    policy: Arc<Policy>,
    proxies: Arc<Proxies>,
    lookups: &'static Semaphore,
}

/// How another program is to reach a host.
pub enum Route {
    /// Through one of these addresses. The list is never empty.
    Direct(Vec<IpAddr>),
    Proxy(Url),
}

impl Egress {
    pub fn new(policy: Policy, proxies: Proxies) -> Self {
        Self { policy: Arc::new(policy), proxies: Arc::new(proxies), lookups: &LOOKUPS }
    }

    /// For Flux's artifacts. Lists that keep tenants away from the cluster's services must not block these downloads.
    pub fn without_lists(&self) -> Self {
        self.with(Policy { allow_reserved: self.policy.allow_reserved.clone(), ..Policy::default() })
    }

    /// For a host that the operator named.
    pub fn unrestricted(&self) -> Self {
        let everything = vec![Ipv4Net::default().into(), Ipv6Net::default().into()];
        self.with(Policy { allow_reserved: everything, ..Policy::default() })
    }

    fn with(&self, policy: Policy) -> Self {
        Self { policy: Arc::new(policy), ..self.clone() }
    }

    /// Health checks may run every second, and must not use up the lookups of Git, sources and webhooks.
    pub fn for_health_checks(&self) -> Self {
        Self { lookups: &HEALTH_CHECK_LOOKUPS, ..self.clone() }
    }

    /// Tries each allowed address in order, without a proxy.
    pub async fn connect(&self, host_and_port: &str, total_timeout: Duration) -> Result<TcpStream> {
        let parts = host_and_port.trim().rsplit_once(':');
        let (host, port) = parts
            .and_then(|(host, port)| Some((host, port.parse::<u16>().ok().filter(|port| *port > 0)?)))
            .filter(|(host, _)| {
                !host.is_empty() && (literal(host).is_some() || !host.contains([':', '/', '@']))
            })
            .context("the address must be HOST:PORT")?;
        let mut failure = anyhow!("{host} has no address");
        let addresses = self.addresses(host).await?;
        let attempt_timeout = total_timeout / u32::try_from(addresses.len())?.max(1);
        for address in addresses {
            let address = SocketAddr::new(address, port);
            failure = match timeout(attempt_timeout, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(error)) => anyhow!("cannot connect to {address}: {error}"),
                Err(_) => anyhow!("{address} did not answer within {attempt_timeout:?}"),
            };
        }
        Err(failure)
    }

    /// Its errors quote no more of the URL than the host, as the rest may hold a token.
    pub fn check_url(&self, url: &Url) -> Result<()> {
        ensure!(matches!(url.scheme(), "http" | "https"), "the URL must begin with http:// or https://");
        let host = url.host_str().context("the URL has no host")?;
        Ok(match literal(host) {
            Some(address) => self.policy.check_address(None, address),
            // The resolver allows a proxy's own name for any request, so that name must be checked here.
            None if self.proxies.for_url(url).is_some() || self.proxies.has_host(host) => {
                self.policy.check_proxied_name(host)
            }
            None => self.policy.check_name(host),
        }?)
    }

    /// The first URL of each request must have passed [`Self::check_url`]: no resolver is asked about a literal
    /// address, or about a name that goes to a proxy.
    pub fn client(&self) -> ClientBuilder {
        let egress = self.clone();
        let proxies = Arc::clone(&self.proxies);
        let each_hop = redirect::Policy::custom(move |hop| match egress.check_url(hop.url()) {
            Err(refusal) => hop.error(refusal),
            Ok(()) if hop.previous().len() > MAX_REDIRECTS => {
                hop.error(format!("there are more than {MAX_REDIRECTS} redirects"))
            }
            Ok(()) => hop.follow(),
        });
        reqwest::Client::builder()
            .proxy(Proxy::custom(move |url| proxies.for_url(url).cloned()))
            .dns_resolver(self.clone())
            .redirect(each_hop)
            .referer(false)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
    }

    /// For HTTP or HTTPS that another program speaks.
    pub async fn route(&self, url: &Url) -> Result<Route> {
        self.check_url(url)?;
        match self.proxies.for_url(url) {
            Some(proxy) => Ok(Route::Proxy(proxy.clone())),
            None => self.addresses(url.host_str().unwrap_or_default()).await.map(Route::Direct),
        }
    }

    /// Returns the host's allowed addresses. The list is never empty.
    pub async fn addresses(&self, host: &str) -> Result<Vec<IpAddr>> {
        if let Some(address) = literal(host) {
            self.policy.check_address(None, address)?;
            return Ok(vec![address]);
        }
        self.policy.check_name(host)?;
        Ok(self.policy.allowed_addresses(host, look_up(host, self.lookups).await?)?)
    }
}

impl Resolve for Egress {
    fn resolve(&self, name: Name) -> Resolving {
        let egress = self.clone();
        Box::pin(async move {
            let name = name.as_str();
            let found = if egress.proxies.has_host(name) {
                look_up(name, egress.lookups).await
            } else {
                egress.addresses(name).await
            };
            Ok(Box::new(found?.into_iter().map(|address| SocketAddr::new(address, 0))) as Addrs)
        })
    }
}

fn literal(host: &str) -> Option<IpAddr> {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host).parse().ok()
}

async fn look_up(name: &str, lookups: &'static Semaphore) -> Result<Vec<IpAddr>> {
    let lookup = async {
        let permit = (LOOKUPS_PER_NAME.acquire(name.to_owned()).await, lookups.acquire().await);
        let host = (name.to_owned(), 0);
        tokio::task::spawn_blocking(move || {
            let _permit = permit;
            host.to_socket_addrs()
        })
        .await?
    };
    let found = timeout(RESOLVE_TIMEOUT, lookup)
        .await
        .map_err(|_| anyhow!("DNS did not answer for {name} within {RESOLVE_TIMEOUT:?}"))?
        .map_err(|error| anyhow!("cannot resolve {name}: {error}"))?;
    let addresses: Vec<_> = found.map(|address| address.ip()).collect();
    ensure!(!addresses.is_empty(), "{name} has no address");
    Ok(addresses)
}

#[cfg(test)]
pub mod tests;
