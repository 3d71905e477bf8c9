//! The label selector that assigns objects to this controller.
//!
//! The shard that matches objects without labels is the default shard, whatever its selector is. So the default shard
//! keeps its Lease and its blobs when other shards are added, and its old and new replicas never lead at the same time.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::model::naming::sha256_hex;
use kube::api::ObjectMeta;
use kube::core::{Expression, Selector, SelectorExt};

const LEASE: &str = "belay-controller";

#[derive(Clone, Debug, Default)]
pub struct Shard {
    selector: Selector,
    id: Option<String>,
}

impl Shard {
    /// Accepts the syntax of `kubectl --selector`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut depth = 0_usize;
        let ends_a_term = |character| {
            match character {
                '(' => depth += 1,
                ')' => depth = depth.saturating_sub(1),
                _ => {}
            }
            character == ',' && depth == 0
        };
        let terms = text.split(ends_a_term).filter(|_| !text.trim().is_empty());
        let forms = "Use KEY, !KEY, KEY=VALUE, KEY!=VALUE, KEY in (A,B) or KEY notin (A,B), joined by commas";
        let read = |term: &str| {
            expression(term.trim()).ok_or_else(|| format!("{term:?} is not a label selector. {forms}"))
        };
        let mut expressions = terms.map(read).collect::<Result<Vec<_>, _>>()?;
        expressions.sort_by_key(Expression::to_string);
        let selector = Selector::from_iter(expressions);
        let id = (!selector.matches(&BTreeMap::new()))
            .then(|| format!("{:.12}", sha256_hex(selector.to_string())));
        Ok(Self { selector, id })
    }

    pub fn has(&self, object: &ObjectMeta) -> bool {
        self.selector.matches(object.labels.as_ref().unwrap_or(&BTreeMap::new()))
    }

    /// Absent for the default shard.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// The selector, for display. Absent for the default shard.
    pub fn name(&self) -> Option<String> {
        self.id.as_ref().map(|_| self.selector.to_string())
    }
}

pub fn lease_name(id: Option<&str>) -> String {
    id.map_or_else(|| LEASE.to_owned(), |id| format!("{LEASE}-{id}"))
}

fn expression(term: &str) -> Option<Expression> {
    if let Some((head, list)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let values = list.split(',').map(value).collect::<Option<BTreeSet<_>>>()?;
        return match head.trim_end().rsplit_once(char::is_whitespace)? {
            (name, "in") => Some(Expression::In(key(name)?, values)),
            (name, "notin") => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    if let Some((name, text)) = term.split_once("!=") {
        return Some(Expression::NotEqual(key(name)?, value(text)?));
    }
    if let Some((name, text)) = term.split_once("==").or(term.split_once('=')) {
        return Some(Expression::Equal(key(name)?, value(text)?));
    }
    match term.strip_prefix('!') {
        Some(name) => Some(Expression::DoesNotExist(key(name)?)),
        None => Some(Expression::Exists(key(term)?)),
    }
}

fn key(text: &str) -> Option<String> {
    let is_part = |part: &str| !part.is_empty() && part.chars().all(is_legal);
    text.trim().splitn(2, '/').all(is_part).then(|| text.trim().to_owned())
}

fn value(text: &str) -> Option<String> {
    text.trim().chars().all(is_legal).then(|| text.trim().to_owned())
}

fn is_legal(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.".contains(character)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the selector matches an object without labels, one labelled `a`, and one labelled `b`.
    fn has(selector: &str) -> [bool; 3] {
        let labelled = |value: &str| BTreeMap::from([("x.io/key".to_owned(), value.to_owned())]);
        let shard = Shard::parse(selector).unwrap();
        [None, Some("a"), Some("b")]
            .map(|it| shard.has(&ObjectMeta { labels: it.map(labelled), ..Default::default() }))
    }

    #[test]
    fn each_form_selects_as_kubernetes_does() {
        for (selector, expected) in [
            (" ", [true, true, true]),
            ("x.io/key", [false, true, true]),
            ("! x.io/key", [true, false, false]),
            ("x.io/key = a", [false, true, false]),
            ("x.io/key==b", [false, false, true]),
            ("x.io/key!=a", [true, false, true]),
            ("x.io/key in (a, c)", [false, true, false]),
            ("x.io/key notin(a,c), x.io/key", [false, false, true]),
        ] {
            assert_eq!(has(selector), expected, "{selector}");
        }
    }

    #[test]
    fn an_invalid_selector_is_refused_with_the_valid_forms() {
        for text in ["a in (b", "a IN (b)", "a=b,", "=b", "a b", "a=b=c", "a>1", "a/b/c", "!a=b", "a)"] {
            assert!(Shard::parse(text).unwrap_err().contains("Use KEY"), "{text}");
        }
    }

    fn lease(selector: &str) -> String {
        lease_name(Shard::parse(selector).unwrap().id())
    }

    #[test]
    fn the_default_shard_keeps_its_lease_whatever_its_selector() {
        assert_eq!(["", "!key", "key notin (a,b)"].map(lease), [LEASE; 3]);
    }

    #[test]
    fn equivalent_selectors_share_a_lease() {
        assert_eq!(lease("key in (a,b),other=c"), lease("other == c, key in (b, a)"));
        assert_eq!(lease("key=a"), format!("belay-controller-{:.12}", sha256_hex("key=a")));
    }
}
