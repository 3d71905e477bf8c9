//! Lets one message through each millisecond, in an order that depends only on the messages.
//!
//! The controller iterates over hash maps and compresses on other threads, so the order in which it sends messages
//! within one instant differs from run to run. The paused clock moves on only when every task waits, so all the
//! messages of an instant are here before the first one is let through.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use crate::signal::Signal;
use crate::world::World;

/// Many times what any simulation needs.
const MAX_MESSAGES: u64 = 100_000;

#[derive(Default)]
pub struct Sequencer {
    waiting: Signal<Queue>,
    /// How many messages have been let through.
    pub delivered: Signal<u64>,
}

#[derive(Default)]
struct Queue {
    messages: BTreeMap<(Instant, String, u64), oneshot::Sender<()>>,
    arrivals: u64,
}

impl Sequencer {
    pub async fn wait_in_line(&self, label: &str) {
        let (sender, receiver) = oneshot::channel();
        self.waiting.update(|queue| {
            queue.arrivals += 1;
            queue.messages.insert((Instant::now(), label.to_owned(), queue.arrivals), sender);
        });
        let _ = receiver.await;
    }

    pub async fn run(world: Arc<World>) {
        let Self { waiting, delivered } = &world.sequencer;
        for count in 1..MAX_MESSAGES {
            waiting.until(|queue| !queue.messages.is_empty()).await;
            sleep(Duration::from_millis(1)).await;
            let (_, sender) = waiting.update(|queue| queue.messages.pop_first()).unwrap();
            let _ = sender.send(());
            delivered.update(|delivered| *delivered = count);
        }
        world.fail("the controller never comes to rest");
    }
}
