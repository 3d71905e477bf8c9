use std::convert::Infallible;
use std::future::pending;

use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, ListParams, WatchParams};
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::sleep;

use super::*;

const NEVER: u64 = 1_000_000;

/// A server that sends its headers after `headers_after` seconds, and then `lines` lines, one every `line_every` seconds.
/// Each line is valid as a Secret, as a list and as a watch event.
#[derive(Clone, Copy)]
struct Server {
    headers_after: u64,
    line_every: u64,
    lines: usize,
}

const PROMPT: Server = Server { headers_after: 0, line_every: 0, lines: 1 };

impl Server {
    /// Also returns the URI of each request.
    fn start(self) -> (Api<Secret>, UnboundedReceiver<String>) {
        let (sender, uris) = unbounded_channel();
        let serve = move |request: Request<Body>| {
            let _ = sender.send(request.uri().to_string());
            async move {
                sleep(Duration::from_secs(self.headers_after)).await;
                let lines = stream::iter(0..self.lines).then(move |_| self.line());
                Ok::<_, Infallible>(Response::new(StreamBody::new(lines)))
            }
        };
        let client = with_deadlines(Client::new(tower::service_fn(serve), "team"));
        (Api::default_namespaced(client), uris)
    }

    async fn line(self) -> Result<Frame<Bytes>, Infallible> {
        sleep(Duration::from_secs(self.line_every)).await;
        let line = json!({"metadata": {}, "items": [], "type": "ADDED", "object": {"metadata": {}}});
        Ok(Frame::data(format!("{line}\n").into()))
    }
}

async fn assert_times_out<T>(seconds: u64, request: impl Future<Output = kube::Result<T>>) {
    let start = Instant::now();
    let error = request.await.err().unwrap().to_string();
    assert!(error.contains(&format!("did not answer within {seconds}s")), "{error}");
    assert_eq!(start.elapsed().as_secs(), seconds);
}

#[tokio::test(start_paused = true)]
async fn a_slow_request_succeeds_within_its_deadline() {
    let (api, _) = Server { headers_after: 14, line_every: 15, ..PROMPT }.start();
    api.get("app").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_request_times_out() {
    let (api, _) = Server { headers_after: NEVER, ..PROMPT }.start();
    assert_times_out(30, api.get("app")).await;
}

#[tokio::test(start_paused = true)]
async fn the_headers_and_a_trickling_body_share_one_deadline() {
    let (api, _) = Server { headers_after: 20, line_every: 3, lines: 100 }.start();
    assert_times_out(30, api.get("app")).await;
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_request_does_not_delay_another() {
    let serve = async |request: Request<Body>| {
        if request.uri().path().ends_with("stuck") {
            pending::<()>().await;
        }
        Ok::<_, Infallible>(Response::new(Body::from(b"{}".to_vec())))
    };
    let api =
        Api::<Secret>::default_namespaced(with_deadlines(Client::new(tower::service_fn(serve), "team")));
    tokio::select! {
        biased;
        _ = api.get("stuck") => panic!("the other request waited"),
        answer = api.get("app") => assert!(answer.is_ok()),
    }
}

#[tokio::test(start_paused = true)]
async fn ordinary_requests_pass_their_timeout_to_the_server() {
    let (api, mut uris) = PROMPT.start();
    api.get("app").await.unwrap();
    api.list(&ListParams::default()).await.unwrap();
    api.list(&ListParams::default().labels("watch=true")).await.unwrap();
    for ending in ["/team/secrets/app?timeout=30s", "/secrets?timeout=30s", "=watch%3Dtrue&timeout=30s"] {
        let uri = uris.recv().await.unwrap();
        assert!(uri.ends_with(ending), "{uri}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_keeps_its_own_server_timeout() {
    let (api, mut uris) = PROMPT.start();
    let _events = api.watch(&WatchParams::default(), "1").await.unwrap();
    let uri = uris.recv().await.unwrap();
    assert!(uri.contains("timeoutSeconds=290") && !uri.contains("timeout="), "{uri}");
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_watch_times_out_like_any_request() {
    let (api, _) = Server { headers_after: NEVER, ..PROMPT }.start();
    assert_times_out(30, api.watch(&WatchParams::default(), "1")).await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_delivers_events_until_shortly_after_the_server_should_have_ended_it() {
    let (api, _) = Server { line_every: 289, lines: 2, ..PROMPT }.start();
    let start = Instant::now();
    let events: Vec<_> = api.watch(&WatchParams::default(), "1").await.unwrap().collect().await;
    assert!(matches!(events[..], [Ok(_), Err(_)]), "{events:?}");
    assert_eq!(start.elapsed(), WATCH_TIMEOUT);
}

#[tokio::test]
async fn only_a_404_that_names_the_object_says_that_it_is_absent() {
    let get = async |body: String| {
        let serve = move |_| {
            let response = Response::builder().status(404).body(Body::from(body.clone().into_bytes()));
            std::future::ready(response)
        };
        let client = with_deadlines(Client::new(tower::service_fn(serve), "team"));
        Api::<Secret>::default_namespaced(client).get_opt("state").await
    };
    let status = |details| json!({"code": 404, "reason": "NotFound", "details": details}).to_string();
    assert_eq!(get(status(json!({"kind": "secrets", "name": "state"}))).await.unwrap(), None);
    for body in ["default backend - 404".to_owned(), status(json!({}))] {
        assert!(get(body.clone()).await.is_err(), "{body}");
    }
}
