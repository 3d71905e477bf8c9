//! Versioned JSON documents, one to a Secret.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, ListParams, ObjectMeta, PostParams, Preconditions};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::KIND_LABEL;
use super::vault::Age;
use crate::problem::{NOT_FOUND, create, has_reason, tolerate};

const CONTENT_KEY: &str = "document";
const FORMAT_KEY: &str = "format";
const PAGE_SIZE: u32 = 200;

pub trait Document: Serialize + DeserializeOwned {
    const KIND: &str;
    /// Raised with any change that an older controller would misread. Each earlier format still decodes.
    const FORMAT: u32;
}

/// A document as it was read. Saving fails with a conflict if it has changed since.
pub struct Stored<T> {
    pub value: T,
    pub age: Age,
    name: String,
    resource_version: Option<String>,
}

#[derive(Clone)]
pub struct Documents(pub Api<Secret>);

impl Documents {
    pub async fn load<T: Document>(&self, key: &str, blank: impl FnOnce() -> T) -> Result<Stored<T>> {
        let name = format!("belay-{}-{key}", T::KIND);
        match self.0.get(&name).await {
            Ok(secret) => decode(&secret),
            Err(error) if has_reason(&error, NOT_FOUND) => {
                Ok(Stored { value: blank(), age: Age::default(), name, resource_version: None })
            }
            Err(error) => Err(error.into()),
        }
    }

    /// `stored` is changed only if the write succeeds.
    pub async fn update<T: Document + Clone>(
        &self,
        stored: &mut Stored<T>,
        change: impl FnOnce(&mut T),
    ) -> Result<()> {
        let mut value = stored.value.clone();
        change(&mut value);
        let mut secret = Secret {
            metadata: ObjectMeta {
                name: Some(stored.name.clone()),
                resource_version: stored.resource_version.clone(),
                labels: Some(BTreeMap::from([(KIND_LABEL.to_owned(), T::KIND.to_owned())])),
                ..ObjectMeta::default()
            },
            data: Some(BTreeMap::from([
                (FORMAT_KEY.to_owned(), ByteString(T::FORMAT.to_string().into_bytes())),
                (CONTENT_KEY.to_owned(), ByteString(serde_json::to_vec(&value)?)),
            ])),
            ..Secret::default()
        };
        stored.age.annotate(&mut secret.metadata, Timestamp::now());
        let saved = match stored.resource_version {
            Some(_) => self.0.replace(&stored.name, &PostParams::default(), &secret).await?,
            None => create(&self.0, &secret).await?,
        };
        (stored.value, stored.resource_version) = (value, saved.resource_version());
        stored.age = Age::of(&saved.metadata);
        Ok(())
    }

    pub async fn delete<T>(&self, stored: &Stored<T>) -> Result<()> {
        if stored.resource_version.is_some() {
            let unchanged = Preconditions { resource_version: stored.resource_version.clone(), uid: None };
            tolerate(
                NOT_FOUND,
                self.0.delete(&stored.name, &DeleteParams::default().preconditions(unchanged)).await,
            )?;
        }
        Ok(())
    }

    /// Visits every document of a kind, a page at a time.
    pub async fn for_each<T: Document>(&self, mut visit: impl FnMut(Stored<T>)) -> Result<()> {
        let mut params = ListParams::default().labels(&format!("{KIND_LABEL}={}", T::KIND)).limit(PAGE_SIZE);
        loop {
            let page = self.0.list(&params).await?;
            for secret in &page.items {
                visit(decode(secret)?);
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }
}

fn decode<T: Document>(secret: &Secret) -> Result<Stored<T>> {
    let name = secret.name_any();
    let field =
        |key: &str| secret.data.as_ref().and_then(|data| data.get(key)).map_or(&[][..], |bytes| &bytes.0);
    let format = String::from_utf8_lossy(field(FORMAT_KEY));
    ensure!(
        format.parse().is_ok_and(|format| (1..=T::FORMAT).contains(&format)),
        "the Secret {name} has format {format:?} and this controller reads up to {}; run the release that wrote it",
        T::FORMAT
    );
    let value = serde_json::from_slice(field(CONTENT_KEY))
        .with_context(|| format!("the Secret {name} is damaged"))?;
    Ok(Stored { value, age: Age::of(&secret.metadata), name, resource_version: secret.resource_version() })
}
