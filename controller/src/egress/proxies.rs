//! The proxies that the controller's environment names. Only this module decides which requests use a proxy, for both
//! reqwest and git, because a request that unexpectedly bypassed the proxy would also bypass the address check.

use std::fmt;

use anyhow::{Context, Result};
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::Url;

use super::rule::normalize_host;

pub struct Proxies {
    http: Option<Url>,
    https: Option<Url>,
    /// Matches every host that NO_PROXY does not name.
    unless_exempt: Matcher,
}

impl Proxies {
    pub fn new(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let given = |name: &str| {
            let spellings = [name.to_owned(), name.to_lowercase()];
            spellings.iter().filter_map(|name| variable(name)).find(|value| !value.trim().is_empty())
        };
        let proxy = |name: &str| {
            let parse = |text: String| {
                let url = Url::parse(&if text.contains("://") { text } else { format!("http://{text}") });
                // The value is not quoted, as it may hold a password.
                url.ok()
                    .filter(Url::has_host)
                    .with_context(|| format!("{name} must be a URL such as http://proxy.example:3128"))
            };
            given(name).map(parse).transpose()
        };
        Ok(Self {
            http: proxy("HTTP_PROXY")?,
            https: proxy("HTTPS_PROXY")?,
            unless_exempt: Matcher::builder()
                .all("http://any")
                .no(given("NO_PROXY").unwrap_or_default())
                .build(),
        })
    }

    pub fn for_url(&self, url: &Url) -> Option<&Url> {
        let proxy = if url.scheme() == "https" { &self.https } else { &self.http };
        let origin = format!("http://{}/", url.host_str()?).parse();
        proxy.as_ref().filter(|_| origin.is_ok_and(|origin| self.unless_exempt.intercept(&origin).is_some()))
    }

    pub fn has_host(&self, name: &str) -> bool {
        self.http
            .iter()
            .chain(&self.https)
            .filter_map(Url::domain)
            .any(|own| normalize_host(own) == normalize_host(name))
    }
}

/// A proxy's URL may hold a password.
impl fmt::Debug for Proxies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxies").finish_non_exhaustive()
    }
}
