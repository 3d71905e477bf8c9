//! Evaluates a template's tree, and charges for each step.

use std::collections::{BTreeSet, HashMap};
use std::{mem, thread};

use gotmpl::parse::{BranchNode, CommandNode, Expr, ListNode, Node, Number, PipeNode, SmolStr, TemplateNode};
use serde_json::Value as Json;

use crate::budget::{Budget, MAX_DEPTH, STEP, size};
use crate::call::{Call, MutatedMaps};
use crate::patterns::Patterns;
use crate::value::Value;
use crate::{Dialect, LineError, Outcome, builtins, json, sprig, syntax};

/// Several times the stack that the deepest allowed template needs in a debug build.
const STACK_BYTES: usize = 8 << 20;

/// Runs on its own thread, so that the caller's stack size does not matter and a panic in the parser is contained.
pub fn run(text: &str, data: &Json, dialect: Dialect) -> Result<Output, LineError> {
    let error_at = |cause| LineError { line: 1, cause };
    thread::scope(|scope| {
        let worker = thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || evaluate(text, data, dialect));
        let worker =
            worker.map_err(|error| error_at(format!("no thread could be started for it: {error}")))?;
        worker
            .join()
            .map_err(|_| error_at("rendering it crashed. Please report this, with the template".into()))?
    })
}

fn evaluate(text: &str, data: &Json, dialect: Dialect) -> Result<Output, LineError> {
    let (tree, definitions) = syntax::parse(text, dialect)?;
    let mut templates: HashMap<&str, &ListNode> = HashMap::new();
    for definition in &definitions {
        let known = templates.entry(&definition.name).or_insert(&definition.body);
        if known.is_empty_tree() {
            *known = &definition.body;
        } else if !std::ptr::eq(*known, &definition.body) && !definition.body.is_empty_tree() {
            let cause = format!("the template {:?} is defined twice. Rename one", definition.name);
            return Err(LineError { line: definition.pos.line, cause });
        }
    }
    let data = Value::from(data);
    let mut evaluator = Evaluator {
        dialect,
        templates,
        variables: vec![("$", data.clone())],
        budget: Budget::new(dialect.limits.work),
        mutated: MutatedMaps::default(),
        patterns: Patterns::default(),
        output: Output::default(),
        missing_key: None,
        depth: 0,
        line: 1,
    };
    match evaluator.list(&tree, &data).and_then(Flow::outside_range) {
        Ok(_) => Ok(evaluator.output),
        Err(cause) => Err(LineError { line: evaluator.line, cause }),
    }
}

#[derive(Default)]
pub struct Output {
    pub text: String,
    /// What the actions printed into JSON, before it was escaped.
    pub printed: BTreeSet<String>,
}

struct Evaluator<'t> {
    dialect: Dialect,
    templates: HashMap<&'t str, &'t ListNode>,
    /// The innermost comes last.
    variables: Vec<(&'t str, Value)>,
    budget: Budget,
    mutated: MutatedMaps,
    patterns: Patterns,
    output: Output,
    /// The latest key that the current action has named and not found.
    missing_key: Option<String>,
    depth: usize,
    line: usize,
}

#[derive(PartialEq)]
enum Flow {
    Next,
    Break,
    Continue,
}

impl Flow {
    fn outside_range(self) -> Outcome<Self> {
        if self == Self::Next { Ok(self) } else { Err("break and continue must be in a range".into()) }
    }
}

impl<'t> Evaluator<'t> {
    fn deeper<T>(&mut self, work: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        if self.depth >= MAX_DEPTH {
            return Err(format!(
                "templates, blocks and brackets are nested more than {MAX_DEPTH} deep. Recurse less"
            ));
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    /// Forgets the variables that `work` declares.
    fn scoped(&mut self, work: impl FnOnce(&mut Self) -> Outcome<Flow>) -> Outcome<Flow> {
        let known = self.variables.len();
        let flow = work(self);
        self.variables.truncate(known);
        flow
    }

    fn list(&mut self, list: &'t ListNode, dot: &Value) -> Outcome<Flow> {
        self.deeper(|this| {
            for node in &list.nodes {
                match this.node(node, dot)? {
                    Flow::Next => {}
                    jump => return Ok(jump),
                }
            }
            Ok(Flow::Next)
        })
    }

    fn node(&mut self, node: &'t Node, dot: &Value) -> Outcome<Flow> {
        self.budget.spend(STEP)?;
        match node {
            Node::Text(text) => self.write(&text.text)?,
            Node::Action(action) => {
                self.missing_key = None;
                let value = self.declaration(&action.pipe, dot)?;
                if action.pipe.decl.is_empty() {
                    self.print(&value)?;
                }
            }
            Node::If(branch) => return self.scoped(|this| this.branch(branch, dot, false)),
            Node::With(branch) => return self.scoped(|this| this.branch(branch, dot, true)),
            Node::Range(branch) => return self.range(branch, dot),
            Node::Template(call) => return self.template(call, dot),
            Node::List(list) => return self.list(list, dot),
            Node::Break(place) | Node::Continue(place) => {
                self.line = place.line;
                return Ok(if matches!(node, Node::Break(_)) { Flow::Break } else { Flow::Continue });
            }
            Node::Define(_) => {}
        }
        Ok(Flow::Next)
    }

    fn check_printable(&self, value: &Value) -> Outcome<()> {
        let is_missing = match value {
            Value::Nil => true,
            // `toString` accepts a missing key, because templates compare its result.
            Value::Text(text) => {
                self.dialect.has_sprig && self.missing_key.is_some() && text.contains("<nil>")
            }
            _ => false,
        };
        if !self.dialect.needs_values || !is_missing {
            return Ok(());
        }
        let key = self.missing_key.as_deref();
        let cause = key.map_or_else(|| "a value is missing or null. Correct it".to_owned(), builtins::no_key);
        Err(format!("{cause}, or give a default with `or`"))
    }

    fn print(&mut self, value: &Value) -> Outcome<()> {
        self.check_printable(value)?;
        self.budget.charge_for(value)?;
        let text = builtins::printable(value).to_string();
        if !self.dialect.escapes_json {
            return self.write(&text);
        }
        self.write(&json::escaped(&text))?;
        self.output.printed.insert(text);
        Ok(())
    }

    fn write(&mut self, text: &str) -> Outcome<()> {
        let limit = self.dialect.limits.text;
        if self.output.text.len() + text.len() > limit {
            return Err(format!("the result is larger than {}. Print less", size(limit)));
        }
        self.output.text.push_str(text);
        Ok(())
    }

    fn branch(&mut self, branch: &'t BranchNode, dot: &Value, moves_dot: bool) -> Outcome<Flow> {
        let value = self.declaration(&branch.pipe, dot)?;
        if value.is_true() {
            self.list(&branch.body, if moves_dot { &value } else { dot })
        } else {
            self.otherwise(branch, dot)
        }
    }

    fn otherwise(&mut self, branch: &'t BranchNode, dot: &Value) -> Outcome<Flow> {
        branch.else_body.as_ref().map_or(Ok(Flow::Next), |body| self.list(body, dot))
    }

    fn range(&mut self, branch: &'t BranchNode, dot: &Value) -> Outcome<Flow> {
        let pipe = &branch.pipe;
        let over = self.pipeline(&branch.pipe, dot)?;
        let rounds: Box<dyn Iterator<Item = (Value, Value)>> = match &over {
            Value::Nil => Box::new(std::iter::empty()),
            Value::Int(count) if pipe.decl.len() < 2 => {
                Box::new((0..*count).map(|it| (it.into(), it.into())))
            }
            Value::List(items) => Box::new((0..).map(Value::Int).zip(items.iter().cloned())),
            Value::Map(map) => {
                // A copy, since the body may change the map.
                self.budget.spend_each(map.borrow().len(), STEP)?;
                Box::new(map.borrow().clone().into_iter().map(|(key, item)| (Value::Text(key), item)))
            }
            other => {
                return Err(format!("range needs a list or a map, and got {}", other.type_description()));
            }
        };
        let mut rounds = rounds.peekable();
        if rounds.peek().is_none() {
            return self.scoped(|this| this.otherwise(branch, dot));
        }
        for (key, item) in rounds {
            self.budget.spend(STEP)?;
            let flow = self.scoped(|this| {
                for (name, value) in pipe.decl.iter().rev().zip([&item, &key]) {
                    this.bind(name, value.clone(), pipe.is_assign)?;
                }
                this.list(&branch.body, &item)
            })?;
            if flow == Flow::Break {
                break;
            }
        }
        Ok(Flow::Next)
    }

    fn template(&mut self, call: &'t TemplateNode, dot: &Value) -> Outcome<Flow> {
        self.line = call.pos.line;
        self.budget.spend(call.name.len())?;
        let body = self.templates.get(call.name.as_str()).copied();
        let body = body.ok_or_else(|| format!("the template {:?} is not defined", call.name))?;
        let dot = call.pipe.as_ref().map_or(Ok(Value::Nil), |pipe| self.pipeline(pipe, dot))?;
        let outer = mem::replace(&mut self.variables, vec![("$", dot.clone())]);
        let flow = self.list(body, &dot);
        self.variables = outer;
        flow?.outside_range()
    }

    fn declaration(&mut self, pipe: &'t PipeNode, dot: &Value) -> Outcome<Value> {
        let value = self.pipeline(pipe, dot)?;
        pipe.decl.iter().try_for_each(|name| self.bind(name, value.clone(), pipe.is_assign))?;
        Ok(value)
    }

    fn bind(&mut self, name: &'t str, value: Value, is_assignment: bool) -> Outcome<()> {
        if is_assignment {
            *self.variable(name)? = value;
        } else {
            self.variables.push((name, value));
        }
        Ok(())
    }

    fn variable(&mut self, name: &str) -> Outcome<&mut Value> {
        self.budget.spend_each(self.variables.len(), name.len())?;
        let found = self.variables.iter_mut().rev().find(|(known, _)| *known == name);
        found.map(|(_, value)| value).ok_or_else(|| format!("the variable {name} is not declared"))
    }

    fn pipeline(&mut self, pipe: &'t PipeNode, dot: &Value) -> Outcome<Value> {
        let mut piped = None;
        for command in &pipe.commands {
            piped = Some(self.command(command, dot, piped)?);
        }
        Ok(piped.unwrap_or_default())
    }

    fn command(&mut self, command: &'t CommandNode, dot: &Value, piped: Option<Value>) -> Outcome<Value> {
        self.line = command.pos.line;
        match (command.args.as_slice(), piped) {
            ([Expr::Identifier(_, name), arguments @ ..], piped) => self.call(name, arguments, dot, piped),
            ([Expr::Nil(_)], None) => Err("nil is not a command".into()),
            ([only], None) => self.expression(only, dot),
            _ => Err("only a function takes arguments. Check the brackets and the pipes".into()),
        }
    }

    fn call(&mut self, name: &str, written: &'t [Expr], dot: &Value, piped: Option<Value>) -> Outcome<Value> {
        self.budget.spend(STEP)?;
        let line = self.line;
        let mut arguments = Vec::new();
        for argument in written {
            let value = self.expression(argument, dot)?;
            if matches!((name, value.is_true()), ("and", false) | ("or", true)) {
                return Ok(value);
            }
            arguments.push(value);
        }
        arguments.extend(piped);
        self.line = line;
        if matches!(name, "print" | "println" | "printf" | "html" | "js" | "urlquery") {
            arguments.iter().try_for_each(|argument| self.check_printable(argument))?;
        }
        let Dialect { has_sprig, is_strict, .. } = self.dialect;
        let function = builtins::find(name).or_else(|| sprig::find(name).filter(|_| has_sprig));
        let function = function.ok_or_else(|| {
            if has_sprig {
                sprig::unknown_function_error(name)
            } else {
                format!("the function {name:?} is unknown. Only Go's built-in functions work here")
            }
        })?;
        let Self { budget, mutated, patterns, .. } = self;
        let value = function.apply(&mut Call {
            name,
            arguments: &arguments,
            written,
            is_strict,
            budget,
            mutated,
            patterns,
        })?;
        if let ("index", Value::Nil, Some(Expr::String(_, key))) = (name, &value, written.last()) {
            self.missing_key = Some(key.to_string());
        }
        Ok(value)
    }

    fn expression(&mut self, expression: &'t Expr, dot: &Value) -> Outcome<Value> {
        self.budget.spend(STEP)?;
        match expression {
            Expr::Dot(_) => Ok(dot.clone()),
            Expr::Field(_, names) => self.fields(dot.clone(), names),
            Expr::Variable(_, name, names) => {
                let value = self.variable(name)?.clone();
                self.fields(value, names)
            }
            Expr::Chain(_, inner, names) => {
                let value = self.expression(inner, dot)?;
                self.fields(value, names)
            }
            Expr::Identifier(_, name) => self.call(name, &[], dot, None),
            Expr::Pipe(_, pipe) => self.deeper(|this| this.pipeline(pipe, dot)),
            Expr::String(_, text) => self.budget.spend(text.len()).map(|()| (**text).into()),
            Expr::Number(_, Number::Int(number)) => Ok(Value::Int(*number)),
            Expr::Number(_, Number::Float(number)) => Ok(Value::Float(*number)),
            Expr::Number(_, Number::Uint(number)) => Err(format!("{number} is too large for an integer")),
            Expr::Bool(_, truth) => Ok(Value::Bool(*truth)),
            Expr::Nil(_) => Ok(Value::Nil),
        }
    }

    /// As in Go, a chain of fields continues through a missing key, and fails at a key that holds null.
    fn fields(&mut self, start: Value, names: &[SmolStr]) -> Outcome<Value> {
        let mut reached = Some(start).filter(|value| !matches!(value, Value::Nil));
        for name in names {
            self.budget.spend(STEP + name.len())?;
            reached = match reached {
                None => None,
                Some(Value::Map(map)) => {
                    let found = map.borrow().get(name.as_str()).cloned();
                    if found.is_none() {
                        self.missing_key = Some(name.to_string());
                    }
                    found
                }
                Some(other) => {
                    return Err(format!(
                        ".{name} needs a map before it, and got {}",
                        other.type_description()
                    ));
                }
            };
            if reached.is_none() && self.dialect.is_strict {
                return Err(builtins::no_key(name));
            }
        }
        Ok(reached.unwrap_or_default())
    }
}
