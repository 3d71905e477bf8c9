//! A controller's connection to the fake API.

use std::future::ready;
use std::io;
use std::sync::Arc;

use belay_fake_api::{FakeApi, Request, Response, Status, Verb};
use futures::stream::{self, BoxStream, StreamExt};
use serde_json::Value;

use super::Fault;
use super::faults::{Undelivered, deliver, wait};
use crate::controller::Controller;
use crate::world::World;

pub fn client(world: &Arc<World>, controller: &Arc<Controller>) -> kube::Client {
    let (world, controller) = (Arc::clone(world), Arc::clone(controller));
    FakeApi::client_through(move |request| send(Arc::clone(&world), Arc::clone(&controller), request))
}

async fn send(world: Arc<World>, controller: Arc<Controller>, request: Request) -> io::Result<Response> {
    let label = format!("{} {request}", controller.name);
    let key = request.key.clone();
    let is_write = request.verb.is_write();
    let applies = move |fault| match fault {
        Fault::Conflict | Fault::Crash | Fault::Repeat => is_write,
        Fault::RepeatLater(_) => false,
        _ => true,
    };
    let serve = {
        let (world, controller, label) = (Arc::clone(&world), Arc::clone(&controller), label.clone());
        move || ready(handle(&world, &controller, &label, &request))
    };
    match deliver(world, controller, label, applies, serve).await {
        Ok(response) => Ok(response),
        Err(Undelivered::Broken) => Err(io::ErrorKind::ConnectionReset.into()),
        Err(Undelivered::Error) => {
            Ok(Response::Failure(Status::new(500, "InternalError", "etcd has no leader")))
        }
        Err(Undelivered::Denied) => {
            Ok(Response::Failure(Status::new(422, "Invalid", "a policy denied the request")))
        }
        Err(Undelivered::Conflict) => Ok(Response::Failure(Status::conflict(&key))),
    }
}

fn handle(world: &Arc<World>, controller: &Arc<Controller>, label: &str, request: &Request) -> Response {
    drop(world.oracle());
    let response = world.api.handle(request);
    match &response {
        Response::Failure(status) if request.verb != Verb::Get => {
            world.trace(format_args!("{label}: {}", status.reason))
        }
        _ if request.verb.is_write() || world.setup.is_verbose => world.trace(label),
        _ => {}
    }
    world.oracle.lock().observe_controller(world);
    let Response::Events(events) = response else { return response };
    let label = format!("{} event of {}", controller.name, request.key.resource);
    Response::Events(with_faults(Arc::clone(world), Arc::clone(controller), label, events))
}

/// A watch can lag, repeat an event, break, or break and expire.
fn with_faults(
    world: Arc<World>,
    controller: Arc<Controller>,
    label: String,
    events: BoxStream<'static, Value>,
) -> BoxStream<'static, Value> {
    let pass = move |event: Value| {
        let (world, controller, label) = (Arc::clone(&world), Arc::clone(&controller), label.clone());
        async move {
            controller.hang_if_crashed().await;
            let applies =
                |fault| matches!(fault, Fault::Delay(_) | Fault::Repeat | Fault::Lose | Fault::Error);
            match world.admit(&label, applies).await {
                Some(Fault::Delay(time)) => wait(&world, &label, time).await,
                Some(Fault::Repeat) => return Some(vec![event.clone(), event]),
                Some(Fault::Lose) => return None,
                Some(_) => {
                    world.api.compact();
                    return None;
                }
                None => {}
            }
            Some(vec![event])
        }
    };
    events.then(pass).scan((), |(), passed| ready(passed)).flat_map(stream::iter).boxed()
}
