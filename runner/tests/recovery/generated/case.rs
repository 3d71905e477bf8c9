//! One generated test as plain data: a module, a change to it, and a kill. Every field has a default, so that a case
//! stays valid when fields are removed from its JSON.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    pub change: Change,
    pub kill: Kill,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Change {
    pub resources: Vec<Resource>,
    /// The provider's release after the change. Before it, the release is the first.
    pub release: Release,
    /// The change is applied as a destroy.
    pub destroys: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Release {
    #[default]
    First = 1,
    /// Under the same schema version.
    DropsNestedAttribute = 2,
    RaisesSchemaVersion = 3,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resource {
    /// One digit. Each name that the resource has starts with `r` and this digit.
    pub number: u8,
    /// A `terraform_data`, and no resource of the provider.
    pub is_built_in: bool,
    pub before: Option<Block>,
    pub after: Option<Block>,
    /// Without `before`, an `import` block adopts it.
    pub is_imported: bool,
    /// Without `after`, a `removed` block forgets it.
    pub is_forgotten: bool,
    pub condition: Option<Condition>,
    pub fault: Option<Fault>,
}

/// What happens to the resource's first object between the first apply and the change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Condition {
    Tainted,
    HasDeposed,
    Drifted,
    Deleted,
}

/// How each step of the resource fails while the change is first applied.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fault {
    WithoutObject,
    WithObject,
    WithUnknown,
    /// The provider reports no error, and the engine does.
    OnlyUnknown,
    WithWriteOnly,
    Provisioner,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Block {
    pub place: Place,
    pub is_renamed: bool,
    pub repeat: Repeat,
    /// The instances have the same planned values.
    pub are_alike: bool,
    pub provider: Provider,
    pub needs: Vec<(u8, Link)>,
    /// Another number replaces the objects.
    pub force: u8,
    /// Another number updates them.
    pub value: u8,
    pub is_reordered: bool,
    pub is_sensitive: bool,
    pub has_nested_values: bool,
    pub has_write_only_value: bool,
    pub creates_first: bool,
    pub skips_destroy: bool,
    pub provisions_on_create: bool,
    pub provisions_on_destroy: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Place {
    #[default]
    Root,
    Child,
    /// In a module with `for_each`.
    Children,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Repeat {
    #[default]
    One,
    Count(u8),
    /// A bit for each key.
    ForEach(u8),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Provider {
    #[default]
    Default,
    Alias,
    /// An instance of a provider with `for_each`, chosen by `each.key`.
    ByKey,
    /// The same, chosen by `each.value`.
    ByValue,
}

/// How one resource depends on another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Link {
    Argument,
    ForcingArgument,
    FirstInstance,
    SensitiveAttribute,
    Local,
    DataSource,
    DependsOn,
    ReplaceTriggeredBy,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kill {
    pub has_own_backend: bool,
    /// The moment is when `entry + 1` journal entries about this resource are stored.
    pub resource: u8,
    pub entry: u8,
    /// How the engine is made to save a snapshot at that moment.
    pub snapshot: Option<Snapshot>,
    /// How many more entries are stored before the kill.
    pub later_entries: u8,
    pub victim: Victim,
    pub external_write: Option<ExternalWrite>,
    pub recovers_twice: bool,
    pub next: Next,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Snapshot {
    Interrupt,
    /// The engine's own interval passes.
    Interval,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Victim {
    #[default]
    Pod,
    /// Nothing more is stored, and the pod runs on for as long as it can.
    CutOffPod,
    Engine,
}

/// What someone else does to an object in the state before the recovery.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ExternalWrite {
    Edit,
    Reorder,
    Taint,
    Remove,
    Copy,
}

/// What the user does after the recovery.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Next {
    #[default]
    Finish,
    Revert,
    Destroy,
}

impl Resource {
    pub fn name(&self) -> String {
        format!("r{}", self.number)
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.before.iter().chain(&self.after)
    }

    /// Whether the engine itself may drop one of its objects from the state without destroying it.
    pub fn may_be_forgotten(&self) -> bool {
        self.is_forgotten || self.blocks().any(|block| block.skips_destroy)
    }
}

impl Change {
    /// `name` is that of a block, or an id.
    pub fn resource(&self, name: &str) -> &Resource {
        self.resources.iter().find(|resource| name.starts_with(&resource.name())).unwrap()
    }
}
