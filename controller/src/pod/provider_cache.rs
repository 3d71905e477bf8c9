//! Gives a runner its namespace's provider cache.

use std::path::Path;

use belay_api::{Reason, RunnerPodTemplate};
use belay_core::model::{Record, Run, RunResult};
use k8s_openapi::api::core::v1::{
    EnvVar, PersistentVolumeClaim, PersistentVolumeClaimVolumeSource, Volume, VolumeMount,
};
use kube::ResourceExt;

const VARIABLE: &str = "BELAY_PROVIDER_CACHE";
const VOLUME: &str = "belay-providers";
const MOUNT_PATH: &str = "/belay/providers";

#[derive(Debug, PartialEq)]
pub struct CacheVolume {
    name: String,
    is_read_only: bool,
}

impl CacheVolume {
    /// The error completes a sentence about the PVC.
    pub fn of(pvc: &PersistentVolumeClaim, record: &Record) -> Result<Self, &'static str> {
        let modes = pvc.spec.as_ref().and_then(|spec| spec.access_modes.as_deref()).unwrap_or_default();
        let allows = |mode: &str| modes.iter().any(|it| it == mode);
        if pvc.metadata.deletion_timestamp.is_some() {
            return Err("is being deleted");
        }
        if !allows("ReadWriteMany") && !allows("ReadOnlyMany") {
            return Err(
                "can be mounted on only one node, whose loss would block every run. Make it ReadWriteMany",
            );
        }
        if pvc.status.as_ref().and_then(|status| status.phase.as_deref()) != Some("Bound") {
            return Err("is not bound. If its class waits for a first consumer, mount it in any pod once");
        }
        let last = record.pending_recovery.as_ref().map_or(&record.last, |recovery| &recovery.last_attempt);
        if let Some(RunResult::Failed(error)) = last.as_ref().and_then(Run::result)
            && error.reason == Reason::RunnerNotStarted
        {
            return Err("may be why the last pod did not start");
        }
        Ok(Self { name: pvc.name_any(), is_read_only: !allows("ReadWriteMany") })
    }
}

/// Does nothing if the template names its own cache.
pub fn mount(template: &mut RunnerPodTemplate, pvc: &CacheVolume) {
    let spec = template.spec.get_or_insert_default();
    let env = spec.env.get_or_insert_default();
    if env.iter().any(|variable| variable.name == VARIABLE) {
        return;
    }
    env.push(EnvVar { name: VARIABLE.to_owned(), value: Some(MOUNT_PATH.to_owned()), value_from: None });
    let source =
        PersistentVolumeClaimVolumeSource { claim_name: pvc.name.clone(), read_only: Some(pvc.is_read_only) };
    let volume =
        Volume { name: VOLUME.to_owned(), persistent_volume_claim: Some(source), ..Volume::default() };
    spec.volumes.get_or_insert_default().push(volume);
    let mount =
        VolumeMount { name: VOLUME.to_owned(), mount_path: MOUNT_PATH.to_owned(), ..VolumeMount::default() };
    spec.volume_mounts.get_or_insert_default().push(mount);
}

/// Whether `volume` is mounted as the template's own cache, and nowhere else.
pub fn is_only_cache(template: &RunnerPodTemplate, volume: &str) -> bool {
    let Some(spec) = &template.spec else { return false };
    let variable = spec.env.iter().flatten().rfind(|variable| variable.name == VARIABLE);
    let Some(directory) = variable.and_then(|variable| variable.value.as_ref()) else { return false };
    let init_mounts = spec.init_containers.iter().flatten().flat_map(|it| it.volume_mounts.iter().flatten());
    let mounts = spec.volume_mounts.iter().flatten().chain(init_mounts);
    mounts
        .filter(|mount| mount.name == volume)
        .all(|mount| Path::new(&mount.mount_path) == Path::new(directory))
}

#[cfg(test)]
mod tests {
    use belay_core::model::ConditionError;
    use serde_json::json;

    use super::*;
    use crate::testing::ended;

    fn pvc(mode: &str) -> Result<CacheVolume, &'static str> {
        pvc_in(mode, "Bound", &Record::default())
    }

    fn pvc_in(mode: &str, phase: &str, record: &Record) -> Result<CacheVolume, &'static str> {
        let pvc = json!({"metadata": {}, "spec": {"accessModes": [mode]}, "status": {"phase": phase}});
        CacheVolume::of(&serde_json::from_value(pvc).unwrap(), record)
    }

    #[test]
    fn a_pvc_that_cannot_be_mounted_fails_at_most_one_attempt() {
        let mut record = Record::default();
        assert!(pvc_in("ReadWriteMany", "Pending", &record).unwrap_err().contains("not bound"));
        for (reason, is_used) in [(Reason::RunnerNotStarted, false), (Reason::TFExecInitFailed, true)] {
            record.last = Some(ended(RunResult::Failed(ConditionError::new(reason, ""))));
            assert_eq!(pvc_in("ReadWriteMany", "Bound", &record).is_ok(), is_used);
        }
    }

    #[test]
    fn only_a_pvc_that_every_node_can_mount_is_used() {
        assert!(!pvc("ReadWriteMany").unwrap().is_read_only && pvc("ReadOnlyMany").unwrap().is_read_only);
        assert!(pvc("ReadWriteOnce").unwrap_err().contains("Make it ReadWriteMany"));
    }

    #[test]
    fn a_template_keeps_a_cache_of_its_own() {
        let own = json!({"spec": {"env": [{"name": VARIABLE, "value": "/own"}]}});
        let mut template: RunnerPodTemplate = serde_json::from_value(own).unwrap();
        mount(&mut template, &pvc("ReadWriteMany").unwrap());
        let spec = template.spec.unwrap();
        assert_eq!((spec.env.unwrap().len(), spec.volumes), (1, None));
    }
}
