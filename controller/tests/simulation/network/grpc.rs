//! A controller's connection to a fake runner: tonic's generated server as the channel, with no socket.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use belay_controller::session::{Channel, Dial};
use belay_proto::runner_server::RunnerServer;
use futures::{FutureExt, stream};
use http_body_util::{BodyExt, Full, StreamBody};
use tokio::time::sleep;
use tonic::Status;
use tonic::body::Body;
use tower::ServiceExt;

use super::Fault;
use super::faults::{deliver, wait};
use crate::controller::Controller;
use crate::runner::{Runner, Service};
use crate::signal::unless;
use crate::world::World;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the real channel's pings take to find that packets are dropped.
const PING_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
struct Connection {
    world: Arc<World>,
    controller: Arc<Controller>,
    runner: Arc<Runner>,
}

pub fn dial(world: &Arc<World>, controller: &Arc<Controller>) -> Dial {
    let (world, controller) = (Arc::clone(world), Arc::clone(controller));
    Arc::new(move |address| connect(Arc::clone(&world), Arc::clone(&controller), address).boxed())
}

async fn connect(
    world: Arc<World>,
    controller: Arc<Controller>,
    address: SocketAddr,
) -> anyhow::Result<Channel> {
    let runner = world.runners.lock().get(&address.ip()).cloned().context("no route to host")?;
    if runner.is_cut_off() {
        sleep(CONNECT_TIMEOUT).await;
        bail!("no answer within 3 s");
    }
    if runner.has_exited() {
        bail!("connection refused");
    }
    let connection = Connection { world, controller, runner };
    Ok(Channel::new(tower::service_fn(move |request| {
        let connection = connection.clone();
        async move { unless(connection.broken(), connection.call(request)).await.unwrap_or_else(|| Err(reset())) }
    })))
}

fn reset() -> Status {
    Status::unavailable("the connection was reset")
}

impl Connection {
    async fn broken(&self) {
        self.runner.process.until(|process| process.is_cut_off || process.exit_code.is_some()).await;
        // The last answer of a runner that exits by itself still arrives.
        sleep(if self.runner.is_cut_off() { PING_TIMEOUT } else { Duration::from_millis(20) }).await;
    }

    async fn call(&self, request: http::Request<Body>) -> Result<http::Response<Body>, Status> {
        let method = request.uri().path().rsplit('/').next().unwrap_or_default().to_owned();
        let label = format!("{} {method} {}", self.controller.name, self.runner.hostname);
        let response = if method == "Lease" {
            let request = request.map(|body| self.with_faults(body, format!("{label} answer")));
            self.clone().serve(request).await
        } else {
            self.send_whole(request, &method, &label).await?
        };
        if matches!(method.as_str(), "Lease" | "Events" | "ReadJournal") {
            return Ok(response?.map(|body| self.with_faults(body, format!("{label} message"))));
        }
        response
    }

    async fn send_whole(
        &self,
        request: http::Request<Body>,
        method: &str,
        label: &str,
    ) -> Result<Result<http::Response<Body>, Status>, Status> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let is_traced = self.world.setup.is_verbose || !matches!(method, "GetStatus" | "Upload" | "Download");
        let (connection, line) = (self.clone(), label.to_owned());
        let serve = move || {
            if is_traced {
                connection.world.trace(&line);
            }
            connection
                .clone()
                .serve(http::Request::from_parts(head.clone(), Body::new(Full::new(body.clone()))))
        };
        let applies = |fault| fault != Fault::Conflict;
        let (world, controller) = (Arc::clone(&self.world), Arc::clone(&self.controller));
        deliver(world, controller, label.to_owned(), applies, serve).await.map_err(|_| reset())
    }

    async fn serve(self, request: http::Request<Body>) -> Result<http::Response<Body>, Status> {
        if self.runner.is_cut_off() || self.runner.has_exited() {
            self.broken().await;
            return Err(reset());
        }
        let Ok(response) = RunnerServer::new(Service(self.runner)).oneshot(request).await;
        Ok(response)
    }

    /// Each message of a stream can be late, or break the stream.
    fn with_faults(&self, body: Body, label: String) -> Body {
        let next = |state: Option<(Self, Body, String)>| async move {
            let (connection, mut body, label) = state?;
            let frame = async {
                let frame = body.frame().await?;
                Some(connection.pass(&label).await.and(frame))
            };
            match unless(connection.broken(), frame).await.unwrap_or_else(|| Some(Err(reset())))? {
                Ok(frame) => Some((Ok(frame), Some((connection, body, label)))),
                Err(status) => Some((Err(status), None)),
            }
        };
        Body::new(StreamBody::new(stream::unfold(Some((self.clone(), body, label)), next)))
    }

    async fn pass(&self, label: &str) -> Result<(), Status> {
        match self.world.admit(label, |fault| matches!(fault, Fault::Delay(_) | Fault::Lose)).await {
            Some(Fault::Delay(time)) => wait(&self.world, label, time).await,
            Some(_) => return Err(reset()),
            None => {}
        }
        self.runner.process.until(|process| !process.is_cut_off).await;
        if self.controller.has_crashed() { Err(reset()) } else { Ok(()) }
    }
}
