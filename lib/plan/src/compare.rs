//! Where the changes of two plans differ.
//!
//! The changes are the actions, with all values before and after. Drift that leads to no action, the results of checks
//! and the warnings are no part of them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::model::Action;
use crate::unredacted::{Change, Resource, Unredacted};
use crate::value::{Path, Value};

/// One change. Two plans have the same changes exactly if they have the same entries.
#[derive(Serialize)]
pub(crate) struct Entry<'a> {
    deed: Deed<'a>,
    before: &'a Value,
    after: &'a Value,
    #[serde(skip)]
    change: Option<&'a Change>,
}

/// All of a change but its values.
#[derive(PartialEq, Serialize)]
struct Deed<'a> {
    action: Option<Action>,
    moved_from: Option<&'a str>,
    import: &'a Value,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Action,
    Before(Path),
    After(Path),
}

struct Difference {
    subject: String,
    part: Part,
    /// It has no key of a sensitive value. It can still hold a secret that the engine does not mark.
    name: String,
}

pub struct Differences(Vec<Difference>);

impl Unredacted {
    /// By address.
    pub(crate) fn entries(&self) -> BTreeMap<String, Entry<'_>> {
        // A plan without actions is applied for its drift alone, as after `-refresh-only`.
        let resources = if self.has_actions() { &self.resources } else { &self.drift };
        let mut entries: BTreeMap<_, _> = resources.iter().map(Entry::of_resource).collect();
        for (name, change) in &self.outputs {
            entries.insert(format!("output.{name}"), Entry::of(change, None));
        }
        for (index, invocation) in self.invocations.iter().enumerate() {
            let deed = Deed { action: None, moved_from: None, import: &Value::Null };
            let entry = Entry { deed, before: &Value::Null, after: &invocation.content, change: None };
            entries.insert(format!("{} (invocation {})", invocation.address, index + 1), entry);
        }
        entries
    }

    pub fn differences(&self, other: &Self) -> Differences {
        let (ours, theirs) = (self.entries(), other.entries());
        let mut found = Vec::new();
        for subject in ours.keys().chain(theirs.keys()).collect::<BTreeSet<_>>() {
            let mut add = |part, name| found.push(Difference { subject: subject.clone(), part, name });
            let pair = ours.get(subject).zip(theirs.get(subject));
            let Some((one, other)) = pair.filter(|(one, other)| one.deed == other.deed) else {
                add(Part::Action, subject.clone());
                continue;
            };
            let name = |path: &Path| format!("{subject}{}", one.visible_part(&other.visible_part(path)));
            for path in one.before.differences(other.before) {
                add(Part::Before(path.clone()), name(&path));
            }
            for path in one.after.differences(other.after) {
                add(Part::After(path.clone()), name(&path));
            }
        }
        Differences(found)
    }
}

impl<'a> Entry<'a> {
    fn of(change: &'a Change, moved_from: Option<&'a str>) -> Self {
        let deed = Deed { action: Some(change.action), moved_from, import: &change.import };
        Self { deed, before: &change.before, after: &change.after, change: Some(change) }
    }

    fn of_resource(resource: &'a Resource) -> (String, Self) {
        let deposed = resource.deposed.as_ref().map(|key| format!(" (deposed object {key})"));
        let subject = format!("{}{}", resource.address, deposed.unwrap_or_default());
        (subject, Self::of(&resource.change, resource.moved_from.as_deref()))
    }

    fn visible_part(&self, path: &Path) -> Path {
        self.change.map(|change| change.visible_part(path)).unwrap_or_default()
    }
}

impl Differences {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// True if one plan does something to an object that the other does not, whatever the values.
    pub fn include_an_action(&self) -> bool {
        self.0.iter().any(|it| it.part == Part::Action)
    }

    /// Splits these into the differences that count, and those in a value that is also in `unstable`, the differences
    /// between two plans that were made back to back. A difference in an action always counts.
    pub fn split_off_unstable(self, unstable: &Self) -> (Self, Self) {
        let places: BTreeSet<_> = unstable.0.iter().map(|it| (it.subject.as_str(), &it.part)).collect();
        let counts = |difference: &Difference| {
            let (path, side): (_, fn(Path) -> Part) = match &difference.part {
                Part::Action => return true,
                Part::Before(path) => (path, Part::Before),
                Part::After(path) => (path, Part::After),
            };
            let mut enclosing =
                (0..=path.0.len()).map(|length| side(Path(path.0.iter().take(length).cloned().collect())));
            !enclosing.any(|part| places.contains(&(difference.subject.as_str(), &part)))
        };
        let (counting, ignored) = self.0.into_iter().partition(counts);
        (Self(counting), Self(ignored))
    }

    /// Each name once, in order.
    pub fn names(&self) -> Vec<&str> {
        self.0.iter().map(|it| it.name.as_str()).collect::<BTreeSet<_>>().into_iter().collect()
    }
}
