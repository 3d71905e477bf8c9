mod identity;
mod moving;

use std::net::TcpListener;

use crate::support::http_backend::HttpBackend;
use crate::support::job::{Job, ONE_RESOURCE, user_backend};
use crate::support::runner::Runner;
use crate::support::{eventually, on_both_engines};

const AWKWARD: &str = "it's \"so\"  odd\n$(echo a) `echo b` $HOME ${c} %{d} \\n\\ = é;|#";

/// The password as HTTP's basic authentication carries it.
fn basic(password: &str) -> String {
    use base64::Engine;
    format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(format!("user:{password}")))
}

#[tokio::test]
async fn backend_settings_arrive_intact() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        let backend = server.config_with(&[("username", "user"), ("password", AWKWARD)]);
        let (_, result) = Runner::completed(&Job::new(engine, ONE_RESOURCE).on(&backend)).await;
        assert_eq!(result.failure, None);
        assert_eq!(server.store().authorization, basic(AWKWARD));
    })
    .await;
}

#[tokio::test]
async fn backend_settings_arrive_intact_if_the_module_cannot_be_initialized() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        let backend = server.config_with(&[("username", "user"), ("password", AWKWARD)]);
        // A module that cannot be initialized is probed through a backend-only module, which repeats the settings.
        let broken =
            Job::new(engine, "module \"m\" { source = \"./missing\" }\nresource \"absent_x\" \"y\" {}");
        assert_eq!(Runner::completed(&broken.on(&backend).recovery()).await.1.failure, None);
        assert_eq!(server.store().authorization, basic(AWKWARD));
    })
    .await;
}

#[tokio::test]
async fn no_process_has_a_backend_setting_in_its_arguments() {
    on_both_engines(async |engine| {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        silent.set_nonblocking(true).unwrap();
        let address = format!("http://{}", silent.local_addr().unwrap());
        let backend = user_backend("http", &[("address", &address), ("password", "hunter2")]);
        let runner = Runner::started(&Job::new(engine, ONE_RESOURCE).on(&backend)).await;
        let _waiting = eventually("init to ask the backend", async || silent.accept().ok()).await;
        let arguments: String = runner.descendants().iter().map(|process| process.arguments()).collect();
        assert!(arguments.contains("init") && !arguments.contains("hunter2"), "{arguments}");
    })
    .await;
}
