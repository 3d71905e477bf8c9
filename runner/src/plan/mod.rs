//! A saved plan, read without the engine: the changes, the state that they start from, and the code.

mod bundle;
mod config;
mod file;
pub mod generated;
pub mod home;
pub mod key;
mod members;
pub mod modules;
mod provider_key;
pub mod variables;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use belay_tfstate::Address;
use prost::Message;

pub use self::bundle::{Bundle, PortablePlanFiles};
pub use self::config::{Config, ResourceConfig};
pub use self::members::Members;
pub use self::provider_key::ProviderKey;
use crate::step::{Action, Step};
use crate::value::{self, Value};

/// The action of a data source.
const READ: i32 = 2;
const BUILT_IN_PROVIDER: &str = "provider[\"terraform.io/builtin/terraform\"]";

#[derive(Default)]
pub struct SavedPlan {
    /// The changes by address, as the engine writes it. An address has several changes if it has deposed objects.
    pub changes: BTreeMap<String, Vec<Change>>,
    /// The blocks of the data sources that are read during the apply.
    pub deferred_reads: BTreeSet<String>,
    /// The state that the apply starts from: refreshed, with moves and imports done.
    pub prior_state: Vec<u8>,
    /// The state before the refresh and the imports.
    pub unrefreshed_state: Vec<u8>,
    pub config: Config,
    /// The values of the sensitive outputs, before and after.
    pub sensitive_outputs: Vec<Value>,
    /// Of the engine that made the plan. No other version applies it.
    pub engine_version: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Keep,
    Create,
    Update,
    Delete,
    DeleteThenCreate,
    CreateThenDelete,
    Forget,
    CreateAndForget,
}

/// What the plan does to one object of a managed resource.
pub struct Change {
    pub address_text: String,
    pub address: Address,
    pub moved_from: Option<Address>,
    /// Empty for the current object.
    pub deposed: String,
    pub provider: String,
    pub kind: Kind,
    pub imports: bool,
    pub before: Value,
    pub after: Value,
    pub sensitive_paths: Vec<serde_json::Value>,
    pub config: ResourceConfig,
}

impl SavedPlan {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let mut members = Members::of(bytes)?;
        let mut config = Config::default();
        members.visit_code(|module, file, code| config.read(module, file, code))?;
        let plan = file::Plan::decode(members.read("tfplan")?.as_slice())?;
        ensure!(plan.version == file::VERSION, "its format is {}, not {}", plan.version, file::VERSION);
        let mut changes = BTreeMap::<_, Vec<_>>::new();
        let mut deferred_reads = BTreeSet::new();
        for planned in plan.resource_changes {
            let address = Address::parse(&planned.address)
                .with_context(|| format!("{} is not a known form of address", planned.address))?;
            if address.is_managed() {
                let change = Change::new(planned, config.resource(&address), address)?;
                changes.entry(change.address_text.clone()).or_default().push(change);
            } else if planned.change.action == READ {
                deferred_reads.insert(address.block());
            }
        }
        let prior_state = members.read("tfstate")?;
        let unrefreshed_state = members.read("tfstate-prev")?;
        let outputs =
            plan.output_changes.iter().filter(|output| output.sensitive).flat_map(|it| &it.change.values);
        let sensitive_outputs = outputs.filter_map(|packed| value::decode(&packed.msgpack)).collect();
        Ok(Self {
            changes,
            deferred_reads,
            prior_state,
            unrefreshed_state,
            config,
            sensitive_outputs,
            engine_version: plan.engine_version,
        })
    }

    pub fn changes_at(&self, address: &str) -> &[Change] {
        self.changes.get(address).map_or(&[], Vec::as_slice)
    }

    /// The number of objects that leave the state without being destroyed.
    pub fn forgotten(&self) -> u32 {
        let changes = self.changes.values().flatten();
        let forgotten = changes.filter(|change| matches!(change.kind, Kind::Forget | Kind::CreateAndForget));
        forgotten.count().try_into().unwrap_or(u32::MAX)
    }

    pub fn change_of(&self, step: &Step) -> Option<&Change> {
        self.changes_at(&step.address).iter().find(|change| change.deposed == step.deposed)
    }
}

impl Change {
    fn new(planned: file::ResourceChange, config: ResourceConfig, address: Address) -> Result<Self> {
        let kind = match planned.change.action {
            0 => Kind::Keep,
            1 => Kind::Create,
            3 => Kind::Update,
            5 => Kind::Delete,
            6 => Kind::DeleteThenCreate,
            7 => Kind::CreateThenDelete,
            8 => Kind::Forget,
            9 | 10 => Kind::CreateAndForget,
            other => bail!("{} has the unknown action {other}", planned.address),
        };
        let decode = |packed: Option<&file::Packed>| {
            let packed = packed.filter(|_| kind != Kind::Keep);
            packed.and_then(|packed| value::decode(&packed.msgpack)).unwrap_or(Value::Nil)
        };
        Ok(Self {
            moved_from: Address::parse(&planned.previous_address).filter(|previous| *previous != address),
            before: decode(planned.change.values.first().filter(|_| kind != Kind::Create)),
            after: decode(planned.change.values.last().filter(|_| kind != Kind::Delete)),
            sensitive_paths: planned.change.sensitive_after.iter().map(file::Path::to_json).collect(),
            imports: planned.change.importing.is_some(),
            address_text: planned.address,
            deposed: planned.deposed,
            provider: planned.provider,
            address,
            kind,
            config,
        })
    }

    #[cfg(test)]
    pub fn for_test(address: &str, kind: Kind) -> Self {
        Self {
            address_text: address.into(),
            address: Address::parse(address).unwrap(),
            moved_from: None,
            deposed: String::new(),
            provider: "provider[\"example.com/a/b\"]".into(),
            kind,
            imports: false,
            before: Value::Nil,
            after: Value::Nil,
            sensitive_paths: Vec::new(),
            config: ResourceConfig::default(),
        }
    }

    pub fn creates_or_updates(&self) -> bool {
        !matches!(self.kind, Kind::Keep | Kind::Delete | Kind::Forget)
    }

    pub fn steps(&self) -> impl Iterator<Item = Step> {
        Action::ALL.into_iter().filter_map(|action| self.step(action))
    }

    /// The step of this change that does `action`, if it has one.
    pub fn step(&self, action: Action) -> Option<Step> {
        let replaces = matches!(self.kind, Kind::DeleteThenCreate | Kind::CreateThenDelete);
        let has_it = match action {
            Action::Create => replaces || matches!(self.kind, Kind::Create | Kind::CreateAndForget),
            Action::Update => self.kind == Kind::Update,
            Action::Delete => replaces || self.kind == Kind::Delete,
        };
        has_it.then(|| Step { address: self.address_text.clone(), action, deposed: self.deposed.clone() })
    }

    /// `HOST/NAMESPACE/TYPE`, from an address such as `module.m.provider["host/namespace/type"].alias`.
    pub fn provider_source(&self) -> &str {
        self.provider.split('"').nth(1).unwrap_or_default()
    }

    /// `terraform_data` is built into the engine, so its calls never reach the tap.
    pub fn is_built_in(&self) -> bool {
        self.provider.contains(BUILT_IN_PROVIDER)
    }

    pub fn provisions_on(&self, action: Action) -> bool {
        match action {
            Action::Create => self.config.provisions_on_create,
            Action::Update => false,
            Action::Delete => self.config.provisions_on_destroy && self.deposed.is_empty(),
        }
    }
}

/// The state as the engine read it for this plan.
pub fn state_before_refresh(plan: &[u8]) -> Result<Vec<u8>> {
    Members::of(plan)?.read("tfstate-prev")
}

/// The type of the backend that the plan was made for, and its settings as a JSON object.
pub fn backend_of(plan: &[u8]) -> Option<(String, String)> {
    let plan = Members::of(plan).ok()?.read("tfplan").ok()?;
    let file::Backend { kind, config } = file::PlanBackend::decode(plan.as_slice()).ok()?.backend;
    Some((kind, value::to_json(&value::decode(&config.msgpack)?, &serde_json::Value::Null).ok()?))
}
