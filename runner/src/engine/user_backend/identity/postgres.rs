//! Where the `pg` backend keeps a state. Its connection string is a URL or a list of `name=value`.

use super::address::Address;
use super::{Parts, Settings};

pub fn locate(settings: &Settings<'_>, workspace: &str) -> Parts {
    let given = parameters(&settings.or("conn_str", &["PG_CONN_STR"], ""));
    let get = |name: &str, variable: &str| {
        let last = given.iter().rev().find(|(key, value)| key == name && !value.is_empty());
        last.map(|(_, value)| value.clone()).or_else(|| settings.variable(&[variable]))
    };
    let host = get("host", "PGHOST").unwrap_or_else(|| "localhost".to_owned());
    let host =
        if host.starts_with('/') { host.trim_end_matches('/').to_owned() } else { host.to_lowercase() };
    // The database defaults to the user's name.
    let database = get("dbname", "PGDATABASE").or_else(|| get("user", "PGUSER"));
    // An engine that lacks this setting ignores its variable.
    let table = settings.value("table_name").and_then(|_| settings.get("table_name", &["PG_TABLE_NAME"]));
    vec![
        ("host", host),
        ("port", get("port", "PGPORT").filter(|port| port != "5432").unwrap_or_default()),
        ("database", database.unwrap_or_default()),
        ("schema", settings.or("schema_name", &["PG_SCHEMA_NAME"], "terraform_remote_state")),
        ("table", table.filter(|table| table != "states").unwrap_or_default()),
        ("workspace", workspace.to_owned()),
    ]
}

/// If a parameter is repeated, the last one wins.
fn parameters(connection: &str) -> Vec<(String, String)> {
    if !["postgres://", "postgresql://"].iter().any(|scheme| connection.starts_with(scheme)) {
        return keywords(connection);
    }
    let url = Address::split(connection);
    let with_port = url.host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
    let (host, port) = with_port.unwrap_or((url.host, ""));
    let named =
        [("host", host.trim_matches(['[', ']'])), ("port", port), ("user", url.user), ("dbname", url.path)];
    let named = named.map(|(name, value)| (name.to_owned(), value.to_owned()));
    named.into_iter().chain(url.parameters()).collect()
}

fn keywords(mut text: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    while let Some((name, rest)) = text.split_once('=') {
        let rest = rest.trim_start();
        let is_quoted = rest.starts_with('\'');
        let mut characters = rest.strip_prefix('\'').unwrap_or(rest).chars();
        let mut value = String::new();
        while let Some(character) = characters.next() {
            match character {
                '\\' => value.extend(characters.next()),
                '\'' if is_quoted => break,
                _ if character.is_whitespace() && !is_quoted => break,
                _ => value.push(character),
            }
        }
        found.push((name.trim().to_owned(), value));
        text = characters.as_str();
    }
    found
}
