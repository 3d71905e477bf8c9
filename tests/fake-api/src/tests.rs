use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};

use super::*;

fn cluster() -> FakeApi {
    let api = FakeApi::new(|| Timestamp::UNIX_EPOCH);
    api.create(&Key::namespace("team"), json!({})).unwrap();
    api
}

fn maps(api: &FakeApi) -> Api<ConfigMap> {
    Api::namespaced(api.client(), "team")
}

fn add_map(api: &FakeApi, name: &str, metadata: Value) -> Key {
    let key = Key::new("configmaps", "team", name);
    api.create(&key, json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})).unwrap();
    key
}

fn reason<T>(result: kube::Result<T>) -> String {
    match result {
        Err(kube::Error::Api(status)) => status.reason,
        _ => panic!("the API server refused nothing"),
    }
}

#[tokio::test]
async fn a_write_from_a_stale_copy_conflicts_and_one_that_changes_nothing_keeps_the_version() {
    let api = cluster();
    add_map(&api, "a", json!({}));
    let params = PostParams::default();
    let stale = maps(&api).get("a").await.unwrap();
    assert_eq!(maps(&api).replace("a", &params, &stale).await.unwrap(), stale);
    let mut edited = stale.clone();
    edited.labels_mut().insert("k".into(), "v".into());
    maps(&api).replace("a", &params, &edited).await.unwrap();
    assert_eq!(reason(maps(&api).replace("a", &params, &stale).await), "Conflict");
    assert_eq!(reason(maps(&api).create(&params, &stale).await), "AlreadyExists");
}

#[tokio::test]
async fn a_list_selects_by_labels_and_fields_a_page_at_a_time() {
    let api = cluster();
    for (name, kind) in [("a", "x"), ("b", "y"), ("c", "z"), ("d", "x")] {
        add_map(&api, name, json!({"labels": {"kind": kind}}));
    }
    let params = ListParams::default().labels("kind in (x,y),!other").fields("metadata.name!=a").limit(1);
    let first = maps(&api).list_metadata(&params).await.unwrap();
    let second = maps(&api).list(&params.continue_token(&first.metadata.continue_.unwrap())).await.unwrap();
    assert_eq!([first.items[0].name_any(), second.items[0].name_any()], ["b", "d"]);
    assert_eq!(second.metadata.continue_, None);
}

#[tokio::test]
async fn a_deleted_pod_stays_for_its_grace_period_and_its_finalizers() {
    let api = cluster();
    let key = Key::new("pods", "team", "p");
    let pod = json!({"metadata": {"finalizers": ["f"]}, "spec": {"nodeName": "n", "containers": []}});
    api.create(&key, pod).unwrap();
    let pods = Api::<Pod>::namespaced(api.client(), "team");
    pods.delete("p", &DeleteParams::default()).await.unwrap();
    let patch = Patch::Strategic(json!({"metadata": {"$deleteFromPrimitiveList/finalizers": ["f"]}}));
    let pod = pods.patch("p", &PatchParams::default(), &patch).await.unwrap();
    assert_eq!(pod.metadata.deletion_grace_period_seconds, Some(30));
    assert!(api.get(&key).is_some());
    pods.delete("p", &DeleteParams::default().grace_period(0)).await.unwrap();
    assert!(api.get(&key).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_watch_resumes_from_a_version_until_that_expires() {
    let api = cluster();
    let from = api.revision().to_string();
    api.delete(&add_map(&api, "a", json!({})), None).unwrap();
    let events = maps(&api).watch(&WatchParams::default(), &from).await.unwrap();
    let events: Vec<_> = events.try_collect().await.unwrap();
    assert!(matches!(events[..], [WatchEvent::Added(_), WatchEvent::Deleted(_), WatchEvent::Bookmark(_)]));
    api.compact();
    let mut events = pin!(maps(&api).watch(&WatchParams::default(), &from).await.unwrap());
    assert!(
        matches!(events.try_next().await, Ok(Some(WatchEvent::Error(status))) if status.reason == "Expired")
    );
}

#[tokio::test(start_paused = true)]
async fn a_terminating_namespace_admits_nothing_and_goes_after_its_content() {
    let api = cluster();
    tokio::spawn(api.clone().run_control_plane());
    let held = add_map(&api, "held", json!({"finalizers": ["f"]}));
    api.delete(&Key::namespace("team"), None).unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(api.create(&Key::new("secrets", "team", "s"), json!({})).unwrap_err().reason, "Forbidden");
    api.merge(&held, &json!({"metadata": {"finalizers": null}})).unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(api.list("namespaces").is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_object_goes_with_its_owner() {
    let api = cluster();
    tokio::spawn(api.clone().run_control_plane());
    let owner = add_map(&api, "owner", json!({}));
    let owned = add_map(&api, "owned", json!({"ownerReferences": [api.get(&owner).unwrap()["metadata"]]}));
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(api.get(&owned).is_some());
    api.delete(&owner, None).unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(api.get(&owned).is_none());
}
