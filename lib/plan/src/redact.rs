//! Makes the plan that may be stored and shown.

use std::collections::{BTreeMap, HashSet};

use crate::model::{self, Check, FORMAT, Import, Invocation, OutputChange, Plan, ResourceChange};
use crate::unredacted::{Change, Resource, Unredacted};
use crate::value::{Path, Step, Value};

/// Masks the secrets in a text.
type Mask<'a> = &'a dyn Fn(&str) -> String;

impl Unredacted {
    /// Hides what the engine marks as sensitive, and passes all other text through `mask`. The JSON has neither the
    /// warnings nor the targets, so the caller adds those.
    pub fn redact(&self, mask: Mask) -> Plan {
        let output =
            |(name, it): &(String, Change)| OutputChange { name: mask(name), change: change(it, mask) };
        let check = |it: &Check| Check {
            address: mask(&it.address),
            status: it.status,
            problems: it.problems.iter().map(|problem| mask(problem)).collect(),
        };
        Plan {
            format: FORMAT,
            counts: self.counts(),
            resources: self.resources.iter().map(|it| resource(it, mask)).collect(),
            invocations: self
                .invocations
                .iter()
                .map(|it| Invocation { address: mask(&it.address) })
                .collect(),
            outputs: self.outputs.iter().map(output).collect(),
            drift: self.drift.iter().map(|it| resource(it, mask)).collect(),
            checks: self.checks.iter().map(check).collect(),
            ..Plan::default()
        }
    }
}

fn resource(resource: &Resource, mask: Mask) -> ResourceChange {
    let import = &resource.change.import;
    let id = match Hiding::of(&resource.change, mask).value(import.member(&Step::Key("id".into())), UNMARKED)
    {
        Value::String(id) => Some(id),
        _ => None,
    };
    ResourceChange {
        address: mask(&resource.address),
        deposed: resource.deposed.clone(),
        moved_from: resource.moved_from.as_deref().map(mask),
        import: (*import != Value::Null).then_some(Import { id }),
        is_data_source: resource.is_data_source,
        type_name: resource.type_name.clone(),
        provider: resource.provider.clone(),
        reason: resource.reason.clone(),
        change: change(&resource.change, mask),
    }
}

fn change(change: &Change, mask: Mask) -> model::Change {
    let hiding = Hiding::of(change, mask);
    let paths = |paths: &[Path]| {
        let masked = |step: Step| if let Step::Key(key) = &step { Step::Key(mask(key)) } else { step };
        let visible = |path| Path(change.visible_part(path).0.into_iter().map(masked).collect());
        let mut paths: Vec<Path> = paths.iter().map(visible).collect();
        paths.dedup();
        paths
    };
    let has_both = change.before != Value::Null && change.after != Value::Null;
    // As in the engine's text, a place that is sensitive on one side is hidden on both.
    let marks = change.sensitive.each_ref();
    model::Change {
        action: change.action,
        before: hiding.value(&change.before, marks),
        after: hiding.value(&change.after, marks),
        changed: if has_both { paths(&change.before.differences(&change.after)) } else { Vec::new() },
        forces_replacement: paths(&change.forces_replacement),
    }
}

type Marks<'a> = [&'a Value; 2];
const UNMARKED: Marks = [&Value::Null; 2];

struct Hiding<'a> {
    mask: Mask<'a>,
    /// The marked strings of one change. A provider loses the mark when it copies one to another attribute.
    marked: HashSet<&'a str>,
}

impl<'a> Hiding<'a> {
    fn of(change: &'a Change, mask: Mask<'a>) -> Self {
        let mut hiding = Self { mask, marked: HashSet::new() };
        for value in [&change.before, &change.after] {
            change.sensitive.iter().for_each(|marks| hiding.note_marked(value, marks));
        }
        hiding
    }

    fn note_marked(&mut self, value: &'a Value, marks: &Value) {
        let within = |step| if marks.is_mark() { marks } else { marks.member(&step) };
        match value {
            _ if !marks.has_mark() => {}
            Value::String(text) if !text.is_empty() => _ = self.marked.insert(text),
            Value::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.note_marked(item, within(Step::Index(index)));
                }
            }
            Value::Map(fields) => {
                for (name, field) in fields {
                    self.note_marked(field, within(Step::Key(name.clone())));
                }
            }
            _ => {}
        }
    }

    fn value(&self, value: &Value, marks: Marks) -> Value {
        let member = |value, step| self.value(value, marks.map(|it| it.member(&step)));
        match value {
            Value::Null | Value::Unknown | Value::Sensitive => value.clone(),
            _ if marks.iter().any(|it| it.is_mark()) => Value::Sensitive,
            Value::List(items) => Value::List(
                items.iter().enumerate().map(|(index, item)| member(item, Step::Index(index))).collect(),
            ),
            Value::Map(fields) => {
                let mut masked = BTreeMap::new();
                for (name, field) in fields {
                    // Keys that are masked alike would overwrite each other.
                    if masked.insert((self.mask)(name), member(field, Step::Key(name.clone()))).is_some() {
                        return Value::Sensitive;
                    }
                }
                Value::Map(masked)
            }
            _ if marks.iter().any(|it| it.has_mark()) => Value::Sensitive,
            Value::String(text) if self.marked.contains(text.as_str()) => Value::Sensitive,
            Value::String(text) => Value::String((self.mask)(text)),
            Value::Number(digits) if (self.mask)(digits) != *digits => Value::Sensitive,
            Value::Number(_) | Value::Bool(_) => value.clone(),
        }
    }
}
