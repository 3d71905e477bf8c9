//! How many requests the controller makes of the API server when nothing goes wrong.

use std::sync::Arc;
use std::time::Duration;

use belay_fake_api::{Request, Verb};
use belay_proto::Phase;
use serde_json::json;
use tokio::time::sleep;

use crate::controller::SYSTEM_NAMESPACE;
use crate::outsiders::runner_in;
use crate::scenarios::apply_new;
use crate::world::{Setup, World, simulate};

/// Long enough for all that follows a run to have happened.
const QUIET: Duration = Duration::from_secs(15);

/// Periodic garbage collection lists pods and namespaces in the whole cluster, and the store by kind.
fn is_garbage_collection(request: &Request) -> bool {
    let lists_a_kind =
        request.key.namespace == SYSTEM_NAMESPACE && !request.parameter("labelSelector").contains("group");
    request.verb == Verb::List && (request.key.namespace.is_empty() || lists_a_kind)
}

async fn require_at_most(world: &World, limit: usize, work: impl Future) {
    sleep(QUIET).await;
    world.api.take_requests();
    world.trace("the count begins");
    work.await;
    sleep(QUIET).await;
    let mut requests = world.api.take_requests();
    requests.retain(|request| request.verb != Verb::Watch && !is_garbage_collection(request));
    let lines: Vec<String> = requests.iter().map(Request::to_string).collect();
    println!("{} requests:\n{}", lines.len(), lines.join("\n"));
    world.require(
        lines.len() <= limit,
        format_args!("there are at most {limit} requests, as there are {}", lines.len()),
    );
}

#[test]
fn a_first_apply_takes_at_most_40_requests() {
    let script = async |world: &Arc<World>| {
        world.create_namespace();
        require_at_most(world, 40, apply_new(world, "net", json!({}))).await;
    };
    simulate(Setup::default(), script).assert_passed();
}

#[test]
fn a_drift_check_takes_at_most_20_requests() {
    let script = async |world: &Arc<World>| {
        let drift_check =
            || world.until("a drift check plans", || runner_in(world, Phase::Planning).is_some());
        apply_new(world, "net", json!({"interval": "35s"})).await;
        // By then the history of runs is full, so that each check also removes one.
        for _ in 0..6 {
            drift_check().await;
            sleep(Duration::from_secs(1)).await;
        }
        require_at_most(world, 20, drift_check()).await;
    };
    simulate(Setup::default(), script).assert_passed();
}

#[test]
fn an_idle_wake_up_takes_at_most_2_requests() {
    let script = async |world: &Arc<World>| {
        apply_new(world, "net", json!({})).await;
        require_at_most(world, 2, async { world.annotate("net", "example.com/note", "hello") }).await;
    };
    simulate(Setup::default(), script).assert_passed();
}
