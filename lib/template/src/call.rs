//! A function's arguments, and how its cost is charged.

use std::rc::Rc;

use gotmpl::parse::Expr;

use crate::Outcome;
use crate::budget::{Budget, STEP};
use crate::patterns::Patterns;
use crate::value::{Map, Value};

/// No escape is longer than `\u0000`.
pub const ESCAPE_BYTES: usize = 6;

pub type Body = fn(&mut Call) -> Outcome<Value>;

pub struct Function {
    min_arguments: usize,
    max_arguments: usize,
    is_deep: bool,
    body: Body,
}

impl Function {
    /// A function that is charged for the size of its arguments and its result. If the result can be many times
    /// larger than the arguments, the body must charge for it first.
    pub fn of(arguments: usize, body: Body) -> Self {
        Self { min_arguments: arguments, max_arguments: arguments, is_deep: true, body }
    }

    pub fn or_more(self) -> Self {
        Self { max_arguments: usize::MAX, ..self }
    }

    /// For a function that neither traverses nor builds lists and maps. Their size is not charged.
    pub fn shallow(self) -> Self {
        Self { is_deep: false, ..self }
    }

    pub fn apply(&self, call: &mut Call) -> Outcome<Value> {
        let Self { min_arguments, max_arguments, is_deep, body } = *self;
        if !(min_arguments..=max_arguments).contains(&call.arguments.len()) {
            let more = if max_arguments > min_arguments { " or more" } else { "" };
            return Err(format!(
                "{} takes {min_arguments}{more} argument(s), and got {}",
                call.name,
                call.arguments.len()
            ));
        }
        for argument in call.arguments.iter().filter(|it| is_deep || matches!(it, Value::Text(_))) {
            call.budget.charge_for(argument)?;
        }
        let result = body(call)?;
        if is_deep {
            call.budget.charge_for(&result)?;
        }
        Ok(result)
    }
}

pub struct Call<'c> {
    pub name: &'c str,
    pub arguments: &'c [Value],
    /// The arguments as the template has them, without a piped one.
    pub written: &'c [Expr],
    pub is_strict: bool,
    pub budget: &'c mut Budget,
    pub mutated: &'c mut MutatedMaps,
    pub patterns: &'c mut Patterns,
}

impl<'c> Call<'c> {
    pub fn any(&self, index: usize) -> Value {
        self.arguments.get(index).cloned().unwrap_or_default()
    }

    pub fn from(&self, index: usize) -> &'c [Value] {
        self.arguments.get(index..).unwrap_or_default()
    }

    pub fn text(&self, index: usize) -> Outcome<&'c str> {
        match self.arguments.get(index) {
            Some(Value::Text(text)) => Ok(text),
            _ => Err(self.needs(index, "a string")),
        }
    }

    pub fn int(&self, index: usize) -> Outcome<i64> {
        match self.any(index) {
            Value::Int(number) => Ok(number),
            Value::Float(number) if number.fract() == 0.0 => Ok(number as i64),
            _ => Err(self.needs(index, "an integer")),
        }
    }

    pub fn count(&self, index: usize) -> Outcome<usize> {
        self.int(index)?.try_into().map_err(|_| self.fails("got a negative number"))
    }

    pub fn list(&self, index: usize) -> Outcome<&'c [Value]> {
        match self.arguments.get(index) {
            Some(Value::List(items)) => Ok(items),
            _ => Err(self.needs(index, "a list")),
        }
    }

    /// Go passes a missing value as an empty map.
    pub fn map(&self, index: usize) -> Outcome<Map> {
        match self.any(index) {
            Value::Map(map) => Ok(map),
            Value::Nil => Ok(Map::default()),
            _ => Err(self.needs(index, "a map")),
        }
    }

    /// Charges for comparing `value` with `count` others. A comparison ends at the first difference, and is quick.
    pub fn charge_comparisons(&mut self, value: &Value, count: usize) -> Outcome<()> {
        let weight = self.budget.charge_for(value)?;
        self.budget.spend_each(count, weight / STEP)
    }

    /// Charges for what escaping can add to the arguments.
    pub fn charge_escapes(&mut self) -> Outcome<()> {
        self.budget.spend_each(self.arguments.iter().map(escapes_in).sum(), ESCAPE_BYTES)
    }

    pub fn needs(&self, index: usize, kind: &str) -> String {
        self.fails(&format!(
            "needs {kind} as argument {}, and got {}",
            index + 1,
            self.any(index).type_description()
        ))
    }

    pub fn fails(&self, predicate: &str) -> String {
        format!("{} {predicate}", self.name)
    }
}

/// The bytes that may be written as a long escape. The others take at most three times their size.
fn escapes_in(value: &Value) -> usize {
    let in_text = |text: &str| text.bytes().filter(|it| it.is_ascii_control() || b"<>&".contains(it)).count();
    match value {
        Value::Text(text) => in_text(text),
        Value::List(items) => items.iter().map(escapes_in).sum(),
        Value::Map(map) => map.borrow().iter().map(|(key, it)| in_text(key) + escapes_in(it)).sum(),
        _ => 0,
    }
}

/// The maps that were changed in place. Only through them can a value hold itself or grow too deep to drop, so they
/// are emptied one by one at the end.
#[derive(Default)]
pub struct MutatedMaps(Vec<Map>);

impl MutatedMaps {
    pub fn insert(&mut self, map: &Map, key: Rc<str>, value: Value) {
        self.0.push(map.clone());
        map.borrow_mut().insert(key, value);
    }
}

impl Drop for MutatedMaps {
    fn drop(&mut self) {
        self.0.iter().for_each(|map| drop(map.take()));
    }
}
