//! Starts and crashes the real controller.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use belay_controller::context::Environment;
use belay_controller::manager::Manager;
use belay_controller::options::Options;
use clap::Parser;
use tokio::time::sleep;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::EnvFilter;

use crate::network;
use crate::signal::{Signal, unless};
use crate::world::World;

pub const SYSTEM_NAMESPACE: &str = "belay";
/// An object with this label belongs to another shard, whose controller is not simulated.
pub const SHARD_LABEL: &str = "shard";

/// One process, from its start until it crashes.
pub struct Controller {
    pub name: String,
    has_crashed: Signal<bool>,
}

impl Controller {
    pub fn has_crashed(&self) -> bool {
        self.has_crashed.read(|has_crashed| *has_crashed)
    }

    /// Tasks that the controller has spawned outlive the future that is dropped to crash it, and must do nothing more.
    pub async fn hang_if_crashed(&self) {
        if self.has_crashed() {
            std::future::pending::<()>().await;
        }
    }
}

/// Starts a leader, beside any that there is.
pub fn start_controller(world: &Arc<World>) -> Arc<Controller> {
    let number = world.controllers.lock().len() + 1;
    let controller = Arc::new(Controller { name: format!("c{number}"), has_crashed: Signal::default() });
    world.controllers.lock().push(Arc::clone(&controller));
    world.trace(format_args!("{} starts", controller.name));
    let client = network::client(world, &controller);
    let environment = environment(world, &controller, number);
    let manager =
        Manager::new(client, options(&world.flags.lock()), controller.name.clone(), environment).unwrap();
    let (world, process) = (Arc::clone(world), Arc::clone(&controller));
    tokio::spawn(async move {
        if let Some(result) = unless(process.has_crashed.until(|it| *it), Box::pin(manager.lead())).await {
            world.trace(format_args!(
                "{} exits with {:?}",
                process.name,
                result.map_err(|it| it.to_string())
            ));
            restart_controller(&world, &process, Duration::from_secs(1));
        }
    });
    controller
}

pub fn leaders(world: &World) -> Vec<Arc<Controller>> {
    world.controllers.lock().iter().filter(|controller| !controller.has_crashed()).cloned().collect()
}

pub fn crash_controller(world: &World, controller: &Controller) {
    world.trace(format_args!("{} crashes", controller.name));
    controller.has_crashed.update(|has_crashed| *has_crashed = true);
}

pub fn restart_controller(world: &Arc<World>, controller: &Controller, downtime: Duration) {
    if controller.has_crashed() {
        return;
    }
    crash_controller(world, controller);
    let world = Arc::clone(world);
    tokio::spawn(async move {
        sleep(downtime).await;
        start_controller(&world);
    });
}

fn environment(world: &Arc<World>, controller: &Arc<Controller>, number: usize) -> Environment {
    let ids = AtomicU64::new(0);
    let new_id = move || {
        format!("{number:04x}{:04x}-0000-4000-8000-000000000000", ids.fetch_add(1, Ordering::Relaxed))
    };
    let world = Arc::clone(world);
    Environment {
        clock: world.clock,
        new_id: Arc::new(new_id),
        dial: Some(network::dial(&world, controller)),
        disabled_rule: world.setup.disabled_rule,
        on_effect: Some(Arc::new(move |effect| _ = world.effects.lock().insert(effect))),
    }
}

fn options(flags: &[&str]) -> Options {
    let usual = [
        "belay-controller",
        "--runner-image=runner",
        "--allow-break-the-glass",
        &format!("--namespace={SYSTEM_NAMESPACE}"),
        &format!("--watch-label-selector=!{SHARD_LABEL}"),
    ];
    let is_replaced =
        |usual: &&&str| flags.iter().any(|flag| flag.split('=').next() == usual.split('=').next());
    Options::parse_from(usual.iter().filter(|it| !is_replaced(it)).chain(flags))
}

/// Copies the log of this thread's controllers into the trace.
pub fn log_to_trace(world: &Arc<World>) -> DefaultGuard {
    struct Writer(Arc<World>);
    impl io::Write for Writer {
        fn write(&mut self, line: &[u8]) -> io::Result<usize> {
            self.0.trace(format_args!("    {}", String::from_utf8_lossy(line).trim()));
            Ok(line.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let world = Arc::clone(world);
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new("belay=debug"))
        .with_writer(move || Writer(Arc::clone(&world)))
        .with_ansi(false)
        .with_target(false)
        .without_time();
    tracing::subscriber::set_default(subscriber.finish())
}
