//! Turns the stderr of a failed git command into a message with the cause and the fix.

use belay_proto::shorten;

use super::process::{MAX_MEMORY_MIB, MAX_PACK_MIB};

const MAX_QUOTE_BYTES: usize = 600;
/// ssh's warning of a changed host key has a dozen lines before those that matter.
const QUOTED_LINES: usize = 4;
/// git ends every failure of ssh with these.
const BOILERPLATE: [&str; 3] =
    ["Could not read from remote", "Please make sure you", "and the repository exists"];

/// `secrets` are redacted, because a server can repeat what it was sent.
pub fn explain(stderr: &str, secrets: &[String]) -> String {
    let redacted = belay_redact::redact(stderr, secrets);
    let mut lines: Vec<&str> = redacted
        .split(char::is_control)
        .map(str::trim)
        .filter(|line| !line.is_empty() && !BOILERPLATE.iter().any(|words| line.contains(words)))
        .collect();
    lines.drain(..lines.len().saturating_sub(QUOTED_LINES));
    format!("{} git said: {}", advice(stderr), shorten(without_time(&lines.join(" ")), MAX_QUOTE_BYTES))
}

pub fn is_redirect(stderr: &str) -> bool {
    stderr.contains("error: 30")
}

/// curl mentions how long it tried, which would make each retry a new message, and so a new Event.
fn without_time(text: &str) -> String {
    let parts = text.split_once(" after ").and_then(|(head, rest)| {
        Some((head, rest.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix(" ms")?))
    });
    parts.map_or_else(|| text.to_owned(), |(head, tail)| format!("{head}{tail}"))
}

fn advice(stderr: &str) -> String {
    let stderr = stderr.to_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| stderr.contains(phrase));
    let advice = if mentions(&["host identification has changed"]) {
        "The server's host key is not the one in known_hosts. If it was replaced on purpose, update the Secret."
    } else if mentions(&["host key verification failed"]) {
        "The server's host key is not in known_hosts. Add it to the Secret, as [HOST]:PORT unless the port is 22."
    } else if mentions(&["load key"]) {
        "ssh cannot read the Secret's identity. Give the whole private key, in OpenSSH or PEM form."
    } else if mentions(&["permission denied ("]) {
        "The server refused the key. Add the public key as a deploy key with read access, or correct the Secret's identity."
    } else if mentions(&["authentication failed", "could not read username", "error: 401", "error: 403"]) {
        "The server refused access. Give a valid password or bearerToken in the Secret of spec.module.git.secretRef."
    } else if is_redirect(&stderr) {
        "The server redirects, and Belay follows no redirect. Use the final URL, which often ends in .git."
    } else if mentions(&["certificate"]) {
        "The server's certificate is not trusted. Check the host's name, or give its CA as the Secret's ca.crt."
    } else if mentions(&["file too large", "out of memory"]) {
        return format!(
            "It needs more than git may use: a download of {MAX_PACK_MIB} MiB, and {MAX_MEMORY_MIB} MiB of memory. \
             Move large files out of it."
        );
    } else if mentions(&["' not found", "repository not found", "does not appear to be a git repository"]) {
        "The server has no such repository, or hides it from these credentials. Check the URL and the Secret."
    } else if mentions(&["git: not found", "cannot run ssh"]) {
        "The controller's image lacks git or ssh. Use one that has both."
    } else {
        "Check the URL, and that the controller's pod can reach the server."
    };
    advice.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_failure_has_the_same_message() {
        let after = |ms: u32| explain(&format!("Failed to connect to a port 1 after {ms} ms: refused"), &[]);
        assert_eq!(after(0), after(12));
    }

    #[test]
    fn a_password_is_masked_in_a_header_and_in_a_url_that_the_server_repeats() {
        let stderr = "remote: bad header Basic Z2l0OnAmc3M/d29yZA== for /login?p=p%26ss%3Fword";
        let message = explain(stderr, &["p&ss?word".to_owned()]);
        assert!(message.ends_with("Basic Z2l0O(redacted)== for /login?p=(redacted)"), "{message}");
    }

    #[test]
    fn the_quote_is_short_on_one_line_and_free_of_secrets() {
        let stderr = format!(
            "{}remote: hunter2 has\x1b expired\r\nfatal: Authentication failed\n\
             fatal: Could not read from remote repository.\n\n",
            "remote: banner\n".repeat(100)
        );
        let message = explain(&stderr, &["hunter2".to_owned()]);
        assert!(message.starts_with("The server refused access."), "{message}");
        assert!(
            message.ends_with(
                "said: remote: banner remote: (redacted) has expired fatal: Authentication failed"
            ),
            "{message}"
        );
        assert!(explain(&"é".repeat(10_000), &[]).len() < 2 * MAX_QUOTE_BYTES);
    }
}
