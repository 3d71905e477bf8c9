//! A request, parsed from its URL.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, request};
use serde_json::{Value, json};

use crate::Object;

/// Names an object. The namespace or the name is empty where a URL has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// The plural name, without the API group.
    pub resource: String,
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(resource: &str, namespace: &str, name: &str) -> Self {
        Self { resource: resource.to_owned(), namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn namespace(name: &str) -> Self {
        Self::new("namespaces", "", name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.resource, self.namespace, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Replace,
    Patch,
    Delete,
    DeleteCollection,
}

impl Verb {
    pub fn is_write(self) -> bool {
        !matches!(self, Self::Get | Self::List | Self::Watch)
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub verb: Verb,
    /// For a create, the name is the one in the body.
    pub key: Key,
    /// Whether the request is for the status subresource.
    pub is_status: bool,
    pub is_metadata_only: bool,
    pub content_type: String,
    pub query: BTreeMap<String, String>,
    pub body: Value,
}

impl Request {
    pub(crate) fn parse(head: &request::Parts, body: &[u8]) -> Option<Self> {
        let segments: Vec<&str> = head.uri.path().split('/').skip(1).collect();
        let (["api", _, path @ ..] | ["apis", _, _, path @ ..]) = segments.as_slice() else { return None };
        let (namespace, path) = match path {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", path),
        };
        let (resource, name) = match path {
            [resource] => (*resource, ""),
            [resource, name] | [resource, name, "status"] => (*resource, *name),
            _ => return None,
        };
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let query: BTreeMap<String, String> = query.into_owned().collect();
        let verb = match head.method {
            Method::GET if query.contains_key("watch") => Verb::Watch,
            Method::GET if name.is_empty() => Verb::List,
            Method::GET => Verb::Get,
            Method::POST => Verb::Create,
            Method::PUT => Verb::Replace,
            Method::PATCH => Verb::Patch,
            Method::DELETE if name.is_empty() => Verb::DeleteCollection,
            Method::DELETE => Verb::Delete,
            _ => return None,
        };
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let name =
            if verb == Verb::Create { body["metadata"]["name"].as_str().unwrap_or_default() } else { name };
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        Some(Self {
            verb,
            key: Key::new(resource, namespace, name),
            is_status: path.len() == 3,
            is_metadata_only: header(ACCEPT).contains("as=PartialObjectMetadata"),
            content_type: header(CONTENT_TYPE).to_owned(),
            query,
            body,
        })
    }

    /// A parameter of the query, or the empty string.
    pub fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    /// The form of `object` that this request asks for.
    pub(crate) fn project(&self, object: &Object) -> Object {
        if !self.is_metadata_only {
            return Arc::clone(object);
        }
        let mut partial = json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata"});
        partial["metadata"] = object["metadata"].clone();
        Arc::new(partial)
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.verb, self.key)?;
        if self.is_status {
            f.write_str("/status")?;
        }
        if let Some(selector) = self.query.get("labelSelector") {
            write!(f, " {selector}")?;
        }
        Ok(())
    }
}
