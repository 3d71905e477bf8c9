//! What one rendering may cost. Time and memory come out of one account, which is charged before the work is done.

use crate::Outcome;
use crate::value::Value;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// The price of a step, or of an item of a list or a map, in bytes.
pub const STEP: usize = 64;
/// Of blocks, calls and values. It bounds every recursion here.
pub const MAX_DEPTH: usize = 150;

#[derive(Clone, Copy)]
pub struct Limits {
    /// Of the template, and of its result.
    pub text: usize,
    /// Of all that stands between delimiters, which takes far more memory once it is parsed.
    pub actions: usize,
    pub work: usize,
}

impl Limits {
    pub const SHARED: Self = Self { text: 2 * MIB, actions: 64 * KIB, work: 16 * MIB };
    pub const MODULE: Self = Self { text: 16 * MIB, actions: MIB, work: 256 * MIB };
}

pub struct Budget {
    whole: usize,
    left: usize,
}

impl Budget {
    pub fn new(whole: usize) -> Self {
        Self { whole, left: whole }
    }

    pub fn spend(&mut self, bytes: usize) -> Outcome<()> {
        self.left = self.left.checked_sub(bytes).ok_or_else(|| {
            format!(
                "the template takes more than {} steps, or handles more than {}. Make it loop less, or over less",
                self.whole / STEP,
                size(self.whole)
            )
        })?;
        Ok(())
    }

    pub fn spend_each(&mut self, count: usize, bytes: usize) -> Outcome<()> {
        self.spend(count.saturating_mul(bytes))
    }

    /// Pays for a walk through all of `value`, and returns the price. A value that passes is safe to recurse into.
    pub fn weigh(&mut self, value: &Value) -> Outcome<usize> {
        let before = self.left;
        self.weigh_at(value, 0)?;
        Ok(before - self.left)
    }

    fn weigh_at(&mut self, value: &Value, depth: usize) -> Outcome<()> {
        if depth > MAX_DEPTH {
            return Err(too_deep_a_value());
        }
        self.spend(STEP)?;
        match value {
            Value::Text(text) => self.spend(text.len()),
            Value::List(items) => items.iter().try_for_each(|item| self.weigh_at(item, depth + 1)),
            Value::Map(map) => map.borrow().iter().try_for_each(|(key, item)| {
                self.spend(key.len())?;
                self.weigh_at(item, depth + 1)
            }),
            _ => Ok(()),
        }
    }
}

pub fn too_deep_a_value() -> String {
    format!("a value is nested more than {MAX_DEPTH} deep, or holds itself. Flatten it")
}

pub fn size(bytes: usize) -> String {
    if bytes < MIB { format!("{} KiB", bytes / KIB) } else { format!("{} MiB", bytes / MIB) }
}
