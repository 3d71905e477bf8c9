//! `init` in a directory that has providers already.

use std::os::unix::fs::PermissionsExt;

use walkdir::WalkDir;

use super::*;

/// Each installed package, with what it links to.
fn packages(folder: &Folder) -> Vec<(PathBuf, PathBuf)> {
    let entries = WalkDir::new(folder.path("module/.terraform/providers")).min_depth(5).max_depth(5);
    let paths = entries.sort_by_file_name().into_iter().map(|entry| entry.unwrap().into_path());
    paths.filter(|path| path.is_dir()).map(|path| (path.clone(), path.canonicalize().unwrap())).collect()
}

#[tokio::test]
async fn a_provider_that_is_added_or_damaged_is_installed_beside_the_others() {
    on_both_engines(async |engine| {
        let folder = Folder::new(engine, PETS);
        folder.once(&["apply"], 0).await;
        let lock_file = folder.read(LOCK_FILE);
        folder.write("module/more.tf", "resource \"null_resource\" \"it\" {}\n");
        assert_eq!(folder.once(&["apply"], 0).await, "Applied: 1 added, 0 changed, 0 destroyed.\n");
        let installed = packages(&folder);
        assert_eq!((installed.len(), folder.read(LOCK_FILE)), (2, lock_file));

        folder.run_engine(&["init"]).await;
        let (damaged, _) = &installed[0];
        fs::remove_file(damaged).unwrap();
        fs::create_dir(damaged).unwrap();
        fs::write(damaged.join("terraform-provider-null"), "damaged").unwrap();
        folder.once(&["plan", "--detailed-exitcode"], 0).await;
        assert_eq!(packages(&folder), installed);
        folder.run_engine(&["plan", "-detailed-exitcode"]).await;
    })
    .await;
}

#[tokio::test]
async fn init_gets_placeholders_which_neither_a_failure_nor_a_kill_leaves_behind() {
    let folder = Folder::new(Engine::Tofu, PETS);
    folder.once(&["apply"], 0).await;
    let before = (packages(&folder), folder.read(LOCK_FILE));
    fs::create_dir(folder.path("bin")).unwrap();
    let with_fake =
        folder.with("PATH", &format!("{}:{}", folder.path("bin").display(), std::env::var("PATH").unwrap()));
    for ending in ["exit 1", "kill -KILL $PPID"] {
        let script = format!(
            "#!/bin/sh\nPATH=${{PATH#*:}}; [ \"$1\" = init ] || exec tofu \"$@\"\n\
             find .terraform/providers -type f >../seen; {ending}\n"
        );
        folder.write("bin/tofu", &script);
        fs::set_permissions(folder.path("bin/tofu"), PermissionsExt::from_mode(0o755)).unwrap();
        let mut run = with_fake.start(&["plan"]);
        assert!(!eventually("the exit", async || run.0.try_wait().unwrap()).await.success());
        let seen = folder.read("seen");
        assert!(seen.contains("/terraform-provider-random_placeholder"), "{seen}");
        if ending != "exit 1" {
            folder.once(&["plan", "--detailed-exitcode"], 0).await;
        }
        assert_eq!((packages(&folder), folder.read(LOCK_FILE)), before);
    }
}

#[tokio::test]
async fn a_provider_is_added_to_a_directory_of_providers_on_another_file_system() {
    let folder = Folder::new(Engine::Tofu, PETS);
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    fs::create_dir(folder.path("module/.terraform")).unwrap();
    std::os::unix::fs::symlink(elsewhere.path(), folder.path("module/.terraform/providers")).unwrap();
    folder.once(&["apply"], 0).await;
    folder.write("module/more.tf", "resource \"null_resource\" \"it\" {}\n");
    assert_eq!(folder.once(&["apply"], 0).await, "Applied: 1 added, 0 changed, 0 destroyed.\n");
    assert_eq!(packages(&folder).len(), 2);
}
