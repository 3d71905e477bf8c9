//! Versioned JSON documents, one to a Secret.

use std::collections::BTreeMap;

use belay_core::model::api_error::has_reason;
use belay_core::model::{Error, History, NextRecord, Record, ReleaseCheck, Result, StateOwner};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, ListParams, ObjectMeta, PostParams, Preconditions};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::{NOT_FOUND, create, ignore_status};
use crate::{Age, Clock, KIND_LABEL};

const CONTENT_KEY: &str = "document";
const FORMAT_KEY: &str = "format";
const PAGE_SIZE: u32 = 200;

pub trait Document: Serialize + DeserializeOwned {
    const KIND: &str;
    /// Increase this with any change that an older controller would misread.
    const FORMAT: u32;
    /// The oldest format that a release has written. Every format from this one on decodes.
    const OLDEST_FORMAT: u32 = 1;

    /// Brings a document that was stored in `format` up to date.
    fn migrate(&mut self, _format: u32) {}
}

impl Document for Record {
    const KIND: &str = "record";
    /// Format 4 adds inline blobs.
    const FORMAT: u32 = 4;
    const OLDEST_FORMAT: u32 = 3;

    fn migrate(&mut self, format: u32) {
        if format == 3 {
            self.release_check = Some(ReleaseCheck::InputsAndProviders);
        }
    }
}

impl Document for History {
    const KIND: &str = "state";
    const FORMAT: u32 = 1;
}

impl Document for StateOwner {
    const KIND: &str = "owner";
    const FORMAT: u32 = 1;
}

/// A document that the shell may change directly. A [`Record`] is not editable, because only the core changes it.
pub trait Editable: Document + Clone {}

impl Editable for History {}
impl Editable for StateOwner {}

/// A document as it was read. Saving fails with a conflict if it has changed since.
pub struct Versioned<T> {
    pub value: T,
    pub age: Age,
    name: String,
    resource_version: Option<String>,
}

impl<T: Document> Versioned<T> {
    /// For a document that is known to have this resource version, or not to exist.
    pub fn assumed(key: &str, value: T, resource_version: Option<String>) -> Self {
        Self { value, age: Age::default(), name: secret_name::<T>(key), resource_version }
    }

    /// `None` if the document does not exist.
    pub fn resource_version(&self) -> Option<&str> {
        self.resource_version.as_deref()
    }
}

#[derive(Clone)]
pub struct DocumentStore {
    pub secrets: Api<Secret>,
    pub clock: Clock,
}

impl DocumentStore {
    pub async fn load<T: Document>(&self, key: &str, blank: impl FnOnce() -> T) -> Result<Versioned<T>> {
        match self.secrets.get(&secret_name::<T>(key)).await {
            Ok(secret) => decode(&secret),
            Err(error) if has_reason(&error, NOT_FOUND) => Ok(Versioned::assumed(key, blank(), None)),
            Err(error) => Err(error.into()),
        }
    }

    /// The one function that writes a record. `stored` is changed only if the write succeeds.
    pub async fn save_record(&self, stored: &mut Versioned<Record>, next: NextRecord) -> Result<()> {
        self.write(stored, next.into_record()).await
    }

    /// `stored` is changed only if the write succeeds.
    pub async fn update<T: Editable>(
        &self,
        stored: &mut Versioned<T>,
        change: impl FnOnce(&mut T),
    ) -> Result<()> {
        let mut value = stored.value.clone();
        change(&mut value);
        self.write(stored, value).await
    }

    async fn write<T: Document>(&self, stored: &mut Versioned<T>, value: T) -> Result<()> {
        let mut secret = Secret {
            metadata: ObjectMeta {
                name: Some(stored.name.clone()),
                resource_version: stored.resource_version.clone(),
                labels: Some(BTreeMap::from([(KIND_LABEL.to_owned(), T::KIND.to_owned())])),
                ..ObjectMeta::default()
            },
            data: Some(BTreeMap::from([
                (FORMAT_KEY.to_owned(), ByteString(T::FORMAT.to_string().into_bytes())),
                (CONTENT_KEY.to_owned(), ByteString(serde_json::to_vec(&value).map_err(Error::other)?)),
            ])),
            ..Secret::default()
        };
        stored.age.annotate(&mut secret.metadata, self.clock.now());
        let saved = match stored.resource_version {
            Some(_) => match self.secrets.replace(&stored.name, &PostParams::default(), &secret).await {
                // Someone has deleted it since it was read.
                Err(error) if has_reason(&error, NOT_FOUND) => return Err(Error::Conflict),
                saved => saved?,
            },
            None => create(&self.secrets, &secret).await?,
        };
        stored.value = value;
        stored.resource_version = saved.resource_version();
        stored.age = Age::of(&saved.metadata);
        Ok(())
    }

    pub async fn delete<T>(&self, stored: &Versioned<T>) -> Result<()> {
        if stored.resource_version.is_some() {
            let unchanged = Preconditions { resource_version: stored.resource_version.clone(), uid: None };
            ignore_status(
                NOT_FOUND,
                self.secrets.delete(&stored.name, &DeleteParams::default().preconditions(unchanged)).await,
            )?;
        }
        Ok(())
    }

    /// Visits every document of a kind, a page at a time.
    pub async fn for_each<T: Document>(&self, mut visit: impl FnMut(Versioned<T>)) -> Result<()> {
        let mut params = ListParams::default().labels(&format!("{KIND_LABEL}={}", T::KIND)).limit(PAGE_SIZE);
        loop {
            let page = self.secrets.list(&params).await?;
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

fn secret_name<T: Document>(key: &str) -> String {
    format!("belay-{}-{key}", T::KIND)
}

fn decode<T: Document>(secret: &Secret) -> Result<Versioned<T>> {
    let name = secret.name_any();
    let field =
        |key: &str| secret.data.as_ref().and_then(|data| data.get(key)).map_or(&[][..], |bytes| &bytes.0);
    let format = String::from_utf8_lossy(field(FORMAT_KEY));
    let Some(format) = format.parse().ok().filter(|format| (T::OLDEST_FORMAT..=T::FORMAT).contains(format))
    else {
        return Err(Error::other(format!(
            "the Secret {name} has format {format:?} and this controller reads up to {}; run the release that wrote it",
            T::FORMAT
        )));
    };
    let damaged = |error| Error::other(format!("the Secret {name} is damaged: {error}"));
    let mut value: T = serde_json::from_slice(field(CONTENT_KEY)).map_err(damaged)?;
    value.migrate(format);
    Ok(Versioned { value, age: Age::of(&secret.metadata), name, resource_version: secret.resource_version() })
}
