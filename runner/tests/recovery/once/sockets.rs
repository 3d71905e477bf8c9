//! The tap's sockets fit wherever a provider's own socket does.

use std::fs;

use belay_proto::Engine;

use super::{Folder, PETS};

/// A socket's path has at most 107 bytes, of which go-plugin takes 17 for `/plugin` and a number.
const LONGEST_DIRECTORY: usize = 90;
const PLANNED: &str = "Planned: 2 to add, 0 to change, 0 to destroy.\n";

fn longest_directory(folder: &Folder) -> String {
    let path = format!("{:x<LONGEST_DIRECTORY$}", folder.path("x").display().to_string());
    fs::create_dir(&path).unwrap();
    path
}

#[tokio::test]
async fn a_plan_works_with_the_longest_tmpdir_that_a_provider_allows() {
    let folder = Folder::new(Engine::Tofu, PETS);
    let folder = folder.with("TMPDIR", &longest_directory(&folder));
    assert_eq!(folder.once(&["plan"], 0).await, PLANNED);
}

#[tokio::test]
async fn a_plan_needs_no_tmpdir_if_the_sockets_have_their_own_directory() {
    let folder = Folder::new(Engine::Tofu, PETS);
    folder.run_engine(&["init"]).await;
    let sockets = longest_directory(&folder);
    let missing = folder.path("missing").display().to_string();
    let folder = folder.with("TMPDIR", &missing).with("PLUGIN_UNIX_SOCKET_DIR", &sockets);
    folder.run_engine(&["plan"]).await;
    assert_eq!(folder.once(&["plan"], 0).await, PLANNED);
    assert_eq!(fs::read_dir(sockets).unwrap().count(), 0);
}
