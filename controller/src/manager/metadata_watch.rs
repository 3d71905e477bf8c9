//! A watch without an initial list. The list would make the API server read every Secret in the cluster at each
//! start, and reconciles read what they need themselves.

use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use belay_core::model::api_error::{is_kind_missing, is_watch_expired};
use futures::TryStreamExt;
use kube::api::{Api, ListParams, ObjectMeta, WatchEvent as ApiEvent, WatchParams};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

/// The pause before a failed watch is retried. It is also how soon newly installed Flux CRDs are noticed.
pub const WATCH_RETRY_DELAY: Duration = Duration::from_secs(3);
/// The API server is asked to end each watch after 290 s, so one that lasts longer has lost its connection.
const WATCH_TIMEOUT: Duration = Duration::from_secs(300);

pub enum WatchEvent<'a> {
    Changed(&'a ObjectMeta),
    Deleted(&'a ObjectMeta),
    /// Events may have been missed, as at the start or after the watch has expired.
    Resync,
    /// The watch is down. It will replay what it misses, but until then anything may have changed.
    Failed,
}

pub async fn watch_without_list<K>(api: Api<K>, params: WatchParams, on_event: impl Fn(WatchEvent<'_>))
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    let mut version = None;
    loop {
        let Ok(Err(error)) = timeout(WATCH_TIMEOUT, resume(&api, &params, &mut version, &on_event)).await
        else {
            continue;
        };
        match &error {
            error if is_kind_missing(error) => debug!("a watched kind is not installed"),
            error if is_watch_expired(error) => version = None,
            _ => {
                warn!(%error, "a watch failed and will be resumed");
                on_event(WatchEvent::Failed);
            }
        }
        sleep(WATCH_RETRY_DELAY).await;
    }
}

async fn resume<K>(
    api: &Api<K>,
    params: &WatchParams,
    version: &mut Option<String>,
    on_event: &impl Fn(WatchEvent<'_>),
) -> kube::Result<()>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    if version.is_none() {
        // The list only gets a resource version. With a selector, the API server would scan until something matches.
        *version = api.list(&ListParams::default().limit(1)).await?.metadata.resource_version;
        on_event(WatchEvent::Resync);
    }
    let from = version.clone().unwrap_or_default();
    let mut events = pin!(api.watch(params, &from).await?);
    while let Some(event) = events.try_next().await? {
        *version = match event {
            ApiEvent::Added(object) | ApiEvent::Modified(object) => {
                on_event(WatchEvent::Changed(object.meta()));
                object.resource_version()
            }
            ApiEvent::Deleted(object) => {
                on_event(WatchEvent::Deleted(object.meta()));
                object.resource_version()
            }
            ApiEvent::Bookmark(bookmark) => Some(bookmark.metadata.resource_version),
            ApiEvent::Error(status) => return Err(kube::Error::Api(status)),
        };
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;
    use parking_lot::Mutex;
    use serde_json::{Value, json};
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;

    /// Answers one request, and returns its first line.
    async fn answer(listener: &TcpListener, body: Value) -> String {
        let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
        let request = lines.next_line().await.unwrap().unwrap();
        while !lines.next_line().await.unwrap().unwrap().is_empty() {}
        let response = format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{body}\n");
        lines.get_mut().write_all(response.as_bytes()).await.unwrap();
        request
    }

    #[tokio::test]
    async fn a_watch_resumes_where_it_ended_and_an_expired_one_causes_a_resync() {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        let page =
            |version| json!({"metadata": {"resourceVersion": version, "continue": "more"}, "items": []});
        let event = |kind, version| {
            let metadata = json!({"name": kind, "resourceVersion": version, "annotations": {}});
            json!({"type": kind, "object": {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}})
        };
        let script = async {
            for (wanted, body) in [
                ("limit=1", page("10")),
                ("resourceVersion=10", event("MODIFIED", "11")),
                ("resourceVersion=11", event("BOOKMARK", "12")),
                (
                    "resourceVersion=12",
                    json!({"type": "ERROR", "object": {"code": 410, "reason": "Expired"}}),
                ),
                ("limit=1", page("20")),
                ("resourceVersion=20", event("DELETED", "21")),
                ("resourceVersion=21", Value::Null),
            ] {
                let request = answer(&listener, body).await;
                assert!(request.contains(wanted), "{request} lacks {wanted}");
            }
        };
        let seen = Mutex::new(Vec::new());
        let on_event = |event: WatchEvent<'_>| match event {
            WatchEvent::Changed(meta) | WatchEvent::Deleted(meta) => {
                seen.lock().push(meta.name.clone().unwrap())
            }
            WatchEvent::Resync => seen.lock().push("resync".to_owned()),
            WatchEvent::Failed => {}
        };
        let api = Api::<Secret>::all(config.try_into().unwrap());
        tokio::select! {
            () = watch_without_list(api, WatchParams::default(), on_event) => {}
            () = script => {}
        }
        assert_eq!(*seen.lock(), ["resync", "MODIFIED", "resync", "DELETED"]);
    }
}
