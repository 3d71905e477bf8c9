//! The engine is the oracle: it finishes an apply, and a recovery that has only the journal must agree with it.

use belay_proto::{Blob, Engine};
use bytes::Bytes;

use crate::fake_controller::*;
use crate::support::job::Job;
use crate::support::on_both_engines;
use crate::support::state::json;

const LARGE_NUMBER: &str = "123456789012345678901234567890.000000000000000000001";

/// Returns the state that the engine wrote, and what a recovery is given.
pub async fn assert_rebuilt_as_applied(job: &Job, env: Env<'_>) -> (Bytes, CrashedRun) {
    let run = FakeController::applying_in(job, env).await;
    let result = run.finished().await;
    assert_eq!((&result.failure, result.needs_recovery, uncertain(&result)), (&None, false, vec![]));
    assert_eq!(run.runner.status().await.unprotected, "");
    let engines_own = run.state().await;
    let crashed = run.kill();
    let (result, rebuilt) = recover(&crashed.recovery(), env).await;
    assert_eq!(result.uncertain, []);
    assert_same_resources(&rebuilt, &engines_own);
    let has_large_number = |state: &[u8]| String::from_utf8_lossy(state).matches(LARGE_NUMBER).count();
    assert_eq!(has_large_number(&rebuilt), has_large_number(&engines_own));
    assert_eq!(next_plan(&job.clone().with_state(rebuilt), env).await, [0, 0, 0]);
    (engines_own, crashed)
}

fn everything(version: u32, child: &std::path::Path) -> String {
    let only_then = if version == 1 {
        r#"resource "random_pet" "old_name" {}
           resource "random_pet" "forgotten" {}
           resource "random_pet" "dropped" { count = 3 }
           resource "time_sleep" "moved_and_updated" { destroy_duration = "1ms" }"#
    } else {
        r#"resource "random_pet" "new_name" {}
           moved {
             from = random_pet.old_name
             to   = random_pet.new_name
           }
           resource "time_sleep" "updated_and_moved" { destroy_duration = "2ms" }
           moved {
             from = time_sleep.moved_and_updated
             to   = time_sleep.updated_and_moved
           }
           removed {
             from = random_pet.forgotten
             lifecycle { destroy = false }
           }
           resource "random_integer" "imported" {
             min = 1
             max = 9
           }
           import {
             to = random_integer.imported
             id = "5,1,9"
           }"#
    };
    format!(
        r#"{only_then}
        provider "random" {{ alias = "other" }}
        variable "secret" {{
          default   = "hush"
          sensitive = true
        }}
        resource "random_pet" "alike" {{
          count   = 12
          keepers = {{ version = {version} }}
        }}
        resource "random_bytes" "without_id" {{
          for_each = toset(["a.b", "c\"]\n$${{d}}", "é"])
          provider = random.other
          length   = 4
          keepers  = {{ version = {version}, secret = var.secret }}
        }}
        resource "random_pet" "base" {{ keepers = {{ version = {version} }} }}
        resource "null_resource" "creates_first" {{
          count    = 2
          triggers = {{ base = random_pet.base.id }}
          lifecycle {{ create_before_destroy = true }}
        }}
        locals {{ through_a_local = random_pet.alike[0].id }}
        module "child" {{
          for_each = toset(["x.y", "z"])
          source   = {child:?}
          input    = local.through_a_local
        }}
        resource "null_resource" "provisioned" {{
          count    = 2
          triggers = {{ child = module.child["z"].output }}
          provisioner "local-exec" {{ command = "true" }}
        }}
        resource "terraform_data" "updated" {{
          input      = {{ large = {LARGE_NUMBER}, list = [{version}, 0.1, "x", null], secret = var.secret }}
          depends_on = [module.child]
        }}
        resource "terraform_data" "replaced" {{ triggers_replace = [{version}] }}
        resource "null_resource" "turns_sensitive" {{
          triggers = {{ word = {} }}
        }}"#,
        if version == 1 { "\"hush\"" } else { "var.secret" }
    )
}

#[tokio::test]
async fn every_kind_of_change_is_rebuilt_as_the_engine_wrote_it() {
    let child = tempfile::tempdir().unwrap();
    let code = r#"variable "input" {}
        resource "null_resource" "inner" { triggers = { input = var.input } }
        output "output" { value = null_resource.inner.id }"#;
    std::fs::write(child.path().join("main.tf"), code).unwrap();
    on_both_engines(async |engine| {
        let (created, _) =
            assert_rebuilt_as_applied(&tapped(engine, &everything(1, child.path())), &[]).await;
        assert!(String::from_utf8_lossy(&created).contains(LARGE_NUMBER));
        let second = tapped(engine, &everything(2, child.path()));
        let (changed, _) = assert_rebuilt_as_applied(&second.clone().with_state(created), &[]).await;
        let destroy = second.with_state(changed).with(|spec| spec.destroy = true);
        assert_eq!(objects(&assert_rebuilt_as_applied(&destroy, &[]).await.0), [""; 0]);
    })
    .await;
}

#[tokio::test]
async fn a_replacement_cut_in_the_middle_leaves_only_its_other_half() {
    let job = |engine, version: u32| -> Job {
        let module = format!(
            r#"resource "random_pet" "creates_first" {{
                 keepers = {{ version = {version} }}
                 lifecycle {{ create_before_destroy = true }}
               }}
               resource "null_resource" "deletes_first" {{ triggers = {{ pet = random_pet.creates_first.id }} }}"#
        );
        tapped(engine, &module)
    };
    on_both_engines(async |engine| {
        let first = FakeController::applying(&job(engine, 1)).await;
        first.finished().await;
        let second = FakeController::applying(&job(engine, 2).with_state(first.state().await)).await;
        second.finished().await;
        let crashed = second.kill();

        let half_way = crashed.cut_before(&["intent", "create", "null_resource"]);
        let (result, state) = recover(&half_way.recovery(), &[]).await;
        assert_eq!(result.uncertain, []);
        assert_eq!(objects(&state), ["creates_first", "creates_first deposed"]);
        let (_, again) = recover(&half_way.recovery().with_state(state.clone()), &[]).await;
        assert_eq!(again, state);
        assert_eq!(next_plan(&job(engine, 2).with_state(state.clone()), &[]).await, [1, 0, 1]);

        // The deposed object is deleted while its address is replaced again.
        let (state, _) = assert_rebuilt_as_applied(&job(engine, 3).with_state(state), &[]).await;
        assert_eq!(objects(&state), ["creates_first", "deletes_first"]);
    })
    .await;
}

#[tokio::test]
async fn what_cannot_be_rebuilt_for_sure_is_named() {
    let module = r#"resource "random_pet" "known" {}
        resource "terraform_data" "derived" { input = random_pet.known.id }"#;
    let run = FakeController::applying(&tapped(Engine::Tofu, module)).await;
    run.finished().await;
    let engines_own = run.state().await;
    let crashed = run.kill();
    let (result, state) = recover(&crashed.recovery(), &[]).await;
    assert_eq!(
        (uncertain(&result), objects(&state)),
        (vec!["create terraform_data.derived".into()], vec!["known".into()])
    );
    let id = json(&engines_own)["resources"][1]["instances"][0]["attributes"]["id"].clone();
    assert!(result.uncertain[0].detail.contains(id.as_str().unwrap()), "{result:?}");

    // A state that the crashed engine did save resolves the uncertain change.
    let (result, state) = recover(&crashed.recovery().with_state(engines_own.clone()), &[]).await;
    assert_eq!((result.uncertain, state), (vec![], engines_own));
}

#[tokio::test]
async fn an_encrypted_state_is_rebuilt_and_stays_encrypted() {
    let in_code = r#"terraform {
      encryption {
        key_provider "pbkdf2" "key" {
          passphrase = "a passphrase for this test"
          iterations = 200000
        }
        method "aes_gcm" "method" { keys = key_provider.pbkdf2.key }
        state {
          method   = method.aes_gcm.method
          enforced = true
        }
        plan {
          method   = method.aes_gcm.method
          enforced = true
        }
      }
    }"#;
    let in_json = r#"{"key_provider": {"pbkdf2": {"key": {"passphrase": "a passphrase for this test", "iterations": 200000}}},
        "method": {"aes_gcm": {"method": {"keys": "${key_provider.pbkdf2.key}"}}},
        "state": {"method": "method.aes_gcm.method"}, "plan": {"method": "method.aes_gcm.method"}}"#;
    for (settings, env) in [(in_code, &[][..]), ("", &[("TF_ENCRYPTION", in_json)])] {
        let job =
            tapped(Engine::Tofu, &format!("{settings}\nresource \"random_pet\" \"pets\" {{ count = 2 }}"));
        let run = FakeController::applying_in(&job, env).await;
        let result = run.finished().await;
        assert!(result.applied, "{result:?}");
        assert_eq!(run.runner.status().await.unprotected, "");
        let (result, state) = recover(&run.kill().recovery(), env).await;
        assert!(result.uncertain.is_empty() && result.blobs().eq([Blob::State]), "{result:?}");
        assert!(json(&state)["encrypted_data"].is_string());
        assert_eq!(next_plan(&job.with_state(state), env).await, [0, 0, 0]);
    }
}
