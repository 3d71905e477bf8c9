//! Lists the versions of a state for users, and replaces a state on a user's request.

use belay_api::Reason;
use belay_api::request::{StateHistory, StateVersion};
use belay_core::model::{ConditionError, EarlierState, History, Location, PendingStateWrite, Result, State};
use belay_core::protocol::{StoredState, WriteResult};
use belay_store::api::create_if_absent;
use belay_store::gzip;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::ObjectMeta;

use super::parts;
use super::secret::{StateStore, secret_content};

const ID_DIGITS: usize = 12;
const MIN_ID_DIGITS: usize = 7;

/// The state's Secret at the time of one read.
pub struct StateSecret {
    secret: Option<Secret>,
    pub state: Result<Option<State>, ConditionError>,
}

impl StateSecret {
    pub fn summary(&self) -> StoredState {
        StoredState {
            resource_version: self.secret.as_ref().and_then(ResourceExt::resource_version),
            state: self
                .state
                .as_ref()
                .map(|state| state.as_ref().map(State::summary))
                .map_err(ConditionError::clone),
        }
    }

    pub fn basis(&self) -> String {
        self.secret.as_ref().and_then(ResourceExt::resource_version).unwrap_or_default()
    }

    pub fn readable(&self) -> Option<&State> {
        self.state.as_ref().ok()?.as_ref()
    }
}

pub fn version_id(sha256: &str) -> String {
    format!("{sha256:.ID_DIGITS$}")
}

impl StateStore {
    pub async fn find(&self, location: &Location) -> Result<StateSecret> {
        let secret = self.api(location).get_opt(&location.secret_name()).await?;
        let state = match self.state_in(location, secret.as_ref()).await {
            Ok(state) => Ok(state),
            Err(error) => Err(error.into_condition()?),
        };
        Ok(StateSecret { secret, state })
    }

    pub async fn describe(&self, location: &Location) -> Result<StateHistory> {
        let found = self.find(location).await?;
        let history = self.history(location).await?.value;
        let namespace = self.namespace(location).await?;
        let mut readable = Vec::new();
        let mut withheld = Vec::new();
        for revision in history.versions.iter().rev() {
            match self.missing_consent(&namespace, revision).await? {
                None => readable.push(revision),
                Some(consent) => withheld.push(format!("A version is not shown. {consent}")),
            }
        }
        withheld.dedup();
        let versions = readable.into_iter().map(|revision| StateVersion {
            id: version_id(&revision.sha256),
            lineage: revision.version.lineage.clone(),
            serial: revision.version.serial,
            at: revision.at,
            writer: match revision.lock_id.as_str() {
                "" => "other",
                id if id.starts_with(PendingStateWrite::LOCK_PREFIX) => "command",
                _ => "run",
            }
            .to_owned(),
            current: found.readable().is_some_and(|state| state.sha256 == revision.sha256),
        });
        let stored = match &found.state {
            Ok(Some(state)) => {
                format!("serial {} of lineage {}", state.version.serial, state.version.lineage)
            }
            Ok(None) => "no state".to_owned(),
            Err(_) => "something that is not a state".to_owned(),
        };
        Ok(StateHistory {
            secret: location.secret_name(),
            basis: found.basis(),
            stored,
            versions: versions.collect(),
            withheld,
        })
    }

    /// The latest version in the history, if it has resources. `earlier` is the previous result, which avoids loading
    /// the state again.
    pub async fn latest_with_resources(
        &self,
        location: &Location,
        history: &History,
        earlier: Option<&EarlierState>,
    ) -> Result<Option<EarlierState>> {
        let Some(revision) = history.versions.last().filter(|revision| !revision.is_empty) else {
            return Ok(None);
        };
        let id = version_id(&revision.sha256);
        // Versions that 775f34c wrote do not say whether they are empty.
        if revision.namespace_uid.is_none()
            && earlier.is_none_or(|earlier| earlier.id != id)
            && self.load(revision).await?.is_empty
        {
            return Ok(None);
        }
        let consent = self.missing_consent(&self.namespace(location).await?, revision).await?;
        Ok(Some(EarlierState {
            location: location.clone(),
            version: revision.version.clone(),
            id,
            at: revision.at,
            consent,
        }))
    }

    /// Fails with a [`ConditionError`] unless `id` is a prefix of the id of exactly one version.
    pub async fn read_version(&self, location: &Location, id: &str) -> Result<State> {
        let history = self.history(location).await?.value;
        let mut named =
            history.versions.iter().filter(|it| id.len() >= MIN_ID_DIGITS && it.sha256.starts_with(id));
        let (Some(revision), None) = (named.next(), named.next()) else {
            let message = format!(
                "The id {id:.64} does not match exactly one version. `belay state history` lists them."
            );
            return Err(ConditionError::new(Reason::StateMismatch, message).into());
        };
        if let Some(consent) = self.missing_consent(&self.namespace(location).await?, revision).await? {
            return Err(ConditionError::new(
                Reason::AccessDenied,
                format!("That version cannot be read. {consent}"),
            )
            .into());
        }
        self.load(revision).await
    }

    /// Replaces `found` with `new`, by compare-and-swap. Also returns a sentence that says where the old content is
    /// saved.
    pub async fn replace(
        &self,
        pending_write: &PendingStateWrite,
        found: StateSecret,
        new: &State,
    ) -> Result<(WriteResult, String)> {
        let location = &pending_write.location;
        let old = found.readable();
        let mut history = self.history(location).await?;
        let old_revision = match (old, old.and_then(|old| history.value.find(&old.sha256))) {
            (Some(old), None) => Some(
                self.store_revision(location, old, &gzip::compress(old.content.clone()).await?, "").await?,
            ),
            (_, revision) => revision.cloned(),
        };
        let old_location = match (old, found.secret.as_ref().filter(|_| found.state.is_err())) {
            (Some(old), _) => format!("What it replaced is version {}.", version_id(&old.sha256)),
            (None, Some(secret)) => {
                format!(
                    "What it replaced is in Secret {}.",
                    self.back_up_invalid(pending_write, secret).await?
                )
            }
            (None, None) => "It replaced nothing.".to_owned(),
        };
        let packed = gzip::compress(new.content.clone()).await?;
        let new_revision = self.store_revision(location, new, &packed, &pending_write.lock_id()).await?;
        // Both revisions are added in one write, so that neither can evict the other.
        let add_both = |history: &mut History| {
            old_revision
                .into_iter()
                .for_each(|revision| history.add(revision, Some(&new.sha256), self.documents.clock.now()));
            history.add(new_revision, old.map(|old| old.sha256.as_str()), self.documents.clock.now());
        };
        self.documents.update(&mut history, add_both).await?;
        let content = secret_content(new, packed).await?;
        Ok((self.commit(location, found.secret, content).await?, old_location))
    }

    /// Copies a Secret that holds no valid state, and so cannot go into the history. The user deletes the copy.
    async fn back_up_invalid(&self, pending_write: &PendingStateWrite, secret: &Secret) -> Result<String> {
        let api = self.api(&pending_write.location);
        let name = format!("belay-replaced-{}", pending_write.id);
        let copy = async |name: String, data| {
            let metadata = ObjectMeta { name: Some(name), ..ObjectMeta::default() };
            create_if_absent(&api, &Secret { metadata, data, ..Secret::default() }).await
        };
        copy(name.clone(), secret.data.clone()).await?;
        for (number, part) in (1..).zip(parts::names(&api, &pending_write.location).await?) {
            copy(format!("{name}-part-{number}"), api.get(&part).await?.data).await?;
        }
        Ok(name)
    }
}
