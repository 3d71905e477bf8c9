//! The limits on one rendering. Time and memory are charged to one budget, before the work is done.

use crate::Outcome;
use crate::value::Value;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// The cost of one evaluation step, or of one item of a list or a map, in bytes.
pub const STEP: usize = 64;
/// The maximum nesting of blocks, calls and values. It bounds every recursion in this crate.
pub const MAX_DEPTH: usize = 150;

#[derive(Clone, Copy)]
pub struct Limits {
    /// The maximum size of the template, and of its result.
    pub text: usize,
    /// The maximum total size of the actions, which take far more memory once they are parsed.
    pub actions: usize,
    pub work: usize,
}

impl Limits {
    pub const SHARED: Self = Self { text: 2 * MIB, actions: 64 * KIB, work: 16 * MIB };
    pub const MODULE: Self = Self { text: 16 * MIB, actions: MIB, work: 256 * MIB };
}

pub struct Budget {
    total: usize,
    left: usize,
}

impl Budget {
    pub fn new(total: usize) -> Self {
        Self { total, left: total }
    }

    pub fn spend(&mut self, bytes: usize) -> Outcome<()> {
        self.left = self.left.checked_sub(bytes).ok_or_else(|| {
            format!(
                "the template takes more than {} steps, or handles more than {}. Make it loop less, or over less",
                self.total / STEP,
                size(self.total)
            )
        })?;
        Ok(())
    }

    pub fn spend_each(&mut self, count: usize, bytes: usize) -> Outcome<()> {
        self.spend(count.saturating_mul(bytes))
    }

    /// Charges for the whole of `value`, and returns that cost. A value that passes is safe to recurse into.
    pub fn charge_for(&mut self, value: &Value) -> Outcome<usize> {
        let before = self.left;
        self.charge_at(value, 0)?;
        Ok(before - self.left)
    }

    fn charge_at(&mut self, value: &Value, depth: usize) -> Outcome<()> {
        if depth > MAX_DEPTH {
            return Err(value_too_deep());
        }
        self.spend(STEP)?;
        match value {
            Value::Text(text) => self.spend(text.len()),
            Value::List(items) => items.iter().try_for_each(|item| self.charge_at(item, depth + 1)),
            Value::Map(map) => map.borrow().iter().try_for_each(|(key, item)| {
                self.spend(key.len())?;
                self.charge_at(item, depth + 1)
            }),
            _ => Ok(()),
        }
    }
}

pub fn value_too_deep() -> String {
    format!("a value is nested more than {MAX_DEPTH} deep, or holds itself. Flatten it")
}

pub fn size(bytes: usize) -> String {
    if bytes < MIB { format!("{} KiB", bytes / KIB) } else { format!("{} MiB", bytes / MIB) }
}
