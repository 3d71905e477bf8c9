//! `state list`, `pull`, `push`, `history`, `restore` and `migrate`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use belay_api::request::{RequestKind, StateHistory, StateSource, StateVersion};
use belay_tfstate::{Header, StateFile, without_bom};
use serde_json::json;

use crate::args::{NameArgs, OutputArgs};
use crate::cluster::{Cluster, SECRET};
use crate::object::Object;
use crate::output::{self, Span, Style, Table, age, confirm, err, out};
use crate::request::{PendingRequest, read_bounded};

#[derive(clap::Subcommand)]
pub enum StateCommand {
    /// List the addresses in the state
    List {
        #[command(flatten)]
        target: OutputArgs,
        /// A version from `belay state history`
        #[arg(long, value_name = "ID")]
        version: Option<String>,
    },
    /// Print the state, with its sensitive values
    Pull {
        #[command(flatten)]
        target: NameArgs,
        /// A version from `belay state history`
        #[arg(long, value_name = "ID")]
        version: Option<String>,
    },
    /// Replace the state with a file of the same lineage and a higher serial
    Push {
        #[command(flatten)]
        target: NameArgs,
        /// The state file, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        confirmation: ConfirmArgs,
    },
    /// Copy the state to the workspace or backend that the object now names
    Migrate(NameArgs),
    /// List the stored versions of the state
    History(OutputArgs),
    /// Replace the state with a stored version
    Restore {
        #[command(flatten)]
        target: NameArgs,
        /// The version's id, from `belay state history`
        version: String,
        #[command(flatten)]
        confirmation: ConfirmArgs,
    },
}

#[derive(clap::Args)]
pub struct ConfirmArgs {
    /// Write the state even if its lineage differs or its serial is not higher
    #[arg(long)]
    pub force: bool,
    /// Do not ask for confirmation
    #[arg(short, long)]
    pub yes: bool,
}

pub async fn run(cluster: &Cluster, command: StateCommand) -> Result<()> {
    match command {
        StateCommand::List { target, version } => {
            let addresses = addresses(&pull(cluster, &target.name, version).await?)?;
            match target.output {
                Some(format) => output::data(format, &json!(addresses)),
                None => addresses.iter().try_for_each(|address| out!(address.replace('\n', " "))),
            }
        }
        StateCommand::Pull { target, version } => match pull(cluster, &target.name, version).await? {
            state if std::io::stdout().is_terminal() => out!(String::from_utf8_lossy(&state).trim_end()),
            state => output::raw(&state),
        },
        StateCommand::Migrate(target) => migrate(cluster, &target.name).await,
        StateCommand::History(target) => history(cluster, target).await,
        StateCommand::Push { target, file, confirmation } => {
            push(cluster, &target.name, &file, confirmation).await
        }
        StateCommand::Restore { target, version, confirmation } => {
            restore(cluster, &target.name, &version, confirmation).await
        }
    }
}

async fn pull(cluster: &Cluster, name: &str, version: Option<String>) -> Result<Vec<u8>> {
    let object = cluster.object(name).await?;
    let request = PendingRequest::new(cluster, &object);
    let response = request.send(RequestKind::Pull { version }).await?;
    if !response.message.is_empty() {
        err!(Style::Warn.on("warning: "), &response.message);
    }
    request.download(SECRET, &response).await
}

async fn migrate(cluster: &Cluster, name: &str) -> Result<()> {
    let object = cluster.object(name).await?;
    out!(PendingRequest::new(cluster, &object).send(RequestKind::Migrate).await?.message)?;
    err!("The old copy stays where it was. Delete it once a run has shown no changes.");
    Ok(())
}

async fn history(cluster: &Cluster, args: OutputArgs) -> Result<()> {
    let history: StateHistory =
        PendingRequest::new(cluster, &cluster.object(&args.name).await?).query(RequestKind::History).await?;
    if let Some(format) = args.output {
        return output::data(format, &json!(history));
    }
    let row = |it: &StateVersion| {
        let cells =
            [it.id.clone(), it.serial.to_string(), it.lineage.clone(), it.writer.clone(), age(Some(it.at))];
        cells
            .map(Span::from)
            .into_iter()
            .chain([Style::Good.on(if it.current { "yes" } else { "" })])
            .collect()
    };
    if !history.versions.is_empty() {
        Table::print(
            &["VERSION", "SERIAL", "LINEAGE", "WRITER", "AGE", "CURRENT"],
            history.versions.iter().map(row),
        )?;
    }
    err!(Style::Faint.on(format!("Secret {} holds {}.", history.secret, history.stored)));
    for note in &history.withheld {
        err!(Style::Warn.on("warning: "), note);
    }
    Ok(())
}

async fn push(cluster: &Cluster, name: &str, path: &Path, confirmation: ConfirmArgs) -> Result<()> {
    let file = path.to_owned();
    let read = move || {
        if file == Path::new("-") {
            read_bounded(std::io::stdin())
        } else {
            read_bounded(std::fs::File::open(file)?)
        }
    };
    // The read is on another thread, so that Ctrl-C ends a wait for standard input.
    let content = tokio::task::spawn_blocking(read)
        .await?
        .with_context(|| format!("cannot read {}", path.display()))?;
    // The engines cannot parse a state that starts with a byte order mark.
    let content = without_bom(&content);
    let state = validated_header(content).with_context(|| format!("cannot push {}", path.display()))?;
    let object = cluster.object(name).await?;
    let history = PendingRequest::new(cluster, &object).query(RequestKind::History).await?;
    confirm_replacement(&object, &history, state.serial, &state.lineage, &confirmation).await?;
    let request = PendingRequest::new(cluster, &object);
    let source = StateSource::Pushed(request.upload(content).await?);
    out!(
        request
            .send(RequestKind::Write { source, basis: history.basis, force: confirmation.force })
            .await?
            .message
    )
}

async fn restore(cluster: &Cluster, name: &str, id: &str, confirmation: ConfirmArgs) -> Result<()> {
    let object = cluster.object(name).await?;
    let history: StateHistory = PendingRequest::new(cluster, &object).query(RequestKind::History).await?;
    let Some(version) = history.versions.iter().find(|version| version.id == id) else {
        let notes: String = history.withheld.iter().map(|note| format!("\n{note}")).collect();
        bail!("the state has no version {id}. `{}` lists them.{notes}", object.command("state history"));
    };
    confirm_replacement(&object, &history, version.serial, &version.lineage, &confirmation).await?;
    let source = StateSource::Version(version.id.clone());
    out!(
        PendingRequest::new(cluster, &object)
            .send(RequestKind::Write { source, basis: history.basis, force: confirmation.force })
            .await?
            .message
    )
}

async fn confirm_replacement(
    object: &Object,
    history: &StateHistory,
    serial: u64,
    lineage: &str,
    confirmation: &ConfirmArgs,
) -> Result<()> {
    err!(format!("Secret {} holds {}.", history.secret, history.stored));
    if !object.is_suspended() && !confirmation.yes {
        err!(format!(
            "The next run creates whatever the new state lacks. `{}` prevents that run.",
            object.command("suspend")
        ));
    }
    confirm(&format!("Replace that with serial {serial} of lineage {lineage}?"), confirmation.yes).await
}

/// Fails unless `content` is a state, which may be encrypted. The error never quotes the content.
fn validated_header(content: &[u8]) -> Result<Header> {
    ensure!(str::from_utf8(content).is_ok(), "it is not a state file in UTF-8");
    let header = Header::parse(content)?;
    ensure!(!header.lineage.is_empty(), "it has no lineage");
    ensure!(header.lists_resources() || header.is_encrypted(), "it has no list of resources");
    // The header does not look inside the resources.
    StateFile::parse(without_bom(content))?;
    Ok(header)
}

fn addresses(content: &[u8]) -> Result<Vec<String>> {
    let header = validated_header(content)?;
    ensure!(header.lists_resources(), "the state is encrypted. Use `state list` in `belay break-glass`");
    Ok(StateFile::parse(without_bom(content))?.addresses())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_spelt_as_the_engines_do() {
        let state = json!({"lineage": "l", "serial": 1, "resources": [
            {"mode": "data", "type": "a", "name": "b", "instances": [{}]},
            {"module": "module.m[0]", "mode": "managed", "type": "c", "name": "d",
             "instances": [{"index_key": "x\"y"}, {"index_key": 2}, {"index_key": 2, "deposed": "1"}]},
        ]});
        let listed = addresses(format!("\u{feff}{state}").as_bytes()).unwrap();
        assert_eq!(listed, ["data.a.b", r#"module.m[0].c.d["x\"y"]"#, "module.m[0].c.d[2]"]);
    }

    #[test]
    fn an_encrypted_state_can_be_pushed_and_is_not_listed_as_empty() {
        let encrypted = br#"{"lineage": "l", "serial": 1, "encrypted_data": "..."}"#;
        assert!(validated_header(encrypted).is_ok());
        assert!(addresses(encrypted).unwrap_err().to_string().contains("encrypted"));
    }

    #[test]
    fn a_file_that_is_not_a_state_is_refused_without_quoting_it() {
        for content in [
            &br#"{"lineage": "l", "serial": 1}"#[..],
            br#"{"lineage": "", "serial": 1, "resources": []}"#,
            br#"{"lineage": "l", "serial": "hunter2"}"#,
            br#"{"lineage": "l", "serial": 1, "resources": [{"instances": "hunter2"}]}"#,
            b"\xff\xfe{\0}\0",
        ] {
            assert!(!validated_header(content).err().unwrap().to_string().contains("hunter2"));
        }
    }
}
