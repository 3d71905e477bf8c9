//! The runner's images. Each is known by the engine in it.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::model::naming::sha256_hex;

pub const USUAL_ENGINE: &str = "OpenTofu 1.12.6";

#[derive(Default)]
pub struct Registry {
    /// Any other name has the usual engine.
    tags: BTreeMap<String, &'static str>,
    digests: BTreeMap<String, &'static str>,
    pub deleted: BTreeSet<&'static str>,
    /// Every recovery with these engines fails.
    pub broken: BTreeSet<&'static str>,
    /// The engine of each run that has begun, by its id.
    pub runs: BTreeMap<String, &'static str>,
}

impl Registry {
    pub fn push(&mut self, name: &str, engine: &'static str) {
        self.tags.insert(name.to_owned(), engine);
    }

    /// Returns the engine, and the `imageID` that a kubelet would report.
    pub fn pull(&mut self, image: &str) -> Option<(&'static str, String)> {
        let engine = match image.split_once('@') {
            Some((_, digest)) => *self.digests.get(digest)?,
            None => self.tags.get(image).copied().unwrap_or(USUAL_ENGINE),
        };
        let digest = format!("sha256:{}", sha256_hex(engine));
        self.digests.insert(digest.clone(), engine);
        let repository = image.split([':', '@']).next()?;
        (!self.deleted.contains(engine)).then(|| (engine, format!("docker.io/library/{repository}@{digest}")))
    }
}
