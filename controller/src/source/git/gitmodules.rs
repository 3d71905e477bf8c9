//! Finds the repositories of a commit's submodules, from its gitlinks and its `.gitmodules`.

use std::collections::HashMap;
use std::path::PathBuf;

use belay_proto::git_credentials::Transport;

use super::Remote;
use super::reference::Reference;
use super::url::{Scheme, Url};
use crate::source::archive::path_of;

const GITLINK: &[u8] = b"160000 commit ";

/// The entry of a tree that pins a submodule to a commit.
pub struct Gitlink {
    pub path: PathBuf,
    pub id: String,
}

pub struct Submodule {
    pub gitlink: Gitlink,
    /// The error is whole sentences, and never quotes the URL, which may hold a password.
    pub url: Result<Url, String>,
}

/// Reads the output of `git ls-tree -z`.
pub fn gitlinks(listing: &[u8]) -> Vec<Gitlink> {
    let parse = |entry: &[u8]| {
        let mut fields = entry.strip_prefix(GITLINK)?.splitn(2, |byte| *byte == b'\t');
        let id = String::from_utf8_lossy(fields.next()?).into_owned();
        Some(Gitlink { id, path: path_of(fields.next()?) })
    };
    listing.split(|byte| *byte == 0).filter_map(parse).collect()
}

/// `settings` is the output of `git config --list -z`, and `parent` the URL that relative ones start from.
/// Submodules with `update = none` are left out, because a recursive clone skips them too.
pub fn submodules(gitlinks: Vec<Gitlink>, settings: Option<&[u8]>, parent: &Url) -> Vec<Submodule> {
    let mut values: HashMap<&[u8], &[u8]> = HashMap::new();
    let mut sections: HashMap<PathBuf, &[u8]> = HashMap::new();
    for setting in settings.unwrap_or_default().split(|byte| *byte == 0) {
        let mut fields = setting.splitn(2, |byte| *byte == b'\n');
        let (Some(key), Some(value)) = (fields.next(), fields.next()) else { continue };
        values.insert(key, value);
        if let Some(section) = key.strip_suffix(b".path").filter(|key| key.starts_with(b"submodule.")) {
            sections.insert(path_of(value), section);
        }
    }
    let value =
        |path: &PathBuf, key: &[u8]| values.get([*sections.get(path)?, key].concat().as_slice()).copied();
    let url_of = |path: &PathBuf| {
        if settings.is_none() {
            return Err("Its .gitmodules is missing or cannot be read. Correct that file.".to_owned());
        }
        let url =
            value(path, b".url").ok_or("It has no URL in .gitmodules. Add one, or remove the submodule.")?;
        parent.join(&String::from_utf8_lossy(url)).map_err(|error| format!("Its URL in .gitmodules {error}."))
    };
    let wanted = gitlinks.into_iter().filter(|gitlink| value(&gitlink.path, b".update") != Some(b"none"));
    wanted.map(|gitlink| Submodule { url: url_of(&gitlink.path), gitlink }).collect()
}

/// A submodule gets the credentials of `root` only with the same transport and host, and for HTTPS the same port.
pub fn remote(root: &Remote, url: Url, id: &str) -> Result<Remote, String> {
    let credentials = root.credentials.clone().filter(|credentials| {
        credentials.host == url.host
            && match &credentials.transport {
                Some(Transport::Https(https)) => {
                    url.scheme == Scheme::Https && https.port == u32::from(url.port)
                }
                Some(Transport::Ssh(_)) => url.scheme == Scheme::Ssh,
                None => false,
            }
    });
    if url.scheme == Scheme::Ssh && credentials.is_none() {
        return Err(format!(
            "Its URL {url} needs an SSH key, and Belay has none for that host. Give it a relative URL in .gitmodules, \
             or a public one with HTTPS."
        ));
    }
    Ok(Remote { url, reference: Reference::Commit(id.to_owned()), credentials })
}

#[cfg(test)]
mod tests {
    use belay_proto::{GitCredentials, HttpsCredentials, SshCredentials};

    use super::*;

    #[test]
    fn credentials_go_only_to_the_repositorys_own_server() {
        let https = Transport::Https(HttpsCredentials { port: 443, ..HttpsCredentials::default() });
        let ssh = Transport::Ssh(SshCredentials::default());
        for (transport, url, has_credentials) in [
            (&https, "https://A.example:443/other", Some(true)),
            (&https, "https://a.example:8443/other", Some(false)),
            (&https, "https://b.example/other", Some(false)),
            (&https, "ssh://a.example:443/other", None),
            (&ssh, "ssh://a.example:2222/other", Some(true)),
            (&ssh, "https://a.example/other", Some(false)),
            (&ssh, "git@b.example:other", None),
        ] {
            let credentials = GitCredentials { host: "a.example".into(), transport: Some(transport.clone()) };
            let url = Url::parse(url).unwrap();
            let root =
                Remote { url: url.clone(), reference: Reference::Head, credentials: Some(credentials) };
            let remote = remote(&root, url, "").ok();
            assert_eq!(remote.map(|remote| remote.credentials.is_some()), has_credentials, "{}", root.url);
        }
    }
}
