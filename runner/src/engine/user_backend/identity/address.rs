//! Normalizes URLs and paths, and removes credentials from them.

use reqwest::Url;

/// A parameter whose name contains one of these words is a credential.
const CREDENTIAL_WORDS: [&str; 12] = [
    "token",
    "secret",
    "passw",
    "credential",
    "signature",
    "auth",
    "apikey",
    "accesskey",
    "privatekey",
    "user",
    "xamz",
    "xgoog",
];
/// A parameter with exactly one of these names is a credential. Most are the fields of an Azure shared access
/// signature.
const CREDENTIAL_NAMES: [&str; 19] = [
    "pass", "pwd", "jwt", "code", "expires", "sig", "se", "st", "sp", "spr", "sr", "sv", "sip", "skoid",
    "sktid", "skt", "ske", "sks", "skv",
];

/// The parts of a URL, in which the scheme may be missing.
pub struct Address<'a> {
    scheme: &'a str,
    pub user: &'a str,
    /// Includes the port.
    pub host: &'a str,
    pub path: &'a str,
    query: &'a str,
}

impl<'a> Address<'a> {
    /// Unlike a URL parser it accepts any text, as the backends differ in what they accept.
    pub fn split(text: &'a str) -> Self {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("", text.trim()));
        let (rest, _fragment) = rest.split_once('#').unwrap_or((rest, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (credentials, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, _password) = credentials.split_once(':').unwrap_or((credentials, ""));
        Self { scheme, user, host, path, query }
    }

    /// The scheme is left out, so that turning on TLS does not change a state's identity.
    pub fn host_and_path(&self) -> String {
        let default_port = if self.scheme.eq_ignore_ascii_case("http") { ":80" } else { ":443" };
        let host = self.host.strip_suffix(default_port).unwrap_or(self.host).to_lowercase();
        format!("{host}/{}", self.path).trim_end_matches('/').to_owned()
    }

    pub fn parameters(&self) -> Vec<(String, String)> {
        let url = Url::parse(&format!("query:?{}", self.query));
        url.map(|url| url.query_pairs().into_owned().collect()).unwrap_or_default()
    }

    /// The parameters that may select a state, sorted.
    pub fn query_without_credentials(&self) -> String {
        let kept = self.parameters().into_iter().filter(|(name, _)| !is_credential(name));
        let mut kept: Vec<String> = kept.map(|(name, value)| format!("{name}={value}")).collect();
        kept.sort();
        kept.join("&")
    }
}

pub fn is_credential(name: &str) -> bool {
    let name = name.to_lowercase().replace(['_', '-'], "");
    CREDENTIAL_NAMES.contains(&name.as_str()) || CREDENTIAL_WORDS.iter().any(|word| name.contains(word))
}

/// Empty for an endpoint under one of the vendor's own domains, which all lead to the same buckets.
pub fn custom_endpoint(endpoint: Option<String>, vendor_domains: &[&str]) -> String {
    let host_and_path = Address::split(&endpoint.unwrap_or_default()).host_and_path();
    let host = host_and_path.split('/').next().unwrap_or_default();
    let is_vendors = vendor_domains.iter().any(|domain| host.ends_with(domain));
    if is_vendors { String::new() } else { host_and_path }
}

/// Joins the parts of an object's name as the backends do, without empty segments and dots.
pub fn join(parts: &[&str]) -> String {
    let mut segments = Vec::new();
    for segment in parts.iter().flat_map(|part| part.split('/')) {
        match segment {
            "" | "." => {}
            ".." if segments.last().is_some_and(|last| *last != "..") => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    segments.join("/")
}
