//! Which providers may be cached.
//!
//! Nothing in the protocol says whether a provider reads a file or asks a server to build its schema or to validate its
//! configuration. So only those are cached that are known not to.

/// More source addresses, separated by commas.
const VARIABLE: &str = "BELAY_CACHED_PROVIDERS";
const KNOWN: [&str; 6] = [
    "hashicorp/aws",
    "hashicorp/kubernetes",
    "hashicorp/local",
    "hashicorp/null",
    "hashicorp/random",
    "hashicorp/time",
];

/// `source` is `HOST/NAMESPACE/TYPE`.
pub fn is_cached(source: &str) -> bool {
    is_listed(source, &std::env::var(VARIABLE).unwrap_or_default())
}

pub fn is_known(source: &str) -> bool {
    is_listed(source, "")
}

/// As in a module, an address without a host is in the engine's own registry.
fn is_listed(source: &str, more: &str) -> bool {
    let short = crate::providers::public_name(source);
    let mut listed = KNOWN.into_iter().chain(more.split([',', ' ', '\n', '\r']));
    listed.any(|it| [Some(source), short].into_iter().flatten().any(|name| name.eq_ignore_ascii_case(it)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_counts_only_in_the_engines_own_registries() {
        assert!(is_listed("registry.opentofu.org/hashicorp/aws", ""));
        assert!(!is_listed("example.com/hashicorp/aws", ""));
        assert!(!is_listed("registry.terraform.io/someone/aws", ""));
    }

    #[test]
    fn a_user_can_list_more() {
        let more = "Example.com/a/b, hashicorp/google,\r\n";
        assert!(
            is_listed("example.com/a/b", more) && is_listed("registry.terraform.io/hashicorp/google", more)
        );
        assert!(!is_listed("example.com/a/bc", more));
    }
}
