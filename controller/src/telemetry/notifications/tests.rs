use belay_core::model::{PendingPlan, Record, RunResult, Stage};
use belay_core::status::time;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::*;
use crate::egress::tests::{allowing, serve};
use crate::testing::{at, ended, object, run};

const NO_DELAY: RetryPolicy =
    RetryPolicy { timeout: Duration::from_secs(600), first_delay: Duration::ZERO, ..RETRY_POLICY };

/// Each request's message, and the channel on which to answer it.
struct Requests(mpsc::UnboundedReceiver<(Value, oneshot::Sender<StatusCode>)>);

impl Requests {
    async fn next(&mut self, message: &str) -> oneshot::Sender<StatusCode> {
        let (event, answer) = self.0.recv().await.unwrap();
        assert_eq!(event["message"], message);
        answer
    }

    async fn answer(&mut self, message: &str, status: u16) {
        self.next(message).await.send(status.try_into().unwrap()).unwrap();
    }
}

async fn start(policy: RetryPolicy) -> (Notifier, Requests, Counters) {
    let (sender, requests) = mpsc::unbounded_channel();
    let receive = async move |body: String| {
        let (answer, status) = oneshot::channel();
        sender.send((serde_json::from_str(&body).unwrap(), answer)).unwrap();
        status.await.unwrap_or(StatusCode::BAD_GATEWAY)
    };
    let address = serve(axum::Router::new().route("/", axum::routing::post(receive))).await;
    let counters = Counters::default();
    let notifier = Notifier::with_policy(
        &format!("http://{address}/").parse().unwrap(),
        &allowing(&[]),
        counters.clone(),
        policy,
    );
    (notifier.unwrap(), Requests(requests), counters)
}

fn event_with(message: impl ToString) -> Event {
    Event {
        involved_object: Default::default(),
        severity: "info",
        timestamp: time(at(0)),
        reason: "NoDrift".into(),
        message: message.to_string(),
        metadata: Default::default(),
        reporting_controller: event::REPORTING_CONTROLLER,
        reporting_instance: "test".into(),
    }
}

#[tokio::test]
async fn events_keep_their_order_and_only_transient_failures_are_retried() {
    let (notifier, mut requests, counters) = start(NO_DELAY).await;
    for message in ["flaky", "duplicate", "malformed", "hopeless", "last"] {
        notifier.send(event_with(message));
    }
    for (message, status) in [("flaky", 503), ("flaky", 202), ("duplicate", 429), ("malformed", 400)] {
        requests.answer(message, status).await;
    }
    for _ in 0..=RETRIES {
        requests.answer("hopeless", 500).await;
    }
    let _held = requests.next("last").await;
    assert_eq!(counters.notifications_sent.get(), 2);
    assert_eq!(counters.notifications_lost.get(), 2);
}

#[tokio::test]
async fn a_hanging_receiver_blocks_no_sender_and_the_oldest_events_are_dropped() {
    let (notifier, mut requests, counters) = start(NO_DELAY).await;
    notifier.send(event_with("first"));
    let held = requests.next("first").await;
    (0..QUEUE_CAPACITY + 5).for_each(|number| notifier.send(event_with(number)));
    held.send(StatusCode::ACCEPTED).unwrap();
    requests.answer("5", 202).await;
    assert_eq!(counters.notifications_lost.get(), 5);
}

#[tokio::test]
async fn an_attempt_that_times_out_is_retried() {
    let (notifier, mut requests, _) =
        start(RetryPolicy { timeout: Duration::from_secs(1), ..NO_DELAY }).await;
    notifier.send(event_with("slow"));
    let _unanswered = requests.next("slow").await;
    requests.next("slow").await;
}

#[test]
fn a_wait_for_a_dependency_is_no_error_but_a_cycle_is() {
    let severities = ["DependencyNotReady", "DependencyCycle"].map(|reason| event::severity(true, reason));
    assert_eq!(severities, ["info", "error"]);
}

#[test]
fn metadata_has_the_revision_and_the_annotations_meant_for_it_that_fit() {
    let mut object = object(json!({}));
    object.annotations_mut().extend([
        ("event.toolkit.fluxcd.io/huge".into(), "x".repeat(10_000)),
        ("event.toolkit.fluxcd.io/team".into(), "net".into()),
        ("infra.contrib.fluxcd.io/revision".into(), "forged".into()),
    ]);
    assert_eq!(
        json!(event::metadata(&object, Some("main@sha1:1"))),
        json!({"event.toolkit.fluxcd.io/team": "net", "infra.contrib.fluxcd.io/revision": "main@sha1:1"})
    );
}

#[test]
fn the_revision_is_the_latest_one_that_the_run_or_its_plan_covers() {
    assert_eq!(event::revision(&Record::default()), None);
    let last = ended(RunResult::Succeeded);
    let mut record = Record { last: Some(last.clone()), ..Record::default() };
    assert_eq!(event::revision(&record), Some("main@sha1:1"));
    record.pending =
        Some(PendingPlan { run: last, fingerprint: String::new(), revision: "main@sha1:2".into() });
    assert_eq!(event::revision(&record), Some("main@sha1:2"));
    let current = record.current.insert(run(Stage::Started));
    current.id = "next".into();
    current.inputs.revision = "main@sha1:3".into();
    assert_eq!(event::revision(&record), Some("main@sha1:3"));
}
