//! Leader election on a Lease.
//!
//! The election avoids duplicate work, but is not a fence: every write that safety depends on is a compare-and-swap.
//! Each process times the Lease on its own clock, from when it last saw the Lease change.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use belay_store::api::{create, is_conflict};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use kube::api::{Api, ObjectMeta, PostParams};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::warn;

use super::health::ElectionHealth;
use crate::options::ElectionOptions;

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Election {
    pub leases: Api<Lease>,
    pub name: String,
    pub identity: String,
    pub options: ElectionOptions,
    pub health: Arc<Mutex<ElectionHealth>>,
}

/// A version of the Lease that another process holds.
struct ObservedLease {
    resource_version: Option<String>,
    first_seen: Instant,
}

impl Election {
    /// Waits until this process holds the Lease. Returns the time at which the winning attempt began.
    pub async fn win(&self) -> Instant {
        let mut observed = None;
        loop {
            let asked_at = Instant::now();
            if self.attempt(&mut observed).await == Some(true) {
                return asked_at;
            }
            sleep(self.options.retry_period).await;
        }
    }

    /// Renews the Lease, and returns as soon as this process must stop acting.
    pub async fn hold(&self, mut renewed_at: Instant) {
        loop {
            let renewal = async {
                sleep(self.options.retry_period).await;
                let asked_at = Instant::now();
                (asked_at, self.attempt(&mut None).await)
            };
            match timeout_at(renewed_at + self.options.renew_deadline, renewal).await {
                Ok((asked_at, Some(true))) => renewed_at = asked_at,
                Ok((_, None)) => {}
                Ok((_, Some(false))) | Err(_) => return,
            }
        }
    }

    /// The age at which the probes treat an attempt as stale. It is longer than two attempts and the pause between them.
    pub fn stale_after(&self) -> Duration {
        self.options.lease + ATTEMPT_TIMEOUT * 2
    }

    /// Releases the Lease, so that the next leader need not wait for it to expire.
    pub async fn resign(&self) -> Result<()> {
        let resign = async {
            let mut lease = self.leases.get(&self.name).await?;
            let holder = lease.spec.get_or_insert_default().holder_identity.take();
            ensure!(holder.as_ref() == Some(&self.identity), "this process does not lead");
            Ok(self.leases.replace(&self.name, &PostParams::default(), &lease).await.map(drop)?)
        };
        timeout(ATTEMPT_TIMEOUT, resign).await?
    }

    /// Returns whether this process now holds the Lease, or `None` if the attempt failed.
    async fn attempt(&self, observed: &mut Option<ObservedLease>) -> Option<bool> {
        let answer = timeout(ATTEMPT_TIMEOUT, self.take_or_renew(observed))
            .await
            .unwrap_or_else(|late| Err(late.into()));
        let answer = answer.inspect_err(|error| {
            warn!(error = format!("{error:#}"), "cannot take or renew the leader's Lease")
        });
        let is_leader = answer.ok();
        self.health.lock().record_attempt(is_leader, Instant::now());
        is_leader
    }

    async fn take_or_renew(&self, observed: &mut Option<ObservedLease>) -> Result<bool> {
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.options.lease.as_secs_f64().ceil() as i32),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let Some(lease) = self.leases.get_opt(&self.name).await? else {
            let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
            return won(create(&self.leases, &Lease { metadata, spec }).await);
        };
        let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref());
        if holder.is_some_and(|holder| *holder != self.identity) {
            let resource_version = lease.resource_version();
            observed.take_if(|earlier| earlier.resource_version != resource_version);
            let since = observed
                .get_or_insert(ObservedLease { resource_version, first_seen: Instant::now() })
                .first_seen;
            // During a rollout, the holder may have a different lease duration.
            let duration = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
            if since.elapsed() < duration.map_or(self.options.lease, Duration::from_secs) {
                return Ok(false);
            }
        }
        won(self.leases.replace(&self.name, &PostParams::default(), &Lease { spec, ..lease }).await)
    }
}

fn won(write: kube::Result<Lease>) -> Result<bool> {
    match write {
        Ok(_) => Ok(true),
        Err(error) if is_conflict(&error) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
