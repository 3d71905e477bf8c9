//! One journal directory, and jobs that lead to different states.

use belay_proto::Engine;

use super::locks::as_released;
use super::{Folder, PETS};
use crate::fake_controller::objects;
use crate::support::http_backend::HttpBackend;
use crate::support::on_both_engines;
use crate::write_gate::WriteGate;

fn without_settings(engine: Engine, gate: &WriteGate) -> Folder {
    let backend = "terraform {\n backend \"http\" {}\n}\n";
    Folder::new(engine, &(gate.resource("random_pet.pets") + PETS + backend))
}

fn address(server: &HttpBackend) -> String {
    server.config().settings[0].value.clone()
}

fn configured_for(folder: &Folder, server: &HttpBackend) -> Folder {
    let settings = server.config().settings.into_iter();
    let options: String = settings.map(|it| format!(" -backend-config={}={}", it.key, it.value)).collect();
    folder.with("TF_CLI_ARGS_init", &format!("-reconfigure{options}"))
}

#[tokio::test]
async fn a_killed_run_is_recovered_only_into_its_own_state() {
    on_both_engines(async |engine| {
        let staging = HttpBackend::start();
        let prod = HttpBackend::start();
        let mut gate = WriteGate::new();
        let folder = without_settings(engine, &gate);
        configured_for(&folder, &staging).kill_at(&mut gate, &["apply"]).await;
        for prepare in [|_: &Folder| (), as_released] {
            prepare(&folder);
            let message = configured_for(&folder, &prod).once(&["apply"], 1).await;
            let names = |server| message.contains(address(server).trim_start_matches("http://"));
            assert!(names(&staging) && names(&prod) && message.contains("--journal-dir"), "{message}");
            assert_eq!(prod.store().writes, 0);
        }
        configured_for(&folder, &staging).once(&["plan"], 0).await;
        assert_eq!(objects(&staging.store().state), ["pets[0]", "pets[1]"]);
        assert_eq!(staging.lock_id(), None);
    })
    .await;
}

#[tokio::test]
async fn where_the_environment_chose_the_state_an_old_journal_needs_its_lock_or_its_lineage_there() {
    let staging = HttpBackend::start();
    let prod = HttpBackend::start();
    let mut gate = WriteGate::new();
    let folder = without_settings(Engine::Tofu, &gate);
    let on = |server| {
        let names = ["TF_HTTP_ADDRESS", "TF_HTTP_LOCK_ADDRESS", "TF_HTTP_UNLOCK_ADDRESS"];
        names.iter().fold(folder.clone(), |folder, name| folder.with(name, &address(server)))
    };
    on(&staging).kill_at(&mut gate, &["apply"]).await;
    assert!(on(&prod).once(&["apply"], 1).await.contains("but its settings lead to"));
    as_released(&folder);
    assert!(on(&prod).once(&["apply"], 1).await.contains("did not record which state"));
    assert_eq!(prod.store().writes, 0);
    on(&staging).once(&["plan"], 0).await;
    assert_eq!(objects(&staging.store().state), ["pets[0]", "pets[1]"]);

    let mut gate = WriteGate::new();
    folder.write("module/more.tf", &gate.resource("random_pet.more").replace("held", "second"));
    folder.write("module/pet.tf", "resource \"random_pet\" \"more\" {}");
    on(&staging).kill_at(&mut gate, &["apply"]).await;
    as_released(&folder);
    staging.store().lock = None;
    on(&staging).once(&["plan"], 0).await;
    assert!(objects(&staging.store().state).contains(&"more".to_owned()));
}
