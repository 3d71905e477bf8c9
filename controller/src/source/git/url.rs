//! Validates a repository's URL. git is given a URL that is rebuilt from the validated parts, which allow so few
//! characters that git, curl and ssh cannot read another host or an option into it.

use std::fmt;
use std::net::Ipv6Addr;

const MAX_BYTES: usize = 2048;
const FORMS: &str = "must be https://HOST/PATH, ssh://USER@HOST/PATH or USER@HOST:PATH";
const HAS_CREDENTIALS: &str = "must not hold credentials, as it is shown in status and Events. Put them in the \
                               Secret of spec.module.git.secretRef";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Https,
    Ssh,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub scheme: Scheme,
    /// In lower case. An IPv6 address has its brackets.
    pub host: String,
    pub port: u16,
    text: String,
    /// Where in `text` the path begins, after the slash or the colon that ends the host.
    path_start: usize,
}

impl Url {
    /// The error completes a sentence that begins with the field's name. It never quotes the URL, which may hold
    /// a password.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        if text.len() > MAX_BYTES {
            return Err("is longer than 2,048 bytes");
        }
        let Some((scheme, rest)) = text.split_once("://") else { return Self::parse_scp_style(text) };
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (user, address) = authority.rsplit_once('@').map_or((None, authority), |(u, a)| (Some(u), a));
        let (scheme, prefix, default_port) = match (scheme.to_ascii_lowercase().as_str(), user) {
            ("https", None) => (Scheme::Https, "https://".to_owned(), 443),
            ("https", Some(_)) => return Err(HAS_CREDENTIALS),
            ("ssh", user) => (Scheme::Ssh, format!("ssh://{}@", checked_user(user.unwrap_or("git"))?), 22),
            _ => return Err(FORMS),
        };
        let (host, port) = split_host(address)?;
        let port = port.map(checked_port).transpose()?;
        let shown_port = port.map(|port| format!(":{port}")).unwrap_or_default();
        let text = format!("{prefix}{host}{shown_port}/{}", checked_path(path)?);
        Ok(Self {
            scheme,
            host,
            port: port.unwrap_or(default_port),
            path_start: text.len() - path.len(),
            text,
        })
    }

    /// Reads a submodule's URL, which may be relative to this one. It then stays on this host.
    pub fn join(&self, other: &str) -> Result<Self, &'static str> {
        let mut rest = other.trim();
        if !rest.starts_with("./") && !rest.starts_with("../") {
            return Self::parse(&without_https_user(rest));
        }
        let (origin, path) = self.text.split_at_checked(self.path_start).ok_or(FORMS)?;
        let mut parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
        while let Some((step @ ("." | ".."), after)) = rest.split_once('/') {
            if step == ".." && parts.pop().is_none() {
                return Err("leads above the top of its server");
            }
            rest = after;
        }
        parts.extend(rest.split('/').filter(|part| !part.is_empty()));
        let root = if path.starts_with('/') { "/" } else { "" };
        Self::parse(&format!("{origin}{root}{}", parts.join("/")))
    }

    /// Returns `None` if the URL already ends in `.git`.
    pub fn with_git_suffix(&self) -> Option<Self> {
        let text = Some(self.text.trim_end_matches('/')).filter(|text| !text.ends_with(".git"))?;
        Self::parse(&format!("{text}.git")).ok()
    }

    /// The user is required, which sets this form apart from a local path and from `transport::address`.
    fn parse_scp_style(text: &str) -> Result<Self, &'static str> {
        let (user, rest) = text.split_once('@').ok_or(FORMS)?;
        let user = checked_user(user)?;
        let (host, path) = split_host(rest)?;
        let path = checked_path(path.ok_or(FORMS)?)?;
        let text = format!("{user}@{host}:{path}");
        Ok(Self { scheme: Scheme::Ssh, host, port: 22, path_start: text.len() - path.len(), text })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Bitbucket and Azure DevOps put a user's name in the URLs that they offer. A password is kept, so that it is refused.
fn without_https_user(url: &str) -> String {
    let stripped = url.split_once("://").and_then(|(scheme, rest)| {
        let (user, address) = rest.split_once('@')?;
        (scheme.eq_ignore_ascii_case("https") && !user.contains([':', '/']))
            .then(|| format!("https://{address}"))
    });
    stripped.unwrap_or_else(|| url.to_owned())
}

fn is_word(text: &str, punctuation: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('-')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn checked_user(user: &str) -> Result<&str, &'static str> {
    match user {
        _ if is_word(user, "-._") => Ok(user),
        _ if user.contains(':') && !user.contains("::") => Err(HAS_CREDENTIALS),
        _ => Err(FORMS),
    }
}

/// Returns the host, and what follows the colon after it.
fn split_host(text: &str) -> Result<(String, Option<&str>), &'static str> {
    const NO_HOST: &str = "must have a host that is a DNS name or an IP address";
    if let Some((address, rest)) = text.strip_prefix('[').and_then(|text| text.split_once(']')) {
        let address: Ipv6Addr = address.parse().map_err(|_| NO_HOST)?;
        let rest = if rest.is_empty() { None } else { Some(rest.strip_prefix(':').ok_or(NO_HOST)?) };
        return Ok((format!("[{address}]"), rest));
    }
    let (host, rest) = text.split_once(':').map_or((text, None), |(host, rest)| (host, Some(rest)));
    if is_word(host, "-._") { Ok((host.to_ascii_lowercase(), rest)) } else { Err(NO_HOST) }
}

fn checked_port(port: &str) -> Result<u16, &'static str> {
    let number = port.parse().ok().filter(|number| *number > 0);
    number.ok_or("must have a port from 1 to 65535 after the host's colon, and a slash before the path")
}

/// git decodes a URL before it looks for the host, so the only escape is that of a space, which Azure DevOps needs.
fn checked_path(path: &str) -> Result<&str, &'static str> {
    if !is_word(&path.replace("%20", "_"), "-._~/+") {
        return Err("must have a path of letters, digits, %20 and -._~/+ that does not begin with a hyphen");
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_forms_are_read() {
        use Scheme::{Https, Ssh};
        for (given, scheme, host, port, text) in [
            ("https://a.example/org/repo.git", Https, "a.example", 443, None),
            ("https://a.example:8443/My%20Project/_git/repo", Https, "a.example", 8443, None),
            ("https://[::1]:8443/repo", Https, "[::1]", 8443, None),
            (" HTTPS://A.Example/Repo\n", Https, "a.example", 443, Some("https://a.example/Repo")),
            ("ssh://me@10.0.0.1:2222/~me/repo", Ssh, "10.0.0.1", 2222, None),
            ("ssh://a.example/repo", Ssh, "a.example", 22, Some("ssh://git@a.example/repo")),
            ("git@a.example:org/repo.git", Ssh, "a.example", 22, None),
            ("git@[::1]:/srv/repo", Ssh, "[::1]", 22, None),
        ] {
            let url = Url::parse(given).unwrap();
            assert_eq!(
                (url.scheme, &*url.host, url.port, &*url.text),
                (scheme, host, port, text.unwrap_or(given))
            );
        }
    }

    #[test]
    fn a_relative_url_is_joined_as_git_does_and_never_leaves_its_host() {
        let join = |base, other| Url::parse(base).unwrap().join(other).map(|url| url.text);
        for (base, other, joined) in [
            ("https://a.example:8443/org/repo.git/", "../b.git", "https://a.example:8443/org/b.git"),
            ("https://a.example/org/repo", "./.././../c/b/", "https://a.example/c/b"),
            ("https://a.example/org/repo", "./b", "https://a.example/org/repo/b"),
            ("git@a.example:org/repo.git", "../../c/b.git", "git@a.example:c/b.git"),
            ("git@[::1]:/srv/repo", "../b", "git@[::1]:/srv/b"),
            ("git@a.example:repo", "https://b.example/b", "https://b.example/b"),
            ("git@a.example:repo", "https://ORG@b.example/ORG/_git/b", "https://b.example/ORG/_git/b"),
        ] {
            assert_eq!(join(base, other).as_deref(), Ok(joined));
        }
        for other in
            ["../../b.example/b", "../-v", "../b@b.example:b", "b", "/srv/b", "file:///b", "ext::true"]
        {
            assert!(join("git@a.example:repo", other).is_err(), "{other}");
            assert!(join("https://a.example/repo", other).is_err(), "{other}");
        }
    }

    #[test]
    fn local_paths_other_transports_and_options_are_refused() {
        for url in [
            "",
            "/srv/repo",
            "./repo@a.example:x",
            "file:///srv/repo",
            "file:/srv/repo",
            "ext::true",
            "ext::true@a.example:x",
            "fd::3",
            "git://a.example/repo",
            "http://a.example/repo",
            "git::https://a.example/repo",
            "--upload-pack=true",
            "-v@a.example:repo",
            "git@-v:repo",
            "git@a.example:-v",
            "git@a.example",
            "ssh://-v/repo",
            "ssh://git@a.example:org/repo",
            "ssh://a.example/x@[b.example]/repo",
            "ssh://a.example/x%40%5Bb.example%5D/repo",
            "https://a.example",
            "https://a.example:0/repo",
            "https://*.example/repo",
            "https://[::1]x/repo",
            "https://a.example/repo?ref=main",
            "https://a.example/repo#",
            "https://a.example/re\npo",
            "https://a.example/re%0apo",
        ] {
            assert!(Url::parse(url).is_err(), "{url:?}");
        }
    }

    #[test]
    fn credentials_in_the_url_are_refused_as_such() {
        for url in [
            "https://token@a.example/repo",
            "https://me:p@ss@a.example/repo",
            "ssh://me:pass@a.example/repo",
            "me:pass@a.example:repo",
        ] {
            assert_eq!(Url::parse(url), Err(HAS_CREDENTIALS), "{url}");
        }
    }
}
