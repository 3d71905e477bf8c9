//! The spec and the inputs of a run.

use belay_proto::run_spec::Backend;
use belay_proto::{
    BackendSetting, Blob, Engine, LockInfo, LockStatus, ManagedBackend, OwnBackend, Recovery, RunSpec,
    SchemaCache,
};
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;

pub const ONE_RESOURCE: &str = "resource \"terraform_data\" \"one\" {}\n";

#[derive(Clone)]
pub struct Job {
    pub spec: RunSpec,
    pub blobs: Vec<(Blob, Bytes)>,
    pub schema_cache: Option<SchemaCache>,
}

impl Job {
    /// A job with managed state, which does not exist yet.
    pub fn new(engine: Engine, module: &str) -> Self {
        Self::of_files(engine, &[("main.tf", module)])
    }

    /// A text of `-> TARGET` stands for a link.
    pub fn of_files(engine: Engine, files: &[(&str, &str)]) -> Self {
        let lock = Some(LockStatus::held_by_this_run(LockInfo::default()));
        let spec = RunSpec {
            engine: engine.into(),
            source_folder: "source".into(),
            backend: Some(Backend::Managed(ManagedBackend { lock, ..ManagedBackend::default() })),
            ..RunSpec::default()
        };
        Self { spec, blobs: vec![(Blob::Source, archive(files))], schema_cache: None }
    }

    pub fn with(mut self, change: impl FnOnce(&mut RunSpec)) -> Self {
        change(&mut self.spec);
        self
    }

    pub fn with_blob(mut self, blob: Blob, content: impl Into<Bytes>) -> Self {
        self.blobs.push((blob, content.into()));
        self
    }

    pub fn with_managed(mut self, change: impl FnOnce(&mut ManagedBackend)) -> Self {
        let Some(Backend::Managed(managed)) = &mut self.spec.backend else { panic!("not managed") };
        change(managed);
        self
    }

    pub fn with_state(self, state: Bytes) -> Self {
        self.with_managed(|managed| managed.has_state = true).with_blob(Blob::State, state)
    }

    pub fn on(self, backend: &OwnBackend) -> Self {
        self.with(|spec| spec.backend = Some(Backend::Own(backend.clone())))
    }

    /// The recovery of this job, as if it had crashed on this machine.
    pub fn recovery(&self) -> Self {
        self.recovery_of(&hostname())
    }

    pub fn recovery_of(&self, host: &str) -> Self {
        let crashed_hostnames = vec!["an-earlier-attempt".to_owned(), host.to_owned()];
        self.clone().with(|spec| spec.recovery = Some(Recovery { crashed_hostnames, ..Recovery::default() }))
    }
}

pub fn user_backend(kind: &str, settings: &[(&str, &str)]) -> OwnBackend {
    let settings =
        settings.iter().map(|&(key, value)| BackendSetting { key: key.into(), value: value.into() });
    OwnBackend {
        configuration: format!("backend {kind:?} {{}}"),
        settings: settings.collect(),
        ..OwnBackend::default()
    }
}

pub fn hostname() -> String {
    nix::unistd::gethostname().unwrap().into_string().unwrap()
}

fn archive(files: &[(&str, &str)]) -> Bytes {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o644);
        if let Some(target) = text.strip_prefix("-> ") {
            header.set_size(0);
            header.set_entry_type(tar::EntryType::Symlink);
            archive.append_link(&mut header, name, target).unwrap();
        } else {
            header.set_size(text.len() as u64);
            archive.append_data(&mut header, name, text.as_bytes()).unwrap();
        }
    }
    archive.into_inner().unwrap().finish().unwrap().into()
}
