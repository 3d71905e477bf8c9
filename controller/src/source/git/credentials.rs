//! Reads a Secret that has the keys of Flux's GitRepository, and tolerates stray whitespace, CRLF and a byte-order mark.

use belay_proto::git_credentials::Transport;
use belay_proto::{GitCredentials, HttpsCredentials, SshCredentials};

use super::url::{Scheme, Url};
use crate::source::data::Entries;

/// Git hosts that take a token as the password accept any username with it.
const DEFAULT_USERNAME: &str = "git";
const OPENSSH_KEY: &str = "-----BEGIN OPENSSH PRIVATE KEY-----\n";
/// In base64: the format's name, and then the cipher "none".
const OPENSSH_UNENCRYPTED: &str = "b3BlbnNzaC1rZXktdjEAAAAABG5vbmU";

/// The error completes a sentence that begins with the Secret's name. It quotes no value.
pub fn read(url: &Url, entries: &Entries) -> Result<GitCredentials, String> {
    let transport = match url.scheme {
        Scheme::Https => Transport::Https(https(url.port, entries)?),
        Scheme::Ssh => Transport::Ssh(ssh(entries)?),
    };
    Ok(GitCredentials { host: url.host.clone(), transport: Some(transport) })
}

/// The values to redact from logs, status and Events.
pub fn secrets(credentials: Option<&GitCredentials>) -> Vec<String> {
    let values = match credentials.and_then(|credentials| credentials.transport.as_ref()) {
        Some(Transport::Https(https)) => vec![&https.password, &https.bearer_token],
        Some(Transport::Ssh(ssh)) => vec![&ssh.identity],
        None => Vec::new(),
    };
    values.into_iter().filter(|value| !value.is_empty()).cloned().collect()
}

pub fn has_ca(credentials: Option<&GitCredentials>) -> bool {
    let transport = credentials.and_then(|credentials| credentials.transport.as_ref());
    matches!(transport, Some(Transport::Https(https)) if !https.authority.is_empty())
}

fn https(port: u16, entries: &Entries) -> Result<HttpsCredentials, String> {
    let username = line(entries, "username")?;
    let password = line(entries, "password")?;
    let bearer_token = line(entries, "bearerToken")?;
    let authority = file(entries, "ca.crt")?.or(file(entries, "caFile")?);
    let error = match (&username, &password, &bearer_token, &authority) {
        (_, Some(_), Some(_), _) => "has both password and bearerToken. Remove one",
        (Some(_), None, None, _) => {
            "has a username but no password. Add the password or the token as password"
        }
        (_, None, None, None) => "has none of password, bearerToken and ca.crt. Add one, or use an SSH URL",
        (.., Some(pem)) if !pem.contains("-----BEGIN CERTIFICATE-----") => {
            "has a ca.crt or caFile that is not in PEM form. Convert it"
        }
        _ => {
            return Ok(HttpsCredentials {
                port: port.into(),
                username: username.unwrap_or_else(|| DEFAULT_USERNAME.to_owned()),
                password: password.unwrap_or_default(),
                bearer_token: bearer_token.unwrap_or_default(),
                authority: authority.unwrap_or_default(),
            });
        }
    };
    Err(error.to_owned())
}

fn ssh(entries: &Entries) -> Result<SshCredentials, String> {
    let identity =
        file(entries, "identity")?.ok_or("has no identity. Add the private key under that name")?;
    if !identity.contains("PRIVATE KEY-----\n") {
        return Err(
            "has an identity that is not a private key. Give the whole file, with its line breaks".into()
        );
    }
    let openssh_body = identity.split_once(OPENSSH_KEY).map(|(_, body)| body);
    if openssh_body.map_or(identity.contains("ENCRYPTED"), |body| !body.starts_with(OPENSSH_UNENCRYPTED)) {
        return Err(
            "has an identity with a passphrase, which Belay cannot use. Remove it with ssh-keygen -p".into(),
        );
    }
    let known_hosts = file(entries, "known_hosts")?
        .ok_or("has no known_hosts. Add the server's keys under that name, as ssh-keyscan prints them")?;
    Ok(SshCredentials { identity, known_hosts })
}

/// A blank value counts as absent.
fn text<'a>(entries: &'a Entries, key: &str) -> Result<Option<&'a str>, String> {
    let bytes = entries.get(key).map_or(&[][..], Vec::as_slice);
    let text =
        str::from_utf8(bytes).map_err(|_| format!("has a key {key:?} that is not UTF-8. Convert it"))?;
    Ok(Some(text.trim_start_matches('\u{feff}').trim()).filter(|text| !text.is_empty()))
}

/// A line break would add a header to the request, or a field to git's credentials.
fn line(entries: &Entries, key: &str) -> Result<Option<String>, String> {
    match text(entries, key)? {
        Some(text) if text.contains(char::is_control) => Err(format!(
            "has a key {key:?} with a line break or another control character inside. Remove that"
        )),
        text => Ok(text.map(str::to_owned)),
    }
}

/// ssh refuses a key with CRLF, with indented lines or without a final newline.
fn file(entries: &Entries, key: &str) -> Result<Option<String>, String> {
    Ok(text(entries, key)?.map(|text| text.lines().flat_map(|line| [line.trim(), "\n"]).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HTTPS: &str = "https://a.example/repo";
    const SSH: &str = "git@a.example:repo";

    fn transport(url: &str, pairs: &[(&str, &str)]) -> Result<Transport, String> {
        let entries = pairs.iter().map(|(key, value)| (key.to_string(), value.as_bytes().to_vec())).collect();
        read(&Url::parse(url).unwrap(), &entries).map(|credentials| credentials.transport.unwrap())
    }

    fn key(body: &str) -> String {
        format!("{OPENSSH_KEY}{body}\n-----END OPENSSH PRIVATE KEY-----\n")
    }

    #[test]
    fn pasted_values_are_normalised() {
        let identity = key(OPENSSH_UNENCRYPTED);
        let pasted = format!("\u{feff}{}", identity.trim_end().replace('\n', "\r\n  "));
        assert_eq!(
            transport(SSH, &[("identity", &pasted), ("known_hosts", "a b\r\nc d")]),
            Ok(Transport::Ssh(SshCredentials { identity, known_hosts: "a b\nc d\n".into() }))
        );
        let login =
            HttpsCredentials { port: 443, username: "git".into(), password: "t k".into(), ..<_>::default() };
        assert_eq!(
            transport(HTTPS, &[("password", "\u{feff}t k\r\n"), ("bearerToken", "\n")]),
            Ok(Transport::Https(login))
        );
    }

    #[test]
    fn the_error_for_an_unusable_secret_names_the_cause_and_no_value() {
        let plain = key(OPENSSH_UNENCRYPTED);
        let encrypted = key("b3BlbnNzaC1rZXktdjEAAAAACmFlczI1Ni1jdHI");
        let cases = [
            (HTTPS, &[("token", "hidden")][..], "none of password"),
            (HTTPS, &[("username", "hidden")], "no password"),
            (HTTPS, &[("password", "hidden"), ("bearerToken", "hidden")], "both"),
            (HTTPS, &[("bearerToken", "hidden\nHost: b.example")], "line break"),
            (HTTPS, &[("caFile", "hidden")], "PEM"),
            (SSH, &[("password", "hidden")], "no identity"),
            (SSH, &[("identity", "ssh-ed25519 hidden")], "not a private key"),
            (SSH, &[("identity", &encrypted)], "passphrase"),
            (SSH, &[("identity", "-----BEGIN ENCRYPTED PRIVATE KEY-----\nhidden")], "passphrase"),
            (SSH, &[("identity", &plain)], "no known_hosts"),
        ];
        for (url, pairs, words) in cases {
            let error = transport(url, pairs).unwrap_err();
            assert!(error.contains(words) && !error.contains("hidden"), "{error}");
        }
    }
}
