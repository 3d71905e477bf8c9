//! Polls of a real Git server on loopback.

use belay_fake_api::FakeSecrets;
use belay_store::Clock;
use belay_tests::git::Repositories;
use futures::StreamExt;

use super::*;
use crate::egress::tests::allowing;
use crate::source::git::tests::over_https;
use crate::testing::object;

#[tokio::test]
async fn a_dependency_is_polled_each_time_that_a_dependant_sees_the_branch_move() {
    let repositories = Repositories::default();
    let (_server, remote) = over_https(&repositories).await;
    let [a, b] = ["a", "b"].map(|text| repositories.commit("org/root", &[("main.tf", text)]));
    let (scratch, secrets) = (tempfile::tempdir().unwrap(), FakeSecrets::with([]));
    let (trigger, mut woken) = futures::channel::mpsc::unbounded();
    let poller = Poller {
        scratch: scratch.path().to_owned(),
        limiter: PollLimiter::default(),
        egress: allowing(&["127.0.0.1"]),
        blobs: BlobStore::new(secrets.secrets.clone(), None, "test", Clock::default()),
        trigger: ReconcileTrigger(trigger),
    };
    let polls = GitPolls { all: Mutex::default(), poller: Arc::new(poller) };
    let desired = DesiredSpec::of(&object(serde_json::json!({})));
    let [dependency, dependant] = ["net", "app"].map(|name| NamespacedName::new("team", name));
    // Reconciles until the object has no poll left to wait for.
    let mut revision_of = async |key| loop {
        let commit = polls.commit(key, &remote, &Scope::default(), &desired, &Record::default());
        let is_polling = polls.all.lock()[key].progress.lock().is_polling;
        match commit {
            Ok(commit) if !is_polling => return commit.revision,
            _ => drop(woken.next().await),
        }
    };

    revision_of(&dependency).await;
    for (round, id) in [&a, &b, &a, &b].into_iter().enumerate() {
        repositories.git("org/root", &["reset", "--hard", id]);
        polls.forget(&dependant);
        let revision = revision_of(&dependant).await;
        polls.poll_now(&dependency, &revision);
        assert_eq!(revision_of(&dependency).await, format!("main@sha1:{id}"), "round {round}");
    }

    let is_polled_for = |hint| {
        polls.poll_now(&dependency, hint);
        std::mem::take(&mut polls.all.lock().get_mut(&dependency).unwrap().is_requested)
    };
    assert_eq!([is_polled_for("main@sha1:1"), is_polled_for("main@sha1:1")], [true, false]);
}
