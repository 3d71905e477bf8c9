//! The client for the API server. Objects are read as plain JSON, so that one which does not fit Belay's types
//! cannot fail a whole list. Every request is limited by `--request-timeout`.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, anyhow};
use backon::{ConstantBuilder, Retryable};
use belay_api::TerraformRun;
use belay_api::names::TERRAFORM_UID_LABEL;
use futures::AsyncBufRead;
use kube::Client;
use kube::api::{
    DeleteParams, GetParams, ListParams, LogParams, Patch, PatchParams, PostParams, Preconditions,
};
use kube::core::response::reason;
use kube::core::{Request, Status};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::connection::Connection;
use crate::exit::Exit;
use crate::object::Object;
use crate::output::{Style, err, summarize};

pub const POLL: Duration = Duration::from_millis(400);
/// How long a waiting command retries while the API server is unreachable.
const MAX_OUTAGE: Duration = Duration::from_secs(120);
const OUTAGE_RETRY_DELAY: Duration = Duration::from_secs(2);
const PAGE_SIZE: u32 = 500;
const CREATE_RETRIES: usize = 5;

/// The path of an API group, and a resource in it.
#[derive(Clone, Copy, PartialEq)]
pub struct Kind(pub &'static str, pub &'static str);

pub const TERRAFORM: Kind = Kind("apis/infra.contrib.fluxcd.io/v1alpha2", "terraforms");
pub const RUN: Kind = Kind("apis/belay.dev/v1alpha1", "terraformruns");
pub const POD: Kind = Kind("api/v1", "pods");
pub const SECRET: Kind = Kind("api/v1", "secrets");
pub const CONFIG_MAP: Kind = Kind("api/v1", "configmaps");
pub const DEPLOYMENT: Kind = Kind("apis/apps/v1", "deployments");

/// A temporary change that is undone when the command ends, whether it succeeds, fails or is interrupted.
pub enum Cleanup {
    Annotations { namespace: String, name: String, patch: Value },
    Secret { namespace: String, name: String },
}

pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    pub connection: Connection,
    server: String,
    cleanups: RefCell<Vec<Cleanup>>,
}

impl Cluster {
    pub async fn connect(connection: Connection) -> Result<Self> {
        let config_error = |error: anyhow::Error| {
            // Only the first line is shown, because later lines quote the kubeconfig and its credentials.
            let error = summarize(&error.to_string(), 300);
            Exit::Unreachable
                .because(format!("cannot find the cluster: {error}. Set KUBECONFIG, or use --kubeconfig."))
        };
        let config = connection.config().await.map_err(config_error)?;
        let namespace = connection.namespace.clone().unwrap_or(config.default_namespace.clone());
        let server = config.cluster_url.host().unwrap_or_default().to_owned();
        let client = Client::try_from(config).map_err(|error| config_error(error.into()))?;
        Ok(Self { client, namespace, connection, server, cleanups: RefCell::default() })
    }

    /// The namespace to list in, or `None` for all namespaces.
    pub fn scope(&self, all_namespaces: bool) -> Option<&str> {
        (!all_namespaces).then_some(&self.namespace)
    }

    pub async fn get(&self, kind: Kind, namespace: Option<&str>, name: &str) -> Result<Option<Value>> {
        let request = self.client.request_text(path(kind, namespace).get(name, &GetParams::default())?);
        let body = self.send(async { absent_as_none(request.await) }).await?;
        body.map(|body| self.parse(&body)).transpose()
    }

    pub async fn list(&self, kind: Kind, namespace: Option<&str>, selector: &str) -> Result<Vec<Value>> {
        self.list_with(kind, namespace, ListParams::default().labels(selector).limit(PAGE_SIZE)).await
    }

    async fn list_with(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        mut params: ListParams,
    ) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        loop {
            let mut page = self.call(path(kind, namespace).list(&params)?).await?;
            items.append(page.get_mut("items").and_then(Value::as_array_mut).unwrap_or(&mut Vec::new()));
            match text(&page, "/metadata/continue") {
                "" => return Ok(items),
                token => params = params.continue_token(token),
            }
        }
    }

    pub async fn create(&self, kind: Kind, namespace: &str, body: &Value) -> Result<Value> {
        let attempt = || async {
            let request =
                path(kind, Some(namespace)).create(&PostParams::default(), serde_json::to_vec(body)?)?;
            self.call(request).await
        };
        // A conflict means that admission lost a race to update a ResourceQuota, and that nothing was stored.
        let backoff = ConstantBuilder::new().with_delay(POLL).with_max_times(CREATE_RETRIES);
        attempt.retry(backoff).when(|error| error.is::<Conflict>()).await
    }

    pub async fn delete(&self, kind: Kind, namespace: &str, name: &str, uid: Option<&str>) -> Result<()> {
        let preconditions = Preconditions { uid: uid.map(str::to_owned), resource_version: None };
        let request = path(kind, Some(namespace))
            .delete(name, &DeleteParams::default().preconditions(preconditions))?;
        self.call(request).await.map(drop)
    }

    /// Opens a pod's log. The timeout covers only the start of the response, so the caller limits its own reads.
    pub async fn log(
        &self,
        namespace: &str,
        pod: &str,
        params: &LogParams,
    ) -> Result<impl AsyncBufRead + use<>> {
        self.send(self.client.request_stream(path(POD, Some(namespace)).logs(pod, params)?)).await
    }

    pub async fn object(&self, name: &str) -> Result<Object> {
        if let Some(raw) = self.get(TERRAFORM, Some(&self.namespace), name).await? {
            return Ok(Object::new(raw));
        }
        let message = format!(
            "there is no Terraform object {name} in the namespace {}. `belay get -A` lists all.",
            self.namespace
        );
        Err(Exit::NotFound.because(message))
    }

    pub async fn objects(&self, namespace: Option<&str>, selector: &str) -> Result<Vec<Object>> {
        Ok(self.list(TERRAFORM, namespace, selector).await?.into_iter().map(Object::new).collect())
    }

    /// Reads the object again. Returns `None` if it was deleted, or replaced by another of the same name.
    pub async fn refresh(&self, object: &Object) -> Result<Option<Object>> {
        let raw =
            retry_during_outage(async || self.get(TERRAFORM, Some(&object.namespace), &object.name).await)
                .await?;
        Ok(raw.map(Object::new).filter(|now| now.uid == object.uid))
    }

    /// Polls the object until `probe` returns a value. Fails if the object is deleted.
    pub async fn until<T>(
        &self,
        object: &Object,
        mut probe: impl FnMut(&Object) -> Result<Option<T>>,
    ) -> Result<T> {
        loop {
            if let Some(value) = probe(&self.refresh(object).await?.ok_or_else(|| gone(object))?)? {
                return Ok(value);
            }
            sleep(POLL).await;
        }
    }

    /// The object's runs, oldest first.
    ///
    /// For a consistent list, the API server may read every run of the namespace from etcd. So its cache is used,
    /// unless that is behind the object's status.
    pub async fn runs(&self, object: &Object) -> Result<Vec<TerraformRun>> {
        let params = ListParams::default().labels(&format!("{TERRAFORM_UID_LABEL}={}", object.uid));
        let cached = self.list_runs(object, params.clone().match_any()).await?;
        if object.agrees_with(&cached) {
            Ok(cached)
        } else {
            self.list_runs(object, params.limit(PAGE_SIZE)).await
        }
    }

    async fn list_runs(&self, object: &Object, params: ListParams) -> Result<Vec<TerraformRun>> {
        let list = async || self.list_with(RUN, Some(&object.namespace), params.clone()).await;
        let listed = retry_during_outage(list).await?;
        let mut runs: Vec<TerraformRun> =
            listed.into_iter().filter_map(|run| serde_json::from_value(run).ok()).collect();
        // Timestamps have whole seconds. If two runs begin in the same second, the earlier one also ends first.
        runs.sort_by_key(|run| {
            let end = run.status.as_ref().and_then(|status| status.finished_at.clone());
            (run.metadata.creation_timestamp.clone(), end.is_none(), end)
        });
        Ok(runs)
    }

    /// Fails if the object has been replaced by another of the same name.
    pub async fn patch(&self, object: &Object, annotations: Value, spec: Value) -> Result<Object> {
        let patch = json!({"metadata": {"uid": object.uid, "annotations": annotations}, "spec": spec});
        self.merge(&object.namespace, &object.name, &patch).await.map(Object::new)
    }

    pub async fn annotate(&self, object: &Object, key: &str, value: &str) -> Result<Object> {
        self.patch(object, json!({ key: value }), json!({})).await
    }

    async fn merge(&self, namespace: &str, name: &str, patch: &Value) -> Result<Value> {
        let params = PatchParams { field_manager: Some("belay-cli".to_owned()), ..PatchParams::default() };
        self.call(path(TERRAFORM, Some(namespace)).patch(name, &params, &Patch::Merge(patch))?).await
    }

    pub fn add_cleanup(&self, cleanup: Cleanup) {
        self.cleanups.borrow_mut().push(cleanup);
    }

    pub fn cancel_last_cleanup(&self) {
        self.cleanups.borrow_mut().pop();
    }

    pub fn annotate_on_exit(&self, object: &Object, annotations: Value) {
        let patch = json!({"metadata": {"uid": object.uid, "annotations": annotations}});
        self.add_cleanup(Cleanup::Annotations {
            namespace: object.namespace.clone(),
            name: object.name.clone(),
            patch,
        });
    }

    /// Undoes the latest change first, so that a request is withdrawn before its payload is deleted.
    pub async fn clean_up(&self) {
        for cleanup in self.cleanups.take().into_iter().rev() {
            match cleanup {
                Cleanup::Annotations { namespace, name, patch } => {
                    let error = self.merge(&namespace, &name, &patch).await.err();
                    if let Some(error) =
                        error.filter(|it| !matches!(Exit::of(it), Exit::NotFound | Exit::Forbidden))
                    {
                        err!(
                            Style::Warn.on("warning: "),
                            format!("an annotation of this command is left on {name}: {error}")
                        );
                    }
                }
                // If the user may not delete Secrets, the controller deletes it later.
                Cleanup::Secret { namespace, name } => {
                    drop(self.delete(SECRET, &namespace, &name, None).await)
                }
            }
        }
    }

    async fn call(&self, request: http::Request<Vec<u8>>) -> Result<Value> {
        self.parse(&self.send(self.client.request_text(request)).await?)
    }

    fn parse(&self, body: &str) -> Result<Value> {
        // The parser's error is not shown, because it could quote a Secret.
        serde_json::from_str(body)
            .map_err(|_| anyhow!("{} does not answer as an API server does", self.server))
    }

    /// Fails if `request` takes longer than `--request-timeout`, where zero means no limit.
    pub async fn with_timeout<T>(&self, request: impl Future<Output = T>) -> Result<T> {
        let limit = self.connection.request_timeout;
        if limit.is_zero() {
            return Ok(request.await);
        }
        timeout(limit, request).await.map_err(|_| {
            Exit::Unreachable.because(format!("{} did not answer within --request-timeout", self.server))
        })
    }

    async fn send<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        self.with_timeout(request).await?.map_err(|error| self.explain(error))
    }

    /// Gives the client's error an exit code and a message for the user.
    pub fn explain(&self, error: kube::Error) -> anyhow::Error {
        let kube::Error::Api(status) = error else {
            let cause = anyhow::Error::new(error).root_cause().to_string();
            return Exit::Unreachable.because(format!(
                "cannot reach {}: {cause}. Check the context and the network.",
                self.server
            ));
        };
        let message = status.message.trim().to_owned();
        match reason_of(&status) {
            reason::UNAUTHORIZED => {
                Exit::Forbidden.because("the cluster does not accept your credentials. Log in again.")
            }
            reason::FORBIDDEN => Exit::Forbidden.because(message),
            reason::NOT_FOUND if !names_an_object(&status) => Exit::NotFound.because(
                "one of Belay's CRDs is not installed, or a proxy has answered. `belay doctor` says more.",
            ),
            reason::NOT_FOUND => Exit::NotFound.because(message),
            reason::CONFLICT => Conflict(message).into(),
            reason::TOO_MANY_REQUESTS
            | reason::INTERNAL_ERROR
            | reason::SERVER_TIMEOUT
            | reason::SERVICE_UNAVAILABLE
            | reason::STORAGE_READ_ERROR
            | reason::TIMEOUT => Exit::Unreachable.because(message),
            _ => anyhow!(message),
        }
    }
}

/// A write that lost a race with another, and stored nothing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Conflict(String);

/// Any other 404 stays an error, so that a proxy's answer is never taken for a deletion.
fn absent_as_none<T>(answer: kube::Result<T>) -> kube::Result<Option<T>> {
    match answer {
        Err(kube::Error::Api(status)) if status.reason == reason::NOT_FOUND && names_an_object(&status) => {
            Ok(None)
        }
        answer => answer.map(Some),
    }
}

fn names_an_object(status: &Status) -> bool {
    status.details.as_ref().is_some_and(|details| !details.name.is_empty())
}

/// Falls back on the HTTP code if the status has no known reason, as from a proxy or for an unknown API group.
fn reason_of(status: &Status) -> &str {
    match status.code {
        _ if reason::is_known(&status.reason) => &status.reason,
        401 => reason::UNAUTHORIZED,
        403 => reason::FORBIDDEN,
        404 => reason::NOT_FOUND,
        429 => reason::TOO_MANY_REQUESTS,
        500.. => reason::INTERNAL_ERROR,
        _ => reason::UNKNOWN,
    }
}

pub fn gone(object: &Object) -> anyhow::Error {
    Exit::NotFound.because(format!("{} has been deleted", object.name))
}

/// The string at a JSON pointer, or an empty string if there is none.
pub fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn path(Kind(group, resource): Kind, namespace: Option<&str>) -> Request {
    let scope = namespace.map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
    Request::new(format!("/{group}/{scope}{resource}"))
}

/// Retries `read` while the API server is unreachable, for up to [`MAX_OUTAGE`].
async fn retry_during_outage<T>(read: impl AsyncFn() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    let backoff = ConstantBuilder::new().with_delay(OUTAGE_RETRY_DELAY).without_max_times();
    (|| read())
        .retry(backoff)
        .when(|error| Exit::of(error) == Exit::Unreachable && began.elapsed() < MAX_OUTAGE)
        .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_404_that_names_the_object_says_that_it_is_absent() {
        let answer = |reason: &str, details: Value| {
            let status = json!({"code": 404, "reason": reason, "details": details});
            absent_as_none::<()>(Err(kube::Error::Api(serde_json::from_value(status).unwrap())))
        };
        assert!(matches!(answer("NotFound", json!({"name": "network"})), Ok(None)));
        assert!(answer("NotFound", json!({})).is_err());
        assert!(answer("Failed to parse error data", Value::Null).is_err());
    }
}
