//! The directories that a killed `once` of the release left.

use std::fs;
use std::process::Command;

use crate::fixtures;
use crate::support::state::json;

#[test]
fn a_killed_run_is_recovered_with_the_resources_that_it_made() {
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path().canonicalize().unwrap();
    assert!(Command::new("cp").arg("-r").arg(fixtures::path("once/.")).arg(&dir).status().unwrap().success());
    // The record names the module's directory, which was elsewhere.
    let record = fs::read_to_string(dir.join("journal/run.json")).unwrap();
    let moved = record.replace("/tmp/module", dir.join("module").to_str().unwrap());
    fs::write(dir.join("journal/run.json"), moved).unwrap();
    let journal = String::from_utf8_lossy(&fs::read(dir.join("journal/journal")).unwrap()).into_owned();

    let output = Command::new(env!("CARGO_BIN_EXE_belay-runner"))
        .args(["once", "apply", "--dir=module", "--journal-dir=journal", "--termination-log=message"])
        .args(["--engine", "tofu"])
        .current_dir(&dir)
        .env_clear()
        .envs(["PATH", "TF_CLI_CONFIG_FILE"].map(|name| (name, std::env::var(name).unwrap())))
        .envs([("HOME", &dir), ("TMPDIR", &dir)])
        .env("TF_VAR_duration", "1ms")
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    assert_eq!(
        fs::read_to_string(dir.join("message")).unwrap(),
        "Uncertain: create of time_sleep.slow\nApplied: 1 added, 0 changed, 0 destroyed.\n"
    );
    let state = json(&fs::read(dir.join("module/terraform.tfstate")).unwrap());
    let pets = state["resources"][0]["instances"].as_array().unwrap();
    assert_eq!(pets.len(), 2);
    for pet in pets {
        assert!(journal.contains(pet["attributes"]["id"].as_str().unwrap()), "{pet}");
    }
}
