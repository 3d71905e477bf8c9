//! Reads and writes the state's Secret.

use anyhow::Result;
use belay_api::Reason;
use belay_proto::Blob;
use bytes::Bytes;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, ObjectMeta, PostParams};
use kube::{Client, ResourceExt};
use serde::Deserialize;

use super::history::Kept;
use super::{History, Location, State};
use crate::gzip;
use crate::problem::Problem;
use crate::store::document::{Documents, Stored};
use crate::store::vault::Vault;

const STATE_KEY: &str = "tfstate";
const MAX_SECRET_BYTES: usize = 1 << 20;

/// Stands in the Secret for a state that does not fit. OpenTofu reads one Secret only and takes a missing one
/// for an empty state, so the marker has a format version that makes any engine fail.
#[derive(Deserialize)]
struct Marker {
    belay_state_sha256: String,
}

fn marker_for(state: &State) -> Bytes {
    let note = "This state is larger than a Secret. Belay keeps it in its own namespace.";
    serde_json::json!({ "version": 1_000_001, "note": note, "belay_state_sha256": state.sha256 })
        .to_string()
        .into()
}

#[derive(Debug, PartialEq, Eq)]
pub enum Commit {
    Done,
    /// The Secret was changed or removed under our lock. The new state is in the history only.
    Overtaken,
}

#[derive(Clone)]
pub struct States {
    pub client: Client,
    pub documents: Documents,
    pub vault: Vault,
}

impl States {
    /// Fails with a [`Problem`] if the Secret holds something other than a state.
    pub async fn read(&self, location: &Location) -> Result<Option<State>> {
        let secret = self.api(location).get_opt(&location.secret_name()).await?;
        self.state_in(location, secret.as_ref()).await
    }

    /// Whether `stored` is what a run that started from `base` may expect: that, or a write under its own lock.
    pub async fn is_expected(
        &self,
        location: &Location,
        stored: Option<&State>,
        base: Option<&str>,
        lock_id: &str,
    ) -> Result<bool> {
        let stored = stored.map(|state| state.sha256.as_str());
        if stored == base {
            return Ok(true);
        }
        let history = self.history(location).await?.value;
        Ok(stored.and_then(|sha256| history.find(sha256)).is_some_and(|kept| kept.lock_id == lock_id))
    }

    /// Keeps `new` in the history, whatever else happens, and then commits it by one write. Safe to repeat.
    pub async fn write(
        &self,
        location: &Location,
        new: &State,
        base: Option<&str>,
        lock_id: &str,
    ) -> Result<Commit> {
        let existing = self.api(location).get_opt(&location.secret_name()).await?;
        let stored = match self.state_in(location, existing.as_ref()).await {
            Err(error) if !error.is::<Problem>() => return Err(error),
            stored => stored.ok(),
        };
        let in_force = stored.as_ref().and_then(Option::as_ref);
        if in_force.is_some_and(|stored| stored.sha256 == new.sha256) {
            return Ok(Commit::Done);
        }
        // Asked before the history changes, which may drop the version that the answer rests on.
        let is_expected = stored.is_some() && self.is_expected(location, in_force, base, lock_id).await?;
        let packed = gzip::compress(new.content.clone()).await?;
        let kept = Kept {
            version: new.version.clone(),
            sha256: new.sha256.clone(),
            blob: self.vault.put(&packed).await?,
            lock_id: lock_id.to_owned(),
            at: Timestamp::now(),
        };
        let mut history = self.history(location).await?;
        self.documents
            .update(&mut history, |history| history.add(kept, in_force.map(|state| state.sha256.as_str())))
            .await?;

        if !is_expected || in_force.is_some_and(|stored| !new.version.descends_from(&stored.version)) {
            return Ok(Commit::Overtaken);
        }
        let content =
            if packed.len() <= MAX_SECRET_BYTES { packed } else { gzip::compress(marker_for(new)).await? };
        self.commit(location, existing, content).await
    }

    async fn commit(&self, location: &Location, existing: Option<Secret>, content: Bytes) -> Result<Commit> {
        let (api, name, is_new) = (self.api(location), location.secret_name(), existing.is_none());
        let metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
        let mut secret = existing.unwrap_or(Secret { metadata, ..Secret::default() });
        secret.labels_mut().extend(location.all_labels());
        secret.annotations_mut().insert("encoding".to_owned(), "gzip".to_owned());
        secret.data.get_or_insert_default().insert(STATE_KEY.to_owned(), ByteString(content.into()));
        let params = PostParams::default();
        let written = if is_new {
            api.create(&params, &secret).await
        } else {
            api.replace(&name, &params, &secret).await
        };
        match written {
            Ok(_) => Ok(Commit::Done),
            Err(kube::Error::Api(status)) if is_namespace_terminating(&status) => Ok(Commit::Overtaken),
            Err(error) => {
                Err(anyhow::Error::new(error).context(format!("cannot write the state to Secret {name}")))
            }
        }
    }

    async fn state_in(&self, location: &Location, secret: Option<&Secret>) -> Result<Option<State>> {
        let Some(packed) = secret.and_then(|secret| secret.data.as_ref()?.get(STATE_KEY)) else {
            return Ok(None);
        };
        let unreadable = |cause: String| {
            let message = format!(
                "The state in Secret {} cannot be read: {cause}. Restore it from a copy.",
                location.secret_name()
            );
            Problem::new(Reason::StateUnreadable, message)
        };
        let unpack = |packed: Bytes| gzip::decompress(packed, Blob::State.limit());
        let mut content =
            unpack(packed.0.clone().into()).await.map_err(|error| unreadable(format!("gzip: {error}")))?;
        if let Ok(marker) = serde_json::from_slice::<Marker>(&content) {
            let history = self.history(location).await?.value;
            let kept = history.find(&marker.belay_state_sha256);
            let kept = kept.ok_or_else(|| {
                unreadable("it names a version that the controller's namespace lacks".to_owned())
            })?;
            content = unpack(self.vault.get(&kept.blob).await?).await?;
        }
        Ok(Some(State::parse(content).map_err(unreadable)?))
    }

    async fn history(&self, location: &Location) -> Result<Stored<History>> {
        self.documents.load(&History::key(location), || History::new(location.clone())).await
    }

    fn api(&self, location: &Location) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &location.namespace)
    }
}

fn is_namespace_terminating(status: &kube::core::Status) -> bool {
    status
        .details
        .iter()
        .flat_map(|details| &details.causes)
        .any(|cause| cause.reason == "NamespaceTerminating")
}
