//! `belay-runner once`, in a directory of the user's.

mod arguments;
mod edited_code;
mod encryption;
mod engines;
mod identity;
mod locks;
mod providers;
mod schema_cache;
mod sharing;
mod sockets;
mod workspaces;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::rc::Rc;

use belay_proto::Engine;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::fake_controller::objects;
use crate::support::http_backend::HttpBackend;
use crate::support::processes::{Process, descendants};
use crate::support::state::json;
use crate::support::{eventually, on_both_engines, until};
use crate::write_gate::WriteGate;

const PETS: &str = "resource \"random_pet\" \"pets\" { count = 2 }\n";
const LOCK_FILE: &str = "module/.terraform.lock.hcl";

#[derive(Clone)]
struct Folder {
    dir: Rc<TempDir>,
    engine: &'static str,
    env: Vec<(String, String)>,
    /// The prefix of the names of the journal directory, the log and the termination message.
    job: &'static str,
}

/// Killed when dropped.
struct Started(Child);

impl Folder {
    fn new(engine: Engine, module: &str) -> Self {
        let engine = if engine == Engine::Tofu { "tofu" } else { "terraform" };
        let folder = Self { dir: Rc::new(tempfile::tempdir().unwrap()), engine, env: Vec::new(), job: "" };
        fs::create_dir(folder.path("module")).unwrap();
        folder.write("module/main.tf", module);
        folder
    }

    fn on(self, server: &HttpBackend) -> Self {
        let settings = server.config().settings.into_iter();
        let settings: String =
            settings.map(|setting| format!("{} = {:?}\n", setting.key, setting.value)).collect();
        self.write("module/backend.tf", &format!("terraform {{\n backend \"http\" {{\n{settings}}}\n}}\n"));
        self
    }

    /// The same directory, for commands that have this variable too.
    fn with(&self, name: &str, value: &str) -> Self {
        let mut folder = self.clone();
        folder.env.push((name.to_owned(), value.to_owned()));
        folder
    }

    fn own(&self, name: &str) -> String {
        format!("{}{name}", self.job)
    }

    fn log(&self) -> String {
        self.read(&self.own("log"))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn spawn(&self, program: &str, arguments: &[&str]) -> Started {
        let log = File::create(self.path(&self.own("log"))).unwrap();
        let inherited = ["PATH", "TF_CLI_CONFIG_FILE"].map(|name| (name, std::env::var(name).unwrap()));
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.dir.path()).stdout(log.try_clone().unwrap()).stderr(log);
        command.env_clear().envs(inherited).envs(["HOME", "TMPDIR"].map(|name| (name, self.dir.path())));
        Started(command.env("CHECKPOINT_DISABLE", "1").envs(self.env.clone()).spawn().unwrap())
    }

    fn start(&self, arguments: &[&str]) -> Started {
        let fixed = [
            "once",
            "--dir=module",
            &format!("--journal-dir={}", self.own("journal")),
            &format!("--termination-log={}", self.own("message")),
            "--engine",
            self.engine,
        ];
        self.spawn(env!("CARGO_BIN_EXE_belay-runner"), &[&fixed, arguments].concat())
    }

    /// Returns the termination message.
    async fn once(&self, arguments: &[&str], code: i32) -> String {
        assert_eq!(self.start(arguments).code().await, code, "{}", self.log());
        self.read(&self.own("message"))
    }

    async fn run_engine(&self, arguments: &[&str]) {
        let code = self.spawn(self.engine, &[&["-chdir=module"], arguments].concat()).code().await;
        assert_eq!(code, 0, "{}", self.log());
    }

    /// Kills the runner alone, in the middle of an apply, and waits for all that it started to end.
    async fn kill_at(&self, gate: &mut WriteGate, arguments: &[&str]) {
        let run = self.start(arguments);
        gate.reached().await;
        let processes = descendants(run.pid());
        // An engine that is quicker than the guard sees its providers gone, saves its state and unlocks.
        kill(run.engine(), Signal::SIGSTOP).unwrap();
        drop(run);
        let is_gone =
            |process: &Process| Process::find(process.pid).is_none_or(|process| process.is_zombie());
        until("the orphans to end", || processes.iter().all(is_gone)).await;
        gate.remove();
    }
}

impl Started {
    fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id().cast_signed())
    }

    fn engine(&self) -> Pid {
        let mut processes = descendants(self.pid()).into_iter();
        processes.find(|process| process.arguments().contains("\0apply\0")).unwrap().pid
    }

    async fn code(&mut self) -> i32 {
        eventually("the exit", async || self.0.try_wait().unwrap()).await.code().unwrap()
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill();
        self.0.wait().unwrap();
    }
}

#[tokio::test]
async fn after_a_kill_the_next_run_recovers_first_and_leaves_the_folder_as_it_was() {
    on_both_engines(async |engine| {
        let mut gate = WriteGate::new();
        let folder = Folder::new(engine, &(gate.resource("random_pet.pets") + PETS));
        folder.run_engine(&["init"]).await;
        let lock_file = folder.read(LOCK_FILE) + "# the user's own line\n";
        folder.write(LOCK_FILE, &lock_file);
        folder.kill_at(&mut gate, &["apply"]).await;

        let message = folder.once(&["apply"], 0).await;
        assert_eq!(
            message,
            "Uncertain: create of local_file.held\nApplied: 1 added, 0 changed, 0 destroyed.\n"
        );
        assert!(folder.read("journal/uncertain.jsonl").contains("local_file.held"));
        assert_eq!(folder.read(LOCK_FILE), lock_file);
        // The lock file has its hashes again, so this also shows that the real providers are restored.
        folder.run_engine(&["plan", "-detailed-exitcode"]).await;
        assert_eq!(folder.once(&["destroy"], 0).await, "Applied: 0 added, 0 changed, 3 destroyed.\n");
        assert!(!folder.read("log").contains("Recovering"));
    })
    .await;
}

#[tokio::test]
async fn a_partly_written_state_file_is_rebuilt() {
    on_both_engines(async |engine| {
        let folder = Folder::new(engine, "resource \"random_pet\" \"earlier\" {}\n");
        folder.once(&["apply", "--workspace=blue"], 0).await;
        let mut gate = WriteGate::new();
        folder.write("module/more.tf", &(gate.resource("random_pet.pets") + PETS));
        folder.kill_at(&mut gate, &["apply", "--workspace=blue"]).await;
        let state = "module/terraform.tfstate.d/blue/terraform.tfstate";
        folder.write(state, "{\"version\": 4, \"resou");
        let message = folder.once(&["plan", "--detailed-exitcode", "--workspace=blue"], 2).await;
        assert!(message.ends_with("Planned: 1 to add, 0 to change, 0 to destroy.\n"), "{message}");
        assert_eq!(objects(folder.read(state).as_bytes()), ["earlier", "pets[0]", "pets[1]"]);
    })
    .await;
}

#[tokio::test]
async fn only_the_crashed_runs_own_lock_is_freed_though_an_outsider_shares_its_host() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        let mut gate = WriteGate::new();
        let folder = Folder::new(engine, &(gate.resource("random_pet.pets") + PETS)).on(&server);
        folder.kill_at(&mut gate, &["apply"]).await;
        let stale_lock = server.store().lock.clone().unwrap();

        let mut outsiders = json(&stale_lock);
        outsiders["ID"] = "outsider".into();
        outsiders["Created"] = jiff::Timestamp::now().to_string().into();
        server.store().lock = Some(outsiders.to_string().into());
        assert!(folder.once(&["plan"], 1).await.contains("lock id outsider"));
        assert_eq!(server.lock_id().unwrap(), "outsider");

        server.store().lock = Some(stale_lock);
        folder.once(&["plan"], 0).await;
        assert_eq!(server.lock_id(), None);
        assert_eq!(objects(&server.store().state), ["pets[0]", "pets[1]"]);
    })
    .await;
}

#[tokio::test]
async fn any_lock_from_a_private_hostname_is_freed() {
    let server = HttpBackend::start();
    let mut gate = WriteGate::new();
    let folder = Folder::new(Engine::Tofu, &gate.resource("")).on(&server);
    folder.kill_at(&mut gate, &["apply", "--private-hostname"]).await;
    // As if a recovery had been killed while it held a lock of its own.
    let mut later = json(&server.store().lock.clone().unwrap());
    later["ID"] = "later".into();
    later["Created"] = jiff::Timestamp::now().to_string().into();
    server.store().lock = Some(later.to_string().into());
    folder.once(&["plan"], 0).await;
    assert_eq!(server.lock_id(), None);
}

#[tokio::test]
async fn a_second_run_cannot_share_the_journal_directory() {
    let mut gate = WriteGate::new();
    let folder = Folder::new(Engine::Tofu, &gate.resource(""));
    let _first = folder.start(&["apply"]);
    gate.reached().await;
    assert!(folder.once(&["apply"], 1).await.contains("another run"));
}

#[tokio::test]
async fn a_sigterm_loses_no_change() {
    let mut gate = WriteGate::new();
    let folder = Folder::new(
        Engine::Tofu,
        &(gate.resource("") + "resource \"random_pet\" \"next\" { depends_on = [local_file.held] }"),
    );
    let mut run = folder.start(&["apply"]);
    gate.reached().await;
    kill(run.pid(), Signal::SIGTERM).unwrap();
    until("the stop", || folder.read("log").contains("Providers are not told to stop")).await;
    gate.open().await;
    assert_eq!(run.code().await, 1);
    assert_eq!(folder.read("message"), "The run was stopped: the runner received SIGTERM.\n");
    assert_eq!(objects(folder.read("module/terraform.tfstate").as_bytes()), ["held"]);
    assert!(!folder.path("journal/run.json").exists());
}

#[tokio::test]
async fn an_engine_killed_alone_is_recovered_at_once_and_its_signal_passed_on() {
    let mut gate = WriteGate::new();
    let folder = Folder::new(Engine::Tofu, &(gate.resource("random_pet.pets") + PETS));
    let mut run = folder.start(&["apply"]);
    gate.reached().await;
    kill(run.engine(), Signal::SIGKILL).unwrap();
    assert_eq!(run.code().await, 137);
    assert_eq!(objects(folder.read("module/terraform.tfstate").as_bytes()), ["pets[0]", "pets[1]"]);
}

#[tokio::test]
async fn providers_are_still_checked_against_the_lock_file() {
    on_both_engines(async |engine| {
        let folder = Folder::new(engine, PETS);
        folder.run_engine(&["init"]).await;
        let (before, after) =
            folder.read(LOCK_FILE).split_once("h1:").map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap();
        let wrong = format!("{before}h1:AAAA{}", after.get(4..).unwrap());
        folder.write(LOCK_FILE, &wrong);
        assert!(folder.once(&["apply"], 1).await.contains("checksums"));
        assert_eq!(folder.read(LOCK_FILE), wrong);
    })
    .await;
}

#[tokio::test]
async fn a_folder_with_an_errored_state_is_refused() {
    let folder = Folder::new(Engine::Tofu, PETS);
    folder.write("module/errored.tfstate", "{}");
    assert!(folder.once(&["apply"], 1).await.contains("push or remove it first"));
}

#[tokio::test]
async fn an_invalid_workspace_name_is_refused_and_leaves_nothing_to_recover() {
    let folder = Folder::new(Engine::Tofu, PETS);
    assert!(folder.once(&["apply", "--workspace=a/b"], 1).await.contains("not a plain name"));
    assert!(!folder.path("journal/run.json").exists());
}

#[tokio::test]
async fn a_folder_without_code_is_not_destroyed() {
    let folder = Folder::new(Engine::Tofu, PETS);
    fs::remove_file(folder.path("module/main.tf")).unwrap();
    assert!(folder.once(&["destroy"], 1).await.contains("no .tf or .tofu files"));
}

#[tokio::test]
async fn a_sensitive_value_of_the_state_is_redacted_while_the_plan_refreshes() {
    let server = HttpBackend::start();
    let module = "resource \"random_id\" \"it\" { byte_length = 8 }\n\
                  output \"it\" {\n value = random_id.it.id\n sensitive = true\n}\n";
    for folder in [Folder::new(Engine::Tofu, module), Folder::new(Engine::Tofu, module).on(&server)] {
        folder.once(&["apply"], 0).await;
        folder.once(&["plan"], 0).await;
        assert!(folder.log().contains("Refreshing state... [id=(redacted)]"), "{}", folder.log());
    }
}
