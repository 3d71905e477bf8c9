//! Holds git and ssh to an address that the egress policy has passed, so that neither resolves the host again.

use std::net::IpAddr;

use anyhow::Result;

use super::url::{Scheme, Url};
use crate::egress::{Egress, Route};

/// Each can take a whole timeout.
const MAX_SSH_ADDRESSES: usize = 3;

/// One way to the server.
#[derive(Clone, Default)]
pub struct Way {
    /// For git's `-c`.
    pub setting: Option<String>,
    /// For git's environment, as it may hold a password.
    pub proxy: Option<String>,
}

/// In the order in which to try them.
pub async fn all(egress: &Egress, url: &Url) -> Result<Vec<Way>> {
    let direct = |setting| Way { setting: Some(setting), proxy: None };
    if url.scheme == Scheme::Ssh {
        let addresses = egress.addresses(&url.host).await?.into_iter().take(MAX_SSH_ADDRESSES);
        return Ok(addresses.map(|address| direct(pin_ssh(url, address))).collect());
    }
    let origin: reqwest::Url = format!("https://{}:{}", url.host, url.port).parse()?;
    Ok(vec![match egress.route(&origin).await? {
        Route::Proxy(proxy) => Way { setting: None, proxy: Some(proxy.into()) },
        // An address in its usual spelling is not resolved. One such as 0x7f.1 may be.
        Route::Direct(_) if origin.domain().is_none() && origin.host_str() == Some(&url.host) => {
            Way::default()
        }
        Route::Direct(addresses) => direct(pin_https(url, &addresses)),
    }])
}

fn pin_https(url: &Url, addresses: &[IpAddr]) -> String {
    let spell =
        |address: &IpAddr| if address.is_ipv6() { format!("[{address}]") } else { address.to_string() };
    let addresses: Vec<_> = addresses.iter().map(spell).collect();
    format!("http.curloptResolve={}:{}:{}", url.host, url.port, addresses.join(","))
}

/// The alias is the name under which known_hosts has the key. A checked host has no quote in it.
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
            let (server, scratch) =
                (TcpListener::bind("127.0.0.2:0").await.unwrap(), tempfile::tempdir().unwrap());
            let address = server.local_addr().unwrap();
            let remote = remote(&format!("{scheme}://localhost:{}/repo", address.port()));
            let setting = match remote.url.scheme {
                Scheme::Https => pin_https(&remote.url, &[address.ip()]),
                Scheme::Ssh => pin_ssh(&remote.url, address.ip()),
            };
            let way = Way { setting: Some(setting), proxy: None };
            let repository = Repository::open(scratch.path(), &remote, way).unwrap();
            tokio::select! {
                dialled = server.accept() => drop(dialled.unwrap()),
                ended = repository.tip() => panic!("{scheme} went elsewhere: {:?}", ended.err()),
            }
        }
    }

    #[tokio::test]
    async fn a_refused_host_has_no_way_and_any_other_name_is_pinned() {
        for url in ["https://localhost/repo", "git@localhost:repo", "https://0x7f.1/repo", "ssh://[::1]/repo"]
        {
            let refusal = all(&allowing(&[]), &remote(url).url).await.err().unwrap().to_string();
            assert!(refusal.contains("egress.allowReserved"), "{refusal}");
        }
        for (url, setting) in [
            ("https://localhost/repo", "http.curloptResolve=localhost:443:127.0.0.1"),
            ("git@localhost:repo", "core.sshCommand=ssh -o HostName=127.0.0.1 -o 'HostKeyAlias=localhost'"),
        ] {
            let ways = all(&allowing(&["127.0.0.1"]), &remote(url).url).await.unwrap();
            assert_eq!(ways[0].setting.as_deref(), Some(setting));
        }
    }
}
