//! Watches from now on, with no list of what is there. That list would have the API server read all Secrets of the
//! cluster at each start, and passes read what they need themselves.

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

/// Also how soon Flux's CRDs are noticed once they are installed.
pub const AFTER_WATCH_ERROR: Duration = Duration::from_secs(3);
/// The API server is asked to end each watch after 290 s, so one that lasts longer has lost its connection.
const LONGEST_WATCH: Duration = Duration::from_secs(300);

pub enum WatchEvent<'a> {
    Changed(&'a ObjectMeta),
    Deleted(&'a ObjectMeta),
    /// Anything may have changed until now, as at the beginning and after a long break.
    Resync,
    /// The watch is down. It will replay what it misses, but until then nothing is known to be unchanged.
    Failed,
}

pub async fn watch_without_list<K>(api: Api<K>, params: WatchParams, on_event: impl Fn(WatchEvent<'_>))
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    let mut version = None;
    loop {
        let Ok(Err(error)) = timeout(LONGEST_WATCH, resume(&api, &params, &mut version, &on_event)).await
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
        sleep(AFTER_WATCH_ERROR).await;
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
        // With a selector, the API server would read on until something matches.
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
    use belay_store::Shared;
    use k8s_openapi::api::core::v1::Secret;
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
    async fn a_watch_resumes_where_it_ended_and_one_that_has_expired_is_a_gap() {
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
        let heard = Shared::new(Vec::new());
        let hear = |event: WatchEvent<'_>| match event {
            WatchEvent::Changed(meta) | WatchEvent::Deleted(meta) => {
                heard.with(|all| all.push(meta.name.clone().unwrap()))
            }
            WatchEvent::Failed => {}
            WatchEvent::Resync => heard.with(|all| all.push("gap".to_owned())),
        };
        tokio::select! {
            () = watch_without_list(Api::<Secret>::all(config.try_into().unwrap()), WatchParams::default(), hear) => {}
            () = script => {}
        }
        assert_eq!(heard.with(std::mem::take), ["gap", "MODIFIED", "gap", "DELETED"]);
    }
}
