//! The common functions of Sprig. A function that could not give exactly Sprig's result is left out, because a
//! different name would replace a resource.

mod encoding;
mod lists;
mod logic;
mod maps;
mod numbers;
mod patterns;
mod strings;

use crate::call::Function;

/// Functions whose result differs on every run. The module would always drift, and a recovery would not see the
/// crashed run's code.
const NONDETERMINISTIC: [&str; 9] =
    ["now", "ago", "uuidv4", "shuffle", "bcrypt", "htpasswd", "encryptAES", "rand", "gen"];

pub fn find(name: &str) -> Option<Function> {
    // `mustToJson` is `toJson` that reports its errors, as all do here.
    let plain = name.strip_prefix("must").and_then(|rest| rest.split_at_checked(1));
    let plain = plain.map(|(first, rest)| first.to_ascii_lowercase() + rest);
    let families =
        [strings::find, logic::find, lists::find, maps::find, numbers::find, encoding::find, patterns::find];
    families.iter().find_map(|find| find(plain.as_deref().unwrap_or(name)))
}

pub fn unknown_function_error(name: &str) -> String {
    let is_kind = |stem: &&str| {
        name.strip_prefix(stem).is_some_and(|rest| rest.chars().next().is_none_or(char::is_uppercase))
    };
    if NONDETERMINISTIC.iter().any(is_kind) {
        format!(
            "the function {name:?} would give another module on every run. Use a resource of the random, time or tls \
             provider"
        )
    } else {
        format!(
            "the function {name:?} is unknown. Use one that docs/templates.md lists, or a function of the engine"
        )
    }
}
