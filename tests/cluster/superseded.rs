//! A mistake that is reverted while its plan runs is not applied.

use std::fs::{File, Permissions};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};

use belay_tests::git::{HttpsServer, Repositories, TOKEN};
use belay_tests::{Engine, TestNamespace, condition, until};
use nix::sys::stat::Mode;
use serde_json::json;

use crate::git;

/// With `files = 0`, the plan waits until a named pipe is closed.
const MODULE: &str = r#"
variable "files" { default = 3 }
resource "random_id" "name" {
  count       = var.files
  byte_length = 4
}
resource "local_file" "it" {
  count    = var.files
  filename = "/fake-cloud/it-${random_id.name[count.index].hex}"
  content  = ""
}
data "local_file" "pipe" {
  count    = var.files == 0 ? 1 : 0
  filename = "/fake-cloud/pipe"
}
"#;

async fn revert_during_the_plan(
    ns: &TestNamespace,
    mistake: impl Future<Output = ()>,
    revert: impl Future<Output = ()>,
) {
    ns.ready("app").await;
    let files = ns.fake_cloud.files();
    let pipe = ns.fake_cloud.path().join("pipe");
    nix::unistd::mkfifo(&pipe, Mode::empty()).unwrap();
    std::fs::set_permissions(&pipe, Permissions::from_mode(0o666)).unwrap();

    mistake.await;
    let open = || File::options().write(true).custom_flags(nix::libc::O_NONBLOCK).open(&pipe).ok();
    let writer = until("the plan to read the pipe", async || open()).await;
    std::fs::remove_file(&pipe).unwrap();
    revert.await;
    drop(writer);

    ns.status_when("app", "Ready", |status| condition(status, "Ready")["status"] == "True").await;
    assert_eq!(ns.fake_cloud.files(), files);
    assert_eq!(ns.applies("app").await, 1);
}

#[tokio::test]
async fn a_commit_that_is_reverted_supersedes_its_plan_before_the_next_poll() {
    let ns = TestNamespace::new().await;
    let repositories = Repositories::default();
    let server = HttpsServer::start(&repositories).await;
    repositories.commit("infra", &[("main.tf", MODULE)]);
    git::create_secret(&ns, "git", json!({"bearerToken": TOKEN, "ca.crt": server.certificate})).await;
    git::create(&ns, "app", Engine::Tofu, &server.url("infra"), "git", json!({})).await;
    let mistake = async {
        repositories.commit("infra", &[("main.tf", &MODULE.replace("default = 3", "default = 0"))]);
        ns.annotate("app", "reconcile.fluxcd.io/requestedAt", "now").await;
    };
    let revert = async { drop(repositories.commit("infra", &[("main.tf", MODULE)])) };
    revert_during_the_plan(&ns, mistake, revert).await;
}
