//! Compares the outputs Secret with what the outputs and the spec ask for, and writes it.

mod encode;
mod ownership;
pub mod values;

use std::collections::BTreeMap;

use belay_api::names::NON_SENSITIVE_OUTPUTS_ANNOTATION;
use belay_api::{DataKind, Terraform, WriteOutputsToSecret};
use belay_core::model::naming::is_object_name;
use belay_core::model::{BlobRef, Cause, Error, OutputsProblem, OutputsProblemKind, Result, WrittenSecret};
use belay_core::protocol::{OutputsSecret, Query, Reply, SecretBasis};
use belay_core::spec::outputs_secret;
use belay_proto::shorten;
use belay_store::api::{NOT_FOUND, ignore_status};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{ObjectMeta, PostParams};

use self::encode::Encoded;
use super::detached::if_unchanged;
use super::object::ObjectClient;
use super::reconciler::Scope;
use crate::cache::watch_index::{Kind, WatchKey};

const MAX_MESSAGE_BYTES: usize = 4000;

/// What the Secret should be.
struct Wanted<'a> {
    scope: Scope<'a>,
    target: &'a WriteOutputsToSecret,
    /// Absent if the Secret's data is to stay as it is.
    encoded: Option<Encoded>,
}

/// Answers [`Query::OutputsSecret`].
pub async fn read(scope: Scope<'_>, values: Option<&BlobRef>) -> Result<OutputsSecret> {
    if let Some(unchanged) = cached(scope, values) {
        return Ok(unchanged);
    }
    let Some(wanted) = Wanted::of(scope, values).await? else {
        let report = without_secret(scope, values);
        let needs_write = (report.written != scope.record.outputs.secret).then_some(SecretBasis::Any);
        return Ok(OutputsSecret { needs_write, ..report });
    };
    let found = scope.client().api::<Secret>().get_opt(&wanted.target.name).await?;
    if wanted.is_anothers(found.as_ref()).await? {
        return Ok(remember(scope, wanted.foreign(values), found.as_ref()));
    }
    let report = wanted.report(values, found.as_ref());
    if wanted.secret(found.as_ref()) != found || superseded_name(scope, &report).is_some() {
        let basis = SecretBasis::Version(found.and_then(|secret| secret.resource_version()));
        return Ok(OutputsSecret { needs_write: Some(basis), ..report });
    }
    Ok(remember(scope, report, found.as_ref()))
}

/// Also deletes a Secret that the spec no longer names.
pub async fn write(scope: Scope<'_>, values: Option<&BlobRef>, basis: &SecretBasis) -> Result<OutputsSecret> {
    if let Some(unchanged) = cached(scope, values) {
        return Ok(unchanged);
    }
    match write_unless_refused(scope, values, basis).await {
        Err(Error::Retry(Cause::Refused(cause))) => {
            Ok(failure(scope, values, format!("The cluster refused the outputs Secret: {cause}")))
        }
        written => written,
    }
}

async fn write_unless_refused(
    scope: Scope<'_>,
    values: Option<&BlobRef>,
    basis: &SecretBasis,
) -> Result<OutputsSecret> {
    let (report, secret) = match Wanted::of(scope, values).await? {
        Some(wanted) => wanted.write(values, basis).await?,
        None => (without_secret(scope, values), None),
    };
    if let Some(name) = superseded_name(scope, &report) {
        delete_own(scope.client(), name, false).await?;
    }
    Ok(remember(scope, report, secret.as_ref()))
}

/// After a destroy, when the values name nothing any more.
pub async fn delete(scope: Scope<'_>) -> Result<()> {
    let written = scope.record.outputs.secret.as_ref().map(|secret| secret.name.as_str());
    let named = outputs_secret(scope.object);
    for name in written.filter(|written| Some(*written) != named).into_iter().chain(named) {
        delete_own(scope.client(), name, true).await?;
    }
    Ok(())
}

async fn delete_own(client: ObjectClient<'_>, name: &str, even_if_kept: bool) -> Result<()> {
    let api = client.api::<Secret>();
    if let Some(secret) = api.get_metadata_opt(name).await?
        && ownership::is_of(client.object, &secret)
        && (even_if_kept || !ownership::is_kept(&secret))
    {
        ignore_status(NOT_FOUND, api.delete(name, &if_unchanged(&secret)).await)?;
    }
    Ok(())
}

/// Without this, the Secret would go with the object, while others still read it.
pub async fn hand_over(client: ObjectClient<'_>, name: &str, successor: &ObjectMeta) -> Result<()> {
    let api = client.api::<Secret>();
    if let Some(mut secret) =
        api.get_opt(name).await?.filter(|secret| ownership::is_of(client.object, secret))
    {
        ownership::claim(&mut secret, &Terraform { metadata: successor.clone(), ..client.object.clone() });
        api.replace(name, &PostParams::default(), &secret).await?;
    }
    Ok(())
}

impl<'a> Wanted<'a> {
    /// Absent if the spec names no Secret that could exist.
    async fn of(scope: Scope<'a>, values: Option<&BlobRef>) -> Result<Option<Self>> {
        let Terraform { spec, metadata, .. } = scope.object;
        let target = spec.write_outputs_to_secret.as_ref().filter(|target| is_object_name(&target.name));
        let key = |name| WatchKey::new(Kind::Data(DataKind::Secret), &scope.key.namespace, name);
        scope.watch(&cache_key(), target.map(|target| key(&target.name)));
        let Some(target) = target else { return Ok(None) };
        let mut encoded = None;
        if let Some(values) = values {
            let outputs = values::load(&scope.context.blobs, values).await?;
            let is_destroying = spec.destroy == Some(true) || metadata.deletion_timestamp.is_some();
            encoded =
                Some(encode::encode(&outputs, target.outputs.as_deref().unwrap_or_default(), is_destroying));
        }
        Ok(Some(Self { scope, target, encoded }))
    }

    /// Also returns the Secret, if it exists afterwards.
    async fn write(
        &self,
        values: Option<&BlobRef>,
        basis: &SecretBasis,
    ) -> Result<(OutputsSecret, Option<Secret>)> {
        let api = self.scope.client().api::<Secret>();
        let params = PostParams::default();
        // If the create fails, the Secret may exist all the same: a quota or a terminating namespace refuses it first.
        if *basis == SecretBasis::Unwritten
            && let Some(new) = self.secret(None)
            && let Ok(created) = api.create(&params, &new).await
        {
            return Ok((self.report(values, Some(&created)), Some(created)));
        }
        let found = api.get_opt(&self.target.name).await?;
        if matches!(basis, SecretBasis::Version(read) if *read != found.as_ref().and_then(Secret::resource_version))
        {
            return Err(Error::Conflict);
        }
        if self.is_anothers(found.as_ref()).await? {
            return Ok((self.foreign(values), found));
        }
        let secret = match self.secret(found.as_ref()) {
            Some(new) if found.is_none() => Some(api.create(&params, &new).await?),
            Some(new) if found.as_ref() != Some(&new) => {
                Some(api.replace(&self.target.name, &params, &new).await?)
            }
            _ => found,
        };
        Ok((self.report(values, secret.as_ref()), secret))
    }

    async fn is_anothers(&self, found: Option<&Secret>) -> Result<bool> {
        let client = self.scope.client();
        let Some(secret) = found.filter(|secret| !ownership::is_of(client.object, *secret)) else {
            return Ok(false);
        };
        // An object with no values to write would only delete what it took.
        let has_values = self.encoded.as_ref().is_some_and(|encoded| !encoded.data.is_empty());
        Ok(!(has_values && ownership::is_left_behind(client, secret).await?))
    }

    /// What `found` should become. No Secret is created for no values.
    fn secret(&self, found: Option<&Secret>) -> Option<Secret> {
        let data =
            self.encoded.as_ref().map(|encoded| Some(encoded.data.clone()).filter(|data| !data.is_empty()));
        let mut secret = match found {
            Some(found) => found.clone(),
            None if matches!(data, Some(Some(_))) => {
                let metadata = ObjectMeta { name: Some(self.target.name.clone()), ..ObjectMeta::default() };
                Secret { metadata, ..Secret::default() }
            }
            None => return None,
        };
        if let Some(data) = data {
            secret.data = data;
        }
        match self.encoded.as_ref().map(|encoded| encoded.marks.as_str()) {
            Some("") => _ = secret.annotations_mut().remove(NON_SENSITIVE_OUTPUTS_ANNOTATION),
            Some(marks) => {
                _ = secret.annotations_mut().insert(NON_SENSITIVE_OUTPUTS_ANNOTATION.into(), marks.into())
            }
            None => {}
        }
        if let Some(written) = &self.scope.record.outputs.secret {
            secret.labels_mut().retain(|key, _| !written.labels.contains(key));
            secret.annotations_mut().retain(|key, _| !written.annotations.contains(key));
        }
        secret.labels_mut().extend(self.target.labels.clone().unwrap_or_default());
        secret.annotations_mut().extend(self.target.annotations.clone().unwrap_or_default());
        ownership::claim(&mut secret, self.scope.object);
        secret.metadata.annotations.take_if(|annotations| annotations.is_empty());
        Some(secret)
    }

    /// For when `secret` is as it should be.
    fn report(&self, values: Option<&BlobRef>, secret: Option<&Secret>) -> OutputsSecret {
        let keys = |map: &Option<BTreeMap<String, String>>| {
            map.iter().flatten().map(|(key, _)| key.clone()).collect()
        };
        let WriteOutputsToSecret { name, labels, annotations, .. } = self.target;
        let written =
            WrittenSecret { name: name.clone(), labels: keys(labels), annotations: keys(annotations) };
        // Without values, a Secret under a new name cannot take the place of the old one.
        let is_in_place = self.encoded.is_some() || secret.is_some();
        OutputsSecret {
            values: values.map(|values| values.sha256.clone()),
            needs_write: None,
            has_values: secret
                .is_some_and(|secret| secret.data.as_ref().is_some_and(|data| !data.is_empty())),
            written: if is_in_place { Some(written) } else { self.scope.record.outputs.secret.clone() },
            problem: self.encoded.as_ref().and_then(|encoded| encoded.problem.clone()),
        }
    }

    fn foreign(&self, values: Option<&BlobRef>) -> OutputsSecret {
        let message = format!(
            "The Secret {} exists and is not this object's. Delete it, or choose another spec.writeOutputsToSecret.name.",
            self.target.name
        );
        let mut report = failure(self.scope, values, message);
        report.problem.take_if(|_| self.scope.object.spec.destroy == Some(true) || values.is_none());
        report
    }
}

/// For a spec that names no Secret, or one that cannot exist.
fn without_secret(scope: Scope<'_>, values: Option<&BlobRef>) -> OutputsSecret {
    match &scope.object.spec.write_outputs_to_secret {
        Some(WriteOutputsToSecret { name, .. }) => failure(
            scope,
            values,
            format!("spec.writeOutputsToSecret.name {name:?} is not a legal name in Kubernetes."),
        ),
        None => {
            OutputsSecret { values: values.map(|values| values.sha256.clone()), ..OutputsSecret::default() }
        }
    }
}

/// A Secret that was written under an earlier name stays.
fn failure(scope: Scope<'_>, values: Option<&BlobRef>, message: String) -> OutputsSecret {
    OutputsSecret {
        values: values.map(|values| values.sha256.clone()),
        written: scope.record.outputs.secret.clone(),
        problem: Some(OutputsProblem {
            kind: OutputsProblemKind::Failed,
            message: shorten(message, MAX_MESSAGE_BYTES),
        }),
        ..OutputsSecret::default()
    }
}

/// The Secret of the last write, if `report` is about another one, or about none.
fn superseded_name<'a>(scope: Scope<'a>, report: &OutputsSecret) -> Option<&'a str> {
    let name = &scope.record.outputs.secret.as_ref()?.name;
    report.written.as_ref().is_none_or(|written| written.name != *name).then_some(name)
}

/// An object has one cached reply, whatever values it is for. The core never asks this query.
fn cache_key() -> Query {
    Query::OutputsSecret(Some(BlobRef::default()))
}

fn cached(scope: Scope<'_>, values: Option<&BlobRef>) -> Option<OutputsSecret> {
    let Some(Reply::OutputsSecret(last)) = scope.context.watch_index.cached(scope.key, &cache_key()) else {
        return None;
    };
    (scope.uses_caches && last.values.as_ref() == values.map(|values| &values.sha256)).then_some(*last)
}

fn remember(scope: Scope<'_>, report: OutputsSecret, secret: Option<&Secret>) -> OutputsSecret {
    scope.remember(&cache_key(), report.clone(), secret.and_then(Secret::resource_version));
    report
}
