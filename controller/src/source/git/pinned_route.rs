//! Pins git and ssh to an address that the egress policy has allowed, so that neither resolves the host again.

use std::net::IpAddr;

use anyhow::Result;

use super::url::{Scheme, Url};
use crate::egress::{Egress, Route};

/// Each address can take a whole timeout.
const MAX_SSH_ADDRESSES: usize = 3;

/// One route to the server.
#[derive(Clone, Default)]
pub struct PinnedRoute {
    /// For git's `-c`.
    pub setting: Option<String>,
    /// Passed in git's environment, because the URL may hold a password.
    pub proxy: Option<String>,
}

/// Returns the allowed routes, in the order in which to try them.
pub async fn resolve(egress: &Egress, url: &Url) -> Result<Vec<PinnedRoute>> {
    let direct = |setting| PinnedRoute { setting: Some(setting), proxy: None };
    if url.scheme == Scheme::Ssh {
        let addresses = egress.addresses(&url.host).await?.into_iter().take(MAX_SSH_ADDRESSES);
        return Ok(addresses.map(|address| direct(pin_ssh(url, address))).collect());
    }
    let origin: reqwest::Url = format!("https://{}:{}", url.host, url.port).parse()?;
    Ok(vec![match egress.route(&origin).await? {
        Route::Proxy(proxy) => PinnedRoute { setting: None, proxy: Some(proxy.into()) },
        // curl does not resolve an address in canonical form, but may resolve one such as 0x7f.1.
        Route::Direct(_) if origin.domain().is_none() && origin.host_str() == Some(&url.host) => {
            PinnedRoute::default()
        }
        Route::Direct(addresses) => direct(pin_https(url, &addresses)),
    }])
}

fn pin_https(url: &Url, addresses: &[IpAddr]) -> String {
    let format_address =
        |address: &IpAddr| if address.is_ipv6() { format!("[{address}]") } else { address.to_string() };
    let addresses: Vec<_> = addresses.iter().map(format_address).collect();
    format!("http.curloptResolve={}:{}:{}", url.host, url.port, addresses.join(","))
}

/// The alias is the name under which known_hosts has the key. A validated host contains no quote.
fn pin_ssh(url: &Url, address: IpAddr) -> String {
    let host = url.host.trim_matches(['[', ']']);
    let alias = if url.port == 22 { host.to_owned() } else { format!("[{host}]:{}", url.port) };
    format!("core.sshCommand=ssh -o HostName={address} -o 'HostKeyAlias={alias}'")
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;
    use crate::egress::tests::allowing;
    use crate::source::git::Remote;
    use crate::source::git::reference::Reference;
    use crate::source::git::repository::Repository;

    fn remote(url: &str) -> Remote {
        Remote { url: Url::parse(url).unwrap(), reference: Reference::Head, credentials: None }
    }

    #[tokio::test]
    async fn git_and_ssh_dial_the_checked_address_and_not_what_the_name_resolves_to() {
        for scheme in ["https", "ssh"] {
            let server = TcpListener::bind("127.0.0.2:0").await.unwrap();
            let scratch = tempfile::tempdir().unwrap();
            let address = server.local_addr().unwrap();
            let remote = remote(&format!("{scheme}://localhost:{}/repo", address.port()));
            let setting = match remote.url.scheme {
                Scheme::Https => pin_https(&remote.url, &[address.ip()]),
                Scheme::Ssh => pin_ssh(&remote.url, address.ip()),
            };
            let route = PinnedRoute { setting: Some(setting), proxy: None };
            let repository = Repository::open(scratch.path(), &remote, route).unwrap();
            tokio::select! {
                dialled = server.accept() => drop(dialled.unwrap()),
                ended = repository.tip() => panic!("{scheme} went elsewhere: {:?}", ended.err()),
            }
        }
    }

    #[tokio::test]
    async fn a_refused_host_has_no_route() {
        for url in ["https://localhost/repo", "git@localhost:repo", "https://0x7f.1/repo", "ssh://[::1]/repo"]
        {
            let refusal = resolve(&allowing(&[]), &remote(url).url).await.err().unwrap().to_string();
            assert!(refusal.contains("egress.allowReserved"), "{refusal}");
        }
    }

    #[tokio::test]
    async fn an_allowed_name_is_pinned_to_its_address() {
        for (url, setting) in [
            ("https://localhost/repo", "http.curloptResolve=localhost:443:127.0.0.1"),
            ("git@localhost:repo", "core.sshCommand=ssh -o HostName=127.0.0.1 -o 'HostKeyAlias=localhost'"),
        ] {
            let routes = resolve(&allowing(&["127.0.0.1"]), &remote(url).url).await.unwrap();
            assert_eq!(routes[0].setting.as_deref(), Some(setting));
        }
    }
}
