//! git's settings for one HTTPS host.

use std::ffi::OsString;
use std::io;

use belay_proto::HttpsCredentials;

use crate::{Folder, OtherSettings, PRIVATE_FILE, config_string, shell_word};

/// The variable in which git passes `-c` to its children. Unlike GIT_CONFIG_COUNT, it works with old versions of git.
const SETTINGS_VARIABLE: &str = "GIT_CONFIG_PARAMETERS";

/// Returns the environment variable that makes git include the settings.
pub fn configure(
    folder: &Folder,
    host: &str,
    credentials: &HttpsCredentials,
    others: OtherSettings,
) -> io::Result<(&'static str, OsString)> {
    let HttpsCredentials { port, username, password, bearer_token, authority } = credentials;
    let origin = config_string(&format!("https://{host}:{port}"));
    let mut config = String::new();
    let mut set = |section: &str, key: &str, value: &str| {
        config.push_str(&format!("[{section} {origin}]\n{key} = {}\n", config_string(value)));
    };
    if !password.is_empty() {
        let login =
            folder.write("login", PRIVATE_FILE, format!("username={username}\npassword={password}\n"))?;
        // The empty helper drops any other, which might store the password.
        set("credential", "helper", "");
        set(
            "credential",
            "helper",
            &format!("!f() {{ test \"$1\" != get || cat {}; }}; f", shell_word(&login)),
        );
    }
    if !bearer_token.is_empty() {
        set("http", "extraHeader", &format!("Authorization: Bearer {bearer_token}"));
    }
    if !password.is_empty() || !bearer_token.is_empty() {
        // After a redirect, git sends its later requests to the new host, with the same headers and curl handle.
        set("http", "followRedirects", "false");
    }
    if !authority.is_empty() {
        set("http", "sslCAInfo", &folder.write("ca.crt", PRIVATE_FILE, authority)?);
    }
    let include = shell_word(&format!("include.path={}", folder.write("gitconfig", PRIVATE_FILE, config)?));
    let earlier = std::env::var(SETTINGS_VARIABLE).ok().filter(|_| others == OtherSettings::Kept);
    Ok((SETTINGS_VARIABLE, format!("{} {include}", earlier.unwrap_or_default()).trim_start().into()))
}
