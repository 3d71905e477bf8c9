//! The innermost layer. It sends a call to the provider, and has the provider started if the call is the first to need it.

use hyper::client::conn::http2::SendRequest;
use tokio::sync::watch;
use tonic::Status;
use tonic::body::Body;

use crate::tap::call::{Answer, Call, unavailable};
use crate::tap::wire::Method;

/// The provider behind one connection.
#[derive(Clone, Default)]
pub struct ProviderProcess(watch::Sender<State>);

#[derive(Default)]
enum State {
    #[default]
    NotStarted,
    Starting,
    Running(SendRequest<Body>),
    /// It has exited, has failed to start, or was shut down before it was needed.
    Ended,
}

/// What the engine's calls require of the shim.
#[derive(Debug, PartialEq)]
pub enum Demand {
    Start,
    Exit,
    /// The provider is already running.
    None,
}

impl ProviderProcess {
    pub fn set_running(&self, sender: SendRequest<Body>) {
        self.0.send_replace(State::Running(sender));
    }

    /// Fails the calls that wait for the provider to start, and all later calls.
    pub fn set_ended(&self) {
        self.0.send_replace(State::Ended);
    }

    /// Waits for as long as no call has needed the provider.
    pub async fn demand(&self) -> Demand {
        let mut states = self.0.subscribe();
        match states.wait_for(|state| !matches!(state, State::NotStarted)).await.as_deref() {
            Ok(State::Starting) => Demand::Start,
            Ok(State::Running(_)) => Demand::None,
            _ => Demand::Exit,
        }
    }

    pub(super) async fn forward(self, call: Call) -> Result<Answer, Status> {
        if matches!(*self.0.borrow(), State::NotStarted) && call.method == Method::Stop {
            return Ok(Answer::empty());
        }
        match call.method {
            // The engine opens these streams as soon as it connects. They wait for another call to start the provider.
            Method::PluginStream => {}
            Method::Shutdown if self.leave_not_started(State::Ended) => return Ok(Answer::empty()),
            _ => _ = self.leave_not_started(State::Starting),
        }
        let response = self.sender().await?.send_request(call.request).await.map_err(unavailable)?;
        let response = response.map(Body::new);
        match call.method {
            // A `Stop` that the journal layer has withheld has no reader, and dropping its response would cancel it.
            Method::Apply | Method::Stop => Answer::buffered(call.method, response).await,
            _ => Ok(Answer { reply: None, response }),
        }
    }

    /// Returns false, and changes nothing, if the provider has been needed before.
    fn leave_not_started(&self, next: State) -> bool {
        self.0.send_if_modified(|state| {
            let is_not_started = matches!(state, State::NotStarted);
            if is_not_started {
                *state = next;
            }
            is_not_started
        })
    }

    async fn sender(&self) -> Result<SendRequest<Body>, Status> {
        let mut states = self.0.subscribe();
        match states.wait_for(|state| matches!(state, State::Running(_) | State::Ended)).await.as_deref() {
            Ok(State::Running(sender)) => Ok(sender.clone()),
            _ => Err(unavailable("the provider is not running")),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;
    use tonic::Code;

    use super::*;

    fn call(method: Method) -> Call {
        Call { method, apply: None, request: http::Request::new(Body::empty()) }
    }

    fn demand(process: &ProviderProcess) -> Option<Demand> {
        process.demand().now_or_never()
    }

    #[test]
    fn the_streams_of_go_plugin_wait_and_start_no_provider() {
        let process = ProviderProcess::default();
        assert!(process.clone().forward(call(Method::PluginStream)).now_or_never().is_none());
        assert_eq!(demand(&process), None);
    }

    #[test]
    fn a_stop_is_answered_without_starting_the_provider() {
        let process = ProviderProcess::default();
        assert!(process.clone().forward(call(Method::Stop)).now_or_never().unwrap().is_ok());
        assert_eq!(demand(&process), None);
    }

    #[test]
    fn a_shutdown_ends_the_shim_without_starting_the_provider() {
        let process = ProviderProcess::default();
        assert!(process.clone().forward(call(Method::Shutdown)).now_or_never().unwrap().is_ok());
        assert_eq!(demand(&process), Some(Demand::Exit));
    }

    #[test]
    fn any_other_call_starts_the_provider_and_fails_if_it_does_not_start() {
        let process = ProviderProcess::default();
        let mut answer = pin!(process.clone().forward(call(Method::Other)));
        assert!(answer.as_mut().now_or_never().is_none());
        assert_eq!(demand(&process), Some(Demand::Start));
        process.set_ended();
        assert_eq!(answer.now_or_never().unwrap().err().unwrap().code(), Code::Unavailable);
    }
}
