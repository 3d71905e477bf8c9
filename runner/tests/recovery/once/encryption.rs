use std::fs;

use belay_proto::Engine;

use super::Folder;
use crate::encryption::{PET, assert_encrypted, enforced, in_code};
use crate::write_gate::WriteGate;

#[tokio::test]
async fn the_journal_folder_is_encrypted_and_a_partly_written_state_is_still_rebuilt() {
    let settings = in_code(&enforced(&["state", "plan"], "var.passphrase"));
    let code = settings + "variable \"passphrase\" {}\nresource \"random_pet\" \"earlier\" {}\n";
    let folder =
        Folder::new(Engine::Tofu, &code).with("TF_CLI_ARGS", "-var=passphrase=a-passphrase-for-this-test");
    folder.once(&["apply"], 0).await;
    let mut gate = WriteGate::new();
    folder.write("module/more.tf", &(gate.resource("random_pet.canary") + PET));
    folder.kill_at(&mut gate, &["apply"]).await;
    for file in walkdir::WalkDir::new(folder.path("journal")).into_iter().flatten() {
        if file.file_type().is_file() && file.file_name() != "in-use" {
            assert_encrypted(&fs::read(file.path()).unwrap());
        }
    }

    folder.write("module/terraform.tfstate", "{\"serial\": 3, \"encry");
    let other_key = folder.with("TF_CLI_ARGS", "-var=passphrase=another-passphrase-for-it");
    assert!(other_key.once(&["plan"], 1).await.contains("Give the module the key that it had then"));
    let message = folder.once(&["plan"], 0).await;
    assert!(message.ends_with("Planned: 1 to add, 0 to change, 0 to destroy.\n"), "{message}");
    assert_encrypted(folder.read("module/terraform.tfstate").as_bytes());
}
