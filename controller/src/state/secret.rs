//! Reads and writes the state's Secret.

use std::sync::Arc;

use belay_api::Reason;
use belay_core::model::api_error::is_namespace_terminating;
use belay_core::model::{
    Cause, ConditionError, Error, History, Location, Result, State, StateRevision, Version,
};
use belay_core::protocol::WriteResult;
use belay_proto::Blob;
use belay_store::blobs::BlobStore;
use belay_store::documents::{DocumentStore, Versioned};
use belay_store::gzip;
use bytes::Bytes;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, ObjectMeta, PostParams};
use kube::{Client, ResourceExt};
use serde::Deserialize;

use super::parts;
use crate::cache::watch_cache::WatchCache;

pub(super) const STATE_KEY: &str = "tfstate";
pub(super) const MAX_SECRET_BYTES: usize = 1 << 20;
const MAX_MARKER_BYTES: usize = 1 << 10;

/// The content of the Secret if the state is too large for it. OpenTofu reads only one Secret and treats a missing
/// one as an empty state, so the marker has a format version that makes every engine fail.
#[derive(Deserialize)]
struct Marker {
    belay_state_sha256: String,
}

/// The gzipped state, or a marker if that does not fit.
pub(super) async fn secret_content(state: &State, packed: Bytes) -> Result<Bytes> {
    if packed.len() < MAX_SECRET_BYTES { Ok(packed) } else { Ok(gzip::compress(marker_for(state)).await?) }
}

fn marker_for(state: &State) -> Bytes {
    let note = "This state is larger than a Secret. Belay keeps it in its own namespace.";
    serde_json::json!({ "version": 1_000_001, "note": note, "belay_state_sha256": state.sha256 })
        .to_string()
        .into()
}

#[derive(Clone)]
pub struct StateStore {
    pub client: Client,
    pub documents: DocumentStore,
    pub blobs: BlobStore,
    pub namespaces: Arc<WatchCache<ObjectMeta>>,
}

impl StateStore {
    /// Returns the latest revision that descends from `known`, for a state whose Secret was deleted with its
    /// namespace.
    pub async fn read_from_history(&self, location: &Location, known: &Version) -> Result<Option<State>> {
        let history = self.history(location).await?.value;
        let namespace = self.namespace(location).await?;
        let is_wanted =
            |revision: &&StateRevision| namespace.wrote(revision) && revision.version.descends_from(known);
        let Some(revision) = history.versions.iter().rfind(is_wanted) else { return Ok(None) };
        self.load(revision).await.map(Some)
    }

    pub(super) async fn load(&self, revision: &StateRevision) -> Result<State> {
        let content = gzip::decompress(self.blobs.get(&revision.blob).await?, Blob::State.limit()).await?;
        State::parse(content).map_err(Error::other)
    }

    /// The resource version of the state's Secret.
    pub async fn resource_version(&self, location: &Location) -> Result<Option<String>> {
        let secret = self.api(location).get_metadata_opt(&location.secret_name()).await?;
        Ok(secret.and_then(|secret| secret.resource_version()))
    }

    /// Whether the Secret holds a marker in place of the state.
    pub async fn has_marker(&self, location: &Location) -> Result<bool> {
        let secret = self.api(location).get_opt(&location.secret_name()).await?;
        let Some(packed) =
            secret.as_ref().and_then(packed_in).filter(|packed| packed.len() < MAX_MARKER_BYTES)
        else {
            return Ok(false);
        };
        let content = gzip::decompress(Bytes::copy_from_slice(packed), MAX_MARKER_BYTES).await;
        Ok(content.is_ok_and(|content| serde_json::from_slice::<Marker>(&content).is_ok()))
    }

    /// Makes a state that was found in the Secret the latest revision in the history, whoever wrote it.
    pub async fn add_observed(&self, location: &Location, state: &State) -> Result<()> {
        let mut history = self.history(location).await?;
        let namespace = self.namespace(location).await?;
        if history
            .value
            .versions
            .last()
            .is_some_and(|revision| revision.sha256 == state.sha256 && namespace.wrote(revision))
        {
            return Ok(());
        }
        let revision = match history.value.find(&state.sha256) {
            // The Secret proves that this namespace has the version.
            Some(revision) => StateRevision {
                namespace_uid: Some(namespace.uid),
                is_empty: state.is_empty,
                ..revision.clone()
            },
            None => {
                self.store_revision(location, state, &gzip::compress(state.content.clone()).await?, "")
                    .await?
            }
        };
        self.documents
            .update(&mut history, |history| history.add(revision, None, self.documents.clock.now()))
            .await
    }

    pub(super) async fn store_revision(
        &self,
        location: &Location,
        state: &State,
        packed: &[u8],
        lock_id: &str,
    ) -> Result<StateRevision> {
        let namespace_uid = match self.namespaces.get("", &location.namespace).flatten() {
            Some(namespace) => namespace.uid.unwrap_or_default(),
            None => self.namespace(location).await?.uid,
        };
        let blob = self.blobs.put(packed).await?;
        Ok(StateRevision {
            version: state.version.clone(),
            sha256: state.sha256.clone(),
            blob,
            lock_id: lock_id.to_owned(),
            at: self.documents.clock.now(),
            namespace_uid: Some(namespace_uid),
            is_empty: state.is_empty,
            retained_until: None,
        })
    }

    /// The id of the lock under which Belay wrote the state with this checksum.
    pub async fn writer_of(&self, location: &Location, sha256: &str) -> Result<Option<String>> {
        Ok(self.history(location).await?.value.find(sha256).map(|revision| revision.lock_id.clone()))
    }

    /// Like [`Self::write`], but without a read, for a location that had no Secret and no history. It fails with a
    /// conflict if either exists by now.
    pub async fn write_first(&self, location: &Location, new: &State, lock_id: &str) -> Result<WriteResult> {
        let history = Versioned::assumed(&History::key(location), History::new(location.clone()), None);
        let content = self.add_to_history(history, new, lock_id, None).await?;
        self.write_secret(location, None, content).await
    }

    /// Returns the content for the state's Secret.
    async fn add_to_history(
        &self,
        mut history: Versioned<History>,
        new: &State,
        lock_id: &str,
        current: Option<&str>,
    ) -> Result<Bytes> {
        let packed = gzip::compress(new.content.clone()).await?;
        let revision = self.store_revision(&history.value.location, new, &packed, lock_id).await?;
        self.documents
            .update(&mut history, |history| history.add(revision, current, self.documents.clock.now()))
            .await?;
        secret_content(new, packed).await
    }

    /// Adds `new` to the history in any case, and then commits it with one write of the Secret. It is idempotent.
    pub async fn write(
        &self,
        location: &Location,
        new: &State,
        base: Option<&str>,
        lock_id: &str,
    ) -> Result<WriteResult> {
        let existing = self.api(location).get_opt(&location.secret_name()).await?;
        let stored = match self.state_in(location, existing.as_ref()).await {
            Err(error) if !error.is_condition() => return Err(error),
            stored => stored.ok(),
        };
        let current = stored.as_ref().and_then(Option::as_ref);
        if current.is_some_and(|stored| stored.sha256 == new.sha256) {
            // An earlier attempt may have been interrupted before it deleted the parts.
            if existing.as_ref().and_then(packed_in).is_some_and(|packed| packed.len() < MAX_SECRET_BYTES) {
                parts::remove(&self.api(location), location).await?;
            }
            return Ok(WriteResult::Done(None));
        }
        // The Secret must hold the state that the run started from, or one that was written under the run's lock.
        // This is checked before the history changes, because that change may drop the revision that the check needs.
        let history = self.history(location).await?;
        let current_sha256 = current.map(|state| state.sha256.as_str());
        let current_revision = current_sha256.and_then(|sha256| history.value.find(sha256));
        let is_expected = stored.is_some()
            && (current_sha256 == base || current_revision.is_some_and(|it| it.lock_id == lock_id));
        let content = self.add_to_history(history, new, lock_id, current_sha256).await?;

        if !is_expected && existing.is_none() {
            return Ok(WriteResult::NoSecret);
        }
        if !is_expected || current.is_some_and(|stored| !new.version.descends_from(&stored.version)) {
            return Ok(WriteResult::Conflict);
        }
        self.commit(location, existing, content).await
    }

    pub(super) async fn commit(
        &self,
        location: &Location,
        existing: Option<Secret>,
        content: Bytes,
    ) -> Result<WriteResult> {
        let result = self.write_secret(location, existing, content).await?;
        if result != WriteResult::NoSecret {
            parts::remove(&self.api(location), location).await?;
        }
        Ok(result)
    }

    async fn write_secret(
        &self,
        location: &Location,
        existing: Option<Secret>,
        content: Bytes,
    ) -> Result<WriteResult> {
        let api = self.api(location);
        let name = location.secret_name();
        let is_new = existing.is_none();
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
            Ok(secret) => Ok(WriteResult::Done(secret.resource_version())),
            Err(error) if is_namespace_terminating(&error) => Ok(WriteResult::NoSecret),
            Err(error) => Err(Error::from(error).context(format!("cannot write the state to Secret {name}"))),
        }
    }

    pub(super) async fn state_in(
        &self,
        location: &Location,
        secret: Option<&Secret>,
    ) -> Result<Option<State>> {
        let Some(packed) = secret.and_then(packed_in) else {
            return Ok(None);
        };
        let unreadable = |cause: String| {
            let message = format!(
                "The state in Secret {} cannot be read: {cause}. Restore it from a copy.",
                location.secret_name()
            );
            ConditionError::new(Reason::StateUnreadable, message)
        };
        let unpack = |packed: Bytes| gzip::decompress(packed, Blob::State.limit());
        let whole = async { unpack(parts::join(&self.api(location), location, packed).await?).await };
        let mut content = match whole.await {
            Err(Error::Retry(Cause::Other(error))) => {
                return Err(unreadable(format!("gzip: {error}")).into());
            }
            content => content?,
        };
        if let Ok(marker) = serde_json::from_slice::<Marker>(&content) {
            let history = self.history(location).await?.value;
            let revision = history.find(&marker.belay_state_sha256);
            let revision = revision.ok_or_else(|| {
                unreadable("it names a version that the controller's namespace lacks".to_owned())
            })?;
            content = unpack(self.blobs.get(&revision.blob).await?).await?;
        }
        Ok(Some(State::parse(content).map_err(unreadable)?))
    }

    pub async fn history(&self, location: &Location) -> Result<Versioned<History>> {
        self.documents.load(&History::key(location), || History::new(location.clone())).await
    }

    pub(super) fn api(&self, location: &Location) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &location.namespace)
    }
}

fn packed_in(secret: &Secret) -> Option<&[u8]> {
    Some(&secret.data.as_ref()?.get(STATE_KEY)?.0)
}
