use belay_proto::ManagedBackend;
use belay_proto::run_spec::Backend;

use super::*;

fn apply() -> RunSpec {
    RunSpec { workspace: "default".into(), ..RunSpec::default() }
}

fn destroy() -> RunSpec {
    RunSpec { destroy: true, ..apply() }
}

fn read(variables: &[(&str, &str)], spec: &RunSpec, mode: Mode) -> Arguments {
    let environment = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
    Arguments::read(&environment, spec, mode)
}

#[test]
fn the_planning_options_of_apply_go_to_the_plan_unchanged() {
    let given = "-auto-approve --target 'a.b[\"c d\"]'\r\n-var x=a\\ b -refresh=false -parallelism=2";
    let found =
        read(&[(FOR_APPLY, given), (FOR_PLAN, "-var-file=f"), (FOR_DESTROY, "-out=x")], &apply(), Mode::Once);
    let plan = ["-var-file=f", "--target 'a.b[\"c d\"]'", "-var x=a\\ b", "-refresh=false", "-parallelism=2"];
    assert_eq!(found.plan, plan);
    assert_eq!(found.apply, ["-parallelism=2"]);
    assert_eq!(found.apply_variables, ["-var-file=f", "-var x=a\\ b"]);
    assert!(found.refusals.is_empty() && found.init.is_empty());
}

#[test]
fn a_plan_and_a_destroy_take_no_target_from_the_options_of_apply() {
    let given = [(FOR_APPLY, "-target=a.a"), (FOR_DESTROY, "-target=d.d")];
    assert_eq!(read(&given, &destroy(), Mode::Once).plan, ["-target=d.d"]);
    assert_eq!(read(&given, &RunSpec { plan_only: true, ..apply() }, Mode::Once), Arguments::default());
}

#[test]
fn an_option_for_all_commands_reaches_those_that_know_it() {
    let given =
        [(FOR_ALL, "-no-color -target=a.b -lock-timeout=1s -var=x=1 -reconfigure"), (FOR_INIT, "-upgrade")];
    let found = read(&given, &apply(), Mode::Once);
    assert_eq!(found.init, ["-lock-timeout=1s", "-var=x=1", "-reconfigure"]);
    assert_eq!(found.plan, ["-target=a.b", "-lock-timeout=1s", "-var=x=1"]);
    assert_eq!(found.apply, ["-lock-timeout=1s"]);
    assert_eq!(found.backend_variables, ["-var=x=1"]);
    assert!(found.upgrade);
}

#[test]
fn in_a_pod_plan_and_apply_keep_their_own_options() {
    let given = [
        (FOR_PLAN, "-target=a.b -var=x=1"),
        (FOR_APPLY, "-var=x=2"),
        ("TF_WORKSPACE", "default"),
        ("TF_DATA_DIR", ""),
    ];
    let found = read(&given, &apply(), Mode::Pod);
    assert_eq!(found.plan, ["-target=a.b", "-var=x=1"]);
    assert_eq!(found.apply_variables, ["-var=x=1"]);
    assert_eq!(found.apply, ["-var=x=2"]);
    assert!(found.refusals.is_empty());
}

#[test]
fn what_cannot_have_its_effect_is_refused_by_name_and_without_its_value() {
    let managed = RunSpec { backend: Some(Backend::Managed(ManagedBackend::default())), ..apply() };
    let tuned = RunSpec { parallelism: 3, lock_timeout_millis: 1, upgrade_on_init: true, ..apply() };
    for (mode, spec, variable, value, words) in [
        (Mode::Once, apply(), FOR_PLAN, "-out secret", "has -out"),
        (Mode::Once, apply(), FOR_APPLY, "-state=secret", "has -state"),
        (Mode::Once, apply(), FOR_APPLY, "-auto-approve secret", "neither an option"),
        (Mode::Once, apply(), FOR_APPLY, "-auto-approve=false", "once plan"),
        (Mode::Once, apply(), FOR_ALL, "-json", "--log-format"),
        (Mode::Once, destroy(), FOR_PLAN, "-destroy=false", "this run destroys"),
        (Mode::Once, destroy(), FOR_DESTROY, "-var=x=secret; -target=a.b", "; outside quotes"),
        (Mode::Once, destroy(), FOR_DESTROY, "-var 'x=secret", "not closed"),
        (Mode::Pod, apply(), FOR_APPLY, "-target=secret", "spec.targets"),
        (Mode::Pod, apply(), FOR_APPLY, "-replace=secret", "Move it to TF_CLI_ARGS_plan"),
        (Mode::Pod, apply(), FOR_APPLY, "-var=x=secret", "the plan does not get"),
        (Mode::Pod, apply(), FOR_PLAN, "-destroy", "spec.destroy"),
        (Mode::Pod, destroy(), FOR_DESTROY, "-var=x=secret", "spec.vars"),
        (Mode::Pod, managed, FOR_INIT, "-backend-config=path=secret", "spec.backendConfig"),
        (Mode::Pod, tuned.clone(), FOR_INIT, "-upgrade=false", "spec.upgradeOnInit"),
        (Mode::Pod, tuned.clone(), FOR_APPLY, "-parallelism=1", "spec.parallelism"),
        (Mode::Pod, tuned, FOR_ALL, "-lock-timeout=1m", "spec.tfstate.lockTimeout"),
        (Mode::Pod, apply(), "TF_WORKSPACE", "staging", "spec.workspace"),
        (Mode::Pod, apply(), "TF_DATA_DIR", "/secret", "Remove the variable"),
    ] {
        let refusal = read(&[(variable, value)], &spec, mode).refusals.concat();
        assert!(refusal.starts_with(variable) && refusal.contains(words), "{value}: {refusal}");
        assert!(!refusal.contains("secret"), "{refusal}");
    }
}

#[test]
fn two_lists_of_targets_must_agree() {
    let refusals =
        |other| read(&[(FOR_PLAN, "-target=a.b"), (FOR_DESTROY, other)], &destroy(), Mode::Once).refusals;
    assert!(refusals("-target a.b").is_empty());
    assert!(refusals("-target=a.c").concat().contains("different targets"));
}

#[test]
fn variables_are_taken_out_and_other_options_stay_as_written() {
    let text = r"-var-file prod.tfvars -upgrade --var='a=b c' '-backend-config=password=it'\''s'";
    assert_eq!(without_variables(text).unwrap(), r"-upgrade '-backend-config=password=it'\''s'");
}
