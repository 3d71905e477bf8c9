//! The three ways to run a row.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use belay_proto::event::Detail;
use belay_proto::resource_progress::Step;
use belay_proto::{Blob, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;
use tempfile::TempDir;

use crate::row::Row;
use crate::support::job::Job;
use crate::support::runner::{Options, Runner};
use crate::support::state::json;

#[derive(Debug, PartialEq)]
pub struct Applied {
    /// Such as `create terraform_data.a`.
    pub actions: BTreeSet<String>,
    /// The attributes of each resource in the new state, without ids. Empty if the state is encrypted.
    values: BTreeMap<String, String>,
}

/// An error is the message that the user gets.
pub type Outcome = Result<Applied, String>;

/// A checkout of a row, with a scratch directory around it.
struct Checkout<'a> {
    row: &'a Row,
    scratch: TempDir,
}

/// With `TF_CLI_ARGS_plan`, people run `plan` and apply its file. Otherwise they run one command.
pub fn bare(row: &Row, engine: Engine) -> Outcome {
    let checkout = Checkout::with_state(row);
    let run = |arguments: &[&str], takes_variables: bool| {
        let variables: &[&str] = if takes_variables { &arguments[..1] } else { &[] };
        let output = checkout.command(name(engine), variables).args(arguments).output().unwrap();
        if output.status.success() { Ok(output) } else { Err(tail(&output)) }
    };
    run(&["init", "-input=false"], true)?;
    let planned = if row.environment.iter().any(|(name, _)| *name == "TF_CLI_ARGS_plan") {
        let file = checkout.scratch.path().join("plan");
        let planned = run(&["plan", "-json", "-out", file.to_str().unwrap()], true)?;
        run(&["apply", "-input=false", file.to_str().unwrap()], false)?;
        planned
    } else {
        run(&[verb(row), "-json", "-auto-approve"], true)?
    };
    let changes = json_lines(&planned).filter(|line| line["type"] == "planned_change");
    let actions = changes.map(|line| action(&line["change"]["action"], &line["change"]["resource"]["addr"]));
    Ok(Applied { actions: actions.collect(), values: checkout.values() })
}

pub fn once(row: &Row, engine: Engine) -> Outcome {
    let checkout = Checkout::with_state(row);
    let ending = checkout.scratch.path().join("ending");
    let output = checkout
        .command(env!("CARGO_BIN_EXE_belay-runner"), &["init", "plan"])
        .args(["once", verb(row), "--dir=.", "--log-format=json", "--engine", name(engine), "--journal-dir"])
        .arg(checkout.scratch.path().join("journal"))
        .arg("--termination-log")
        .arg(&ending)
        .output()
        .unwrap();
    if !output.status.success() {
        return Err(fs::read_to_string(ending).unwrap());
    }
    let changes = json_lines(&output).filter(|line| line["detail"]["step"] == "planned");
    let actions = changes.map(|line| action(&line["detail"]["action"], &line["detail"]["address"]));
    Ok(Applied { actions: actions.collect(), values: checkout.values() })
}

/// The runner keeps the state, as it does by default.
pub async fn runner(row: &Row, engine: Engine) -> Outcome {
    let checkout = Checkout::new(row);
    let mut job = Job { blobs: vec![(Blob::Source, checkout.archive().into())], ..Job::new(engine, "") };
    job = job.with(|spec| {
        spec.tap = true;
        spec.text_plan = true;
        spec.destroy = row.destroy;
        spec.path = row.path.into();
        spec.workspace = row.workspace.unwrap_or_default().into();
        spec.var_files = row.var_files.iter().map(|name| (*name).to_owned()).collect();
    });
    job.blobs.extend(row.variables.map(|json| (Blob::Variables, json.into())));
    if let Some(state) = &row.state {
        job = job.with_state(state.clone().into());
    }
    let environment = checkout.environment();
    let env: Vec<_> = environment.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    let runner = Runner::spawn_with(Options { env: &env, ..Options::default() }).await;
    runner.start(&job).await;
    let result = runner.complete().await;
    if let Some(failure) = result.failure {
        return Err(failure.message);
    }
    let actions = runner.events(0).await.into_iter().filter_map(|event| match event.detail? {
        Detail::Resource(it) if it.step() == Step::Planned => Some(format!("{} {}", it.action, it.address)),
        _ => None,
    });
    let mut applied = Applied { actions: actions.collect(), values: BTreeMap::new() };
    if result.applied {
        applied.values = values(&runner.download(Blob::State).await);
        let text = runner.download(Blob::TextPlan).await;
        assert!(String::from_utf8_lossy(&text).contains("will perform the following actions"), "{text:?}");
    }
    Ok(applied)
}

impl<'a> Checkout<'a> {
    fn new(row: &'a Row) -> Self {
        let checkout = Self { row, scratch: tempfile::tempdir().unwrap() };
        row.check_out(&checkout.top());
        fs::create_dir(checkout.scratch.path().join("cache")).unwrap();
        checkout
    }

    fn with_state(row: &'a Row) -> Self {
        let checkout = Self::new(row);
        if let Some(state) = &row.state {
            fs::create_dir_all(checkout.state_file().parent().unwrap()).unwrap();
            fs::write(checkout.state_file(), state).unwrap();
        }
        checkout
    }

    fn top(&self) -> PathBuf {
        self.scratch.path().join("source")
    }

    fn state_file(&self) -> PathBuf {
        let root = self.top().join(self.row.path);
        let workspaces = fs::read_dir(root.join("terraform.tfstate.d")).into_iter().flatten().flatten();
        let named = self.row.workspace.map(|name| root.join("terraform.tfstate.d").join(name));
        named.or(workspaces.map(|it| it.path()).next()).unwrap_or(root).join("terraform.tfstate")
    }

    fn values(&self) -> BTreeMap<String, String> {
        values(&fs::read(self.state_file()).unwrap_or("{}".into()))
    }

    fn environment(&self) -> BTreeMap<String, String> {
        let scratch = self.scratch.path().to_str().unwrap();
        let pairs = self.row.environment.iter();
        pairs.map(|(name, value)| ((*name).to_owned(), value.replace("$SCRATCH", scratch))).collect()
    }

    /// The row's variables go to the engine's commands `with_variables`, ahead of the row's own options.
    fn command(&self, program: &str, with_variables: &[&str]) -> Command {
        let mut files: Vec<_> = self.row.var_files.iter().map(|name| self.top().join(name)).collect();
        if let Some(json) = self.row.variables {
            files.insert(0, self.scratch.path().join("variables.json"));
            fs::write(&files[0], json).unwrap();
        }
        let options: String = files.iter().map(|file| format!("\"-var-file={}\" ", file.display())).collect();
        let mut environment = self.environment();
        for name in with_variables {
            environment.entry(format!("TF_CLI_ARGS_{name}")).or_default().insert_str(0, &options);
        }
        let mut command = Command::new(program);
        command
            .current_dir(self.top().join(self.row.path))
            .env_clear()
            .envs(["PATH", "TF_CLI_CONFIG_FILE"].map(|name| (name, std::env::var(name).unwrap())))
            .envs(["HOME", "TMPDIR"].map(|name| (name, self.scratch.path())))
            .env("CHECKPOINT_DISABLE", "1")
            .envs(self.row.workspace.map(|name| ("TF_WORKSPACE", name)))
            .envs(environment);
        command
    }

    fn archive(&self) -> Vec<u8> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        archive.follow_symlinks(false);
        archive.append_dir_all(".", self.top()).unwrap();
        archive.into_inner().unwrap().finish().unwrap()
    }
}

fn name(engine: Engine) -> &'static str {
    if engine == Engine::Tofu { "tofu" } else { "terraform" }
}

fn verb(row: &Row) -> &'static str {
    if row.destroy { "destroy" } else { "apply" }
}

fn action(action: &Value, address: &Value) -> String {
    format!("{} {}", action.as_str().unwrap(), address.as_str().unwrap())
}

fn json_lines(output: &Output) -> impl Iterator<Item = Value> {
    output.stdout.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())
}

fn tail(output: &Output) -> String {
    let text = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes)).concat();
    text.get(text.floor_char_boundary(text.len().saturating_sub(600))..).unwrap().to_owned()
}

fn values(state: &[u8]) -> BTreeMap<String, String> {
    let mut values = BTreeMap::new();
    for resource in json(state)["resources"].as_array().into_iter().flatten() {
        for instance in resource["instances"].as_array().unwrap() {
            let mut attributes = instance["attributes"].as_object().unwrap().clone();
            attributes.retain(|name, value| !["id", "output"].contains(&name.as_str()) && !value.is_null());
            let address = [&resource["module"], &resource["name"], &instance["index_key"]];
            let address = address.iter().filter(|part| !part.is_null()).map(ToString::to_string).collect();
            values.insert(address, Value::from(attributes).to_string().replace('"', "'"));
        }
    }
    values
}
