//! The fake engine's language, its state files and its plans.
//!
//! A module is one file, `main.tf`. Each line declares a resource, as `ADDRESS = VALUE` or `ADDRESS = var.NAME`. The
//! expression `var.NAME + 1` fails unless the variable is a number. Each resource is an output, and the output `out` is
//! the value of the first.
//!
//! `ADDRESS = data.NAME` reads a value from the cloud, `ADDRESS = removed` forgets the resource, and a resource with the
//! value `unhealthy` fails a check.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{Read, Write};

use belay_proto::{PlanReport, PlanSummary, StateVersion};
use bytes::Bytes;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::cloud::Cloud;

const REMOVED: &str = "removed";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    pub code: String,
    pub variables: BTreeMap<String, String>,
}

impl Inputs {
    pub fn unpack(source: &[u8], variables: &[u8]) -> Self {
        let mut code = String::new();
        for file in tar::Archive::new(GzDecoder::new(source)).entries().unwrap() {
            let mut file = file.unwrap();
            if file.path().unwrap().ends_with("main.tf") {
                file.read_to_string(&mut code).unwrap();
            }
        }
        Self { code, variables: serde_json::from_slice(variables).unwrap() }
    }

    /// The value of each address.
    pub fn evaluate(&self) -> Result<BTreeMap<String, String>, String> {
        let mut resources = BTreeMap::new();
        for line in self.code.lines() {
            let (address, expression) = line.split_once(" = ").ok_or(format!("Invalid line {line:?}"))?;
            let value = match expression.strip_prefix("var.") {
                Some(reference) => self.variable(reference)?,
                None => expression.to_owned(),
            };
            resources.insert(address.to_owned(), value);
        }
        Ok(resources)
    }

    fn variable(&self, reference: &str) -> Result<String, String> {
        let Some(name) = reference.strip_suffix(" + 1") else {
            return Ok(self.variables.get(reference).map_or("unset", String::as_str).to_owned());
        };
        let number = self.variables.get(name).and_then(|value| value.parse::<u64>().ok());
        Ok((number.ok_or(format!("The variable {name} must be a number"))? + 1).to_string())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub id: usize,
    pub value: String,
}

/// The default, with no lineage, stands for a state that does not exist.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub lineage: String,
    pub serial: u64,
    pub resources: BTreeMap<String, Instance>,
}

impl State {
    pub fn parse(file: &[u8]) -> Self {
        let file: Value = serde_json::from_slice(file).unwrap();
        let resource = |it: &Value| {
            let instance = Instance::deserialize(&it["instances"][0]["attributes"]).unwrap();
            (it["name"].as_str().unwrap().to_owned(), instance)
        };
        Self {
            lineage: file["lineage"].as_str().unwrap().to_owned(),
            serial: file["serial"].as_u64().unwrap(),
            resources: file["resources"].as_array().unwrap().iter().map(resource).collect(),
        }
    }

    pub fn to_file(&self) -> Bytes {
        let resource = |(address, instance)| json!({"mode": "managed", "type": "fake", "name": address, "instances": [{"attributes": instance}]});
        let resources: Vec<_> = self.resources.iter().map(resource).collect();
        json!({"version": 4, "lineage": self.lineage, "serial": self.serial, "outputs": self.outputs_json(), "resources": resources})
            .to_string()
            .into()
    }

    pub fn unzip(gzipped: &[u8]) -> Self {
        let mut file = Vec::new();
        GzDecoder::new(gzipped).read_to_end(&mut file).unwrap();
        Self::parse(&file)
    }

    pub fn zip(&self) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&self.to_file()).unwrap();
        encoder.finish().unwrap()
    }

    pub fn exists(&self) -> bool {
        !self.lineage.is_empty()
    }

    pub fn version(&self) -> StateVersion {
        StateVersion { lineage: self.lineage.clone(), serial: self.serial }
    }

    pub fn output(&self) -> Option<&str> {
        self.resources.values().next().map(|first| first.value.as_str())
    }

    pub fn outputs(&self) -> BTreeMap<&str, &str> {
        let each = self.resources.iter().map(|(address, it)| (address.as_str(), it.value.as_str()));
        each.chain(self.output().map(|value| ("out", value))).collect()
    }

    /// As in a state file, and as `output -json` prints them.
    pub fn outputs_json(&self) -> Value {
        self.outputs()
            .into_iter()
            .map(|(name, value)| (name, json!({"type": "string", "value": value})))
            .collect()
    }

    pub fn record(&mut self, address: &str, result: Option<Instance>) {
        match result {
            Some(instance) => self.resources.insert(address.to_owned(), instance),
            None => self.resources.remove(address),
        };
    }

    /// Makes this the next version, which begins a lineage if `plan` was made with no state.
    pub fn advance(&mut self, plan: &Plan) {
        if !self.exists() {
            self.lineage = format!("lineage-{:.8}", plan.run_id);
        }
        self.serial += 1;
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Create(String),
    Update(Instance),
    Delete(usize),
    Forget(usize),
}

impl Action {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Create(_) => "create",
            Self::Update(_) => "update",
            Self::Delete(_) => "delete",
            Self::Forget(_) => "forget",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// Of the run that made the plan.
    pub run_id: String,
    pub inputs: Inputs,
    pub is_destroy: bool,
    pub base: State,
    pub changes: BTreeMap<String, Action>,
}

impl Plan {
    /// Like an engine, it asks the cloud only about the resources that the state has.
    pub fn make(
        run_id: &str,
        inputs: Inputs,
        is_destroy: bool,
        base: State,
        cloud: &Cloud,
    ) -> Result<Self, String> {
        let mut wanted = inputs.evaluate()?;
        if is_destroy {
            wanted.clear();
        }
        for value in wanted.values_mut() {
            if let Some(name) = value.strip_prefix("data.") {
                *value = cloud.data.get(name).ok_or(format!("The data source {name} finds nothing"))?.clone();
            }
        }
        let mut changes = BTreeMap::new();
        for (address, known) in &base.resources {
            let action = match (wanted.remove(address), cloud.value_of(known.id)) {
                (None, _) => Action::Delete(known.id),
                (Some(value), _) if value == REMOVED => Action::Forget(known.id),
                (Some(value), None) => Action::Create(value),
                (Some(value), Some(real)) if value == real && value == known.value => continue,
                (Some(value), Some(_)) => Action::Update(Instance { id: known.id, value }),
            };
            changes.insert(address.clone(), action);
        }
        wanted.retain(|_, value| value != REMOVED);
        changes.extend(wanted.into_iter().map(|(address, value)| (address, Action::Create(value))));
        Ok(Self { run_id: run_id.to_owned(), inputs, is_destroy, base, changes })
    }

    pub fn removes_nothing(&self) -> bool {
        !self.changes.values().any(|action| matches!(action, Action::Delete(_) | Action::Forget(_)))
    }

    pub fn report(&self, is_targeted: bool) -> PlanReport {
        let digest = Sha256::digest(serde_json::to_vec(&self.changes).unwrap()).to_vec();
        let failing = self.inputs.code.lines().filter_map(|line| line.strip_suffix(" = unhealthy"));
        PlanReport {
            digest: if self.changes.is_empty() { Bytes::new() } else { digest.into() },
            is_targeted,
            warnings: failing.map(|address| format!("Check block assertion failed: {address}")).collect(),
        }
    }

    pub fn summary(&self) -> PlanSummary {
        let count = |word| self.changes.values().filter(|action| action.word() == word).count() as u32;
        PlanSummary {
            has_changes: !self.changes.is_empty(),
            add: count("create"),
            change: count("update"),
            destroy: count("delete"),
            forget: count("forget"),
            is_from_model: true,
            ..PlanSummary::default()
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} on {}/{}", self.changes, self.base.lineage, self.base.serial)
    }
}

/// An entry of the journal. The real runner sends about as many batches for one change.
#[derive(Serialize, Deserialize)]
pub enum Entry {
    Intent { address: String },
    Result { address: String, instance: Option<Instance> },
    Ended,
}
