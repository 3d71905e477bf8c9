//! Leader election on a Lease.
//!
//! It saves work and is no fence: every write that safety rests on is a compare-and-swap of its own. Each
//! process times the Lease by its own clock, from when it last saw it change.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use belay_store::Shared;
use belay_store::api::{create, is_conflict};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use kube::api::{Api, ObjectMeta, PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::warn;

use super::health::ElectionHealth;
use crate::options::ElectionOptions;

const ATTEMPT_DEADLINE: Duration = Duration::from_secs(4);

pub struct Election {
    pub leases: Api<Lease>,
    pub name: String,
    pub identity: String,
    pub options: ElectionOptions,
    pub pulse: Arc<Shared<ElectionHealth>>,
}

/// Another's hold on the Lease: its resource version, and when we first saw that.
type ObservedLease = Option<(Option<String>, Instant)>;

impl Election {
    /// Returns the time from which the win counts.
    pub async fn win(&self) -> Instant {
        let mut sighting = None;
        loop {
            let asked_at = Instant::now();
            if self.attempt(&mut sighting).await == Some(true) {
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
                (Instant::now(), self.attempt(&mut None).await)
            };
            match timeout_at(renewed_at + self.options.renew_deadline, renewal).await {
                Ok((asked_at, Some(true))) => renewed_at = asked_at,
                Ok((_, None)) => {}
                Ok((_, Some(false))) | Err(_) => return,
            }
        }
    }

    /// More than two attempts and the pause between them take.
    pub fn patience(&self) -> Duration {
        self.options.lease + ATTEMPT_DEADLINE * 2
    }

    /// Spares the next leader the wait.
    pub async fn resign(&self) -> Result<()> {
        let resign = async {
            let mut lease = self.leases.get(&self.name).await?;
            let holder = lease.spec.get_or_insert_default().holder_identity.take();
            ensure!(holder.as_ref() == Some(&self.identity), "this process does not lead");
            Ok(self.leases.replace(&self.name, &PostParams::default(), &lease).await.map(drop)?)
        };
        timeout(ATTEMPT_DEADLINE, resign).await?
    }

    /// Whether we hold the Lease now, if the API server answered.
    async fn attempt(&self, sighting: &mut ObservedLease) -> Option<bool> {
        let answer = timeout(ATTEMPT_DEADLINE, self.take_or_renew(sighting))
            .await
            .unwrap_or_else(|late| Err(late.into()));
        self.pulse.with(|pulse| {
            pulse.attempted = Instant::now();
            pulse.answered = answer.as_ref().map(|leads| (pulse.attempted, *leads)).ok().or(pulse.answered);
        });
        answer
            .inspect_err(|error| {
                warn!(error = format!("{error:#}"), "cannot take or renew the leader's Lease")
            })
            .ok()
    }

    async fn take_or_renew(&self, sighting: &mut ObservedLease) -> Result<bool> {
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
            sighting.take_if(|(version, _)| *version != lease.resource_version());
            let (_, since) = sighting.get_or_insert_with(|| (lease.resource_version(), Instant::now()));
            // During a rollout, the holder may have other timings than ours.
            let theirs = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
            if since.elapsed() < theirs.map_or(self.options.lease, Duration::from_secs) {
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
