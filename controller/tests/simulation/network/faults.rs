//! What can go wrong with one message, and the delivery of a request under such a fault.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::controller::{Controller, restart_controller};
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The request arrives late.
    Delay(Duration),
    DelayAnswer(Duration),
    /// The connection breaks before the request arrives.
    Lose,
    /// The request takes effect, and then the connection breaks.
    LoseAnswer,
    /// The connection breaks, and the request takes effect later.
    ArriveAfterError(Duration),
    /// The request arrives twice, and the second answer is the one that returns.
    Repeat,
    /// The request is answered, and arrives once more later. Only for runners, whose calls may all be repeated.
    RepeatLater(Duration),
    /// The server answers with an error, and does nothing.
    Error,
    /// The API server answers a write with a conflict, and stores nothing.
    Conflict,
    /// An admission policy denies the request.
    Deny,
    NeverAnswer,
    /// The request takes effect, and the controller dies before it has the answer.
    Crash,
}

#[derive(Default)]
pub struct Faults {
    /// One message in this many gets one of `random`.
    pub one_in: u64,
    pub random: Vec<Fault>,
    scripted: Vec<Scripted>,
}

struct Scripted {
    pattern: String,
    fault: Fault,
    times: usize,
}

/// Why a request has no answer of the server's.
pub enum Undelivered {
    Broken,
    Error,
    Conflict,
    Denied,
}

impl World {
    /// Gives `fault` to the next messages whose line in the trace contains `pattern`.
    pub fn inject(&self, pattern: &str, fault: Fault, times: usize) {
        self.faults.lock().scripted.push(Scripted { pattern: pattern.to_owned(), fault, times });
    }

    pub async fn until_injected(&self) {
        let is_done = || self.faults.lock().scripted.iter().all(|scripted| scripted.times == 0);
        self.until("the scripted faults have happened", is_done).await;
    }

    pub fn stop_faults(&self) {
        *self.faults.lock() = Faults::default();
    }

    /// Waits until a message may pass, and returns its fault. `applies` says which faults it can have.
    pub(super) async fn admit(&self, label: &str, applies: impl Fn(Fault) -> bool) -> Option<Fault> {
        self.sequencer.wait_in_line(label).await;
        let fault = self.draw_fault(label).filter(|fault| applies(*fault))?;
        self.trace(format_args!("{label}: FAULT {fault:?}"));
        Some(fault)
    }

    fn draw_fault(&self, label: &str) -> Option<Fault> {
        let mut faults = self.faults.lock();
        if let Some(scripted) =
            faults.scripted.iter_mut().find(|it| it.times > 0 && label.contains(&it.pattern))
        {
            scripted.times -= 1;
            return Some(scripted.fault);
        }
        if faults.one_in == 0 || !self.one_in(faults.one_in) {
            return None;
        }
        self.choose(&faults.random)
    }
}

/// Takes a request of `controller` to its server, where `serve` carries it out. A request that has been sent goes on
/// even if the controller gives up on it, and a controller that has crashed sends and hears nothing.
pub(super) async fn deliver<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
    world: Arc<World>,
    controller: Arc<Controller>,
    label: String,
    applies: impl Fn(Fault) -> bool + Send + 'static,
    serve: impl Fn() -> F + Send + 'static,
) -> Result<T, Undelivered> {
    controller.hang_if_crashed().await;
    let sender = Arc::clone(&controller);
    let delivery = tokio::spawn(async move {
        let Some(fault) = world.admit(&label, applies).await else { return Ok(serve().await) };
        match fault {
            Fault::Lose => return Err(Undelivered::Broken),
            Fault::Error => return Err(Undelivered::Error),
            Fault::Conflict => return Err(Undelivered::Conflict),
            Fault::Deny => return Err(Undelivered::Denied),
            Fault::NeverAnswer => pending().await,
            Fault::Delay(time) => wait(&world, &label, time).await,
            Fault::Repeat => drop(serve().await),
            Fault::ArriveAfterError(time) => {
                tokio::spawn(serve_later(world, label, time, serve));
                return Err(Undelivered::Broken);
            }
            _ => {}
        }
        let answer = serve().await;
        match fault {
            Fault::LoseAnswer => return Err(Undelivered::Broken),
            Fault::DelayAnswer(time) => wait(&world, &label, time).await,
            Fault::RepeatLater(time) => drop(tokio::spawn(serve_later(world, label, time, serve))),
            Fault::Crash => restart_controller(&world, &sender, world.millis(0..3000)),
            _ => {}
        }
        Ok(answer)
    });
    let answer = delivery.await.unwrap_or(Err(Undelivered::Broken));
    controller.hang_if_crashed().await;
    answer
}

async fn serve_later<F: Future>(world: Arc<World>, label: String, time: Duration, serve: impl Fn() -> F) {
    wait(&world, &label, time).await;
    serve().await;
}

pub(super) async fn wait(world: &World, label: &str, time: Duration) {
    sleep(time).await;
    world.sequencer.wait_in_line(label).await;
}
