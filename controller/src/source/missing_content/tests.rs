use serde_json::json;

use super::*;
use crate::source::data::Referenced;
use crate::source::testing::{LFS_POINTER, archive};
use crate::testing::object;

fn scope(spec: serde_json::Value) -> Scope {
    Scope::of(&object(spec), &Referenced::default())
}

/// For the module in `envs/prod`, beside the pointer `assets/app.zip` and the missing submodule `vendor/net`.
fn outcome_in(scope: &Scope, files: &[(&str, &str)]) -> String {
    let files = [files, &[("assets/app.zip", LFS_POINTER), ("assets/a.json", ""), ("other/run.sh", "cd ..")]];
    match check(&archive(&files.concat()), scope, &["vendor/net".into()]).unwrap() {
        Completeness::InReach(missing) => missing.to_string(),
        other => format!("{other:?}"),
    }
}

fn outcome(files: &[(&str, &str)]) -> String {
    outcome_in(&scope(json!({"path": "./envs/prod/"})), files)
}

const MAIN: &str = "envs/prod/main.tf";

#[test]
fn a_pointer_is_recognised_by_its_content() {
    let check = |text: &str| check(&archive(&[("a", text)]), &Scope::default(), &[]).unwrap();
    for text in [LFS_POINTER, &format!("\u{feff}{}", LFS_POINTER.replace('\n', "\r\n"))] {
        assert!(matches!(check(text), Completeness::InReach(_)), "{text}");
    }
    let first_line = LFS_POINTER.lines().next().unwrap();
    for text in ["", first_line, &format!("Such as:\n{LFS_POINTER}"), &LFS_POINTER.repeat(10)] {
        assert_eq!(check(text), Completeness::Complete, "{text}");
    }
}

#[test]
fn what_the_module_cannot_reach_does_not_stop_it() {
    for files in [
        &[(MAIN, ""), ("envs/prod/README.md", "cd .."), ("envs/production/a.zip", LFS_POINTER)][..],
        &[
            (MAIN, "source = \"../../modules/a\""),
            ("modules/a/main.tf", "source = \"../b\""),
            ("modules/b/x", ""),
        ],
        &[(MAIN, "x = file(\"${path.module}/../../assets/a.json\")")],
        &[(MAIN, "-> ../../main.tf"), ("main.tf", "source = \"../db\""), ("envs/db/main.tf", "")],
        &[(MAIN, "-> absent.tf"), ("envs/prod/null", "-> /dev/null"), ("envs/prod/self", "-> .")],
    ] {
        assert_eq!(outcome(files), "OutOfReach", "{files:?}");
    }
}

#[test]
fn what_a_path_or_a_link_leads_to_is_refused_by_name() {
    let (pointer, submodule) = ("\"assets/app.zip\" is a Git LFS pointer", "submodule \"vendor/net\"");
    for (files, words) in [
        (&[(MAIN, "x = filesha256(\"../../assets/app.zip\")")][..], pointer),
        (&[(MAIN, "x = fileset(\"${path.root}/../../assets\", \"*\")")], pointer),
        (&[(MAIN, "source = \"../../vendor/net/aws\"")], submodule),
        (
            &[(MAIN, "source = \"../../modules/a\""), ("modules/a/x.tf", "source = \"../../vendor\"")],
            submodule,
        ),
        (&[(MAIN, "source = \"../../m\""), ("m/x.tf", "x = file(\"../../assets/app.zip\")")], pointer),
        (&[("envs/prod/app.zip", "-> ../../assets/app.zip")], pointer),
        (&[(MAIN, "-> ../../current/main.tf"), ("current", "-> vendor/net")], submodule),
        (&[(MAIN, "-> ../../main.tf"), ("main.tf", "source = \"../../vendor/net\"")], submodule),
        (&[("envs", "-> vendor/net")], submodule),
    ] {
        let outcome = outcome(files);
        assert!(outcome.contains(words) && outcome.ends_with("could read it"), "{files:?}: {outcome}");
    }
    let with_file = scope(json!({"path": "envs/prod", "tfVarsFiles": ["vendor/net/prod.tfvars"]}));
    assert!(outcome_in(&with_file, &[]).contains(submodule));
}

#[test]
fn the_error_says_why_the_modules_reads_are_unknown() {
    let long = " ".repeat((1 << 20) + 1);
    for (text, words) in [
        ("x = fileset(dirname(path.cwd), \"**\")", "not written out"),
        ("command = \"../absent.sh\"", "another directory"),
        (&long, "too long"),
    ] {
        let outcome = outcome(&[(MAIN, text)]);
        assert!(outcome.contains(&format!("as {MAIN:?}")) && outcome.contains(words), "{outcome}");
    }
    let by_variable = scope(json!({"path": "envs/prod", "vars": [{"name": "zip", "value": "../a.zip"}]}));
    assert!(outcome_in(&by_variable, &[(MAIN, "")]).contains("as a variable"));
}

/// For the module in `envs/prod`, beside the pointer `docs/arch.pdf` alone.
fn pointer_outcome(more: serde_json::Value, files: &[(&str, &str)]) -> String {
    let mut spec = more;
    spec["path"] = "envs/prod".into();
    let files = [files, &[("docs/arch.pdf", LFS_POINTER)]].concat();
    match check(&archive(&files), &scope(spec), &[]).unwrap() {
        Completeness::InReach(missing) => missing.to_string(),
        other => format!("{other:?}"),
    }
}

fn pod(spec: serde_json::Value) -> serde_json::Value {
    json!({"path": "envs/prod", "runnerPodTemplate": {"spec": spec}})
}

#[test]
fn a_path_in_the_pods_environment_counts() {
    for (name, value) in [("TF_VAR_dir", "../../vendor/net"), ("TF_CLI_ARGS_plan", "-var=dir=../../docs")] {
        let spec = pod(json!({"env": [{"name": name, "value": value}]}));
        assert!(outcome_in(&scope(spec.clone()), &[(MAIN, "")]).contains("environment"), "{name}");
        assert!(pointer_outcome(spec, &[(MAIN, "")]).contains("environment"), "{name}");
    }
    let harmless = pod(json!({"env": [{"name": "TF_PLUGIN_CACHE_DIR", "value": "/tmp/plugins/"}]}));
    assert_eq!(outcome_in(&scope(harmless), &[(MAIN, "")]), "OutOfReach");
}

#[test]
fn a_value_that_only_the_pod_sees_needs_every_submodule_and_no_pointer_unless_a_path_is_computed() {
    let from_secret = |name| json!({"name": name, "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}});
    let from_field =
        json!({"name": "dir", "valueFrom": {"fieldRef": {"fieldPath": "metadata.annotations['a']"}}});
    for (spec, may_be_a_variable) in [
        (pod(json!({"envFrom": [{"secretRef": {"name": "a"}}]})), true),
        (pod(json!({"envFrom": [{"prefix": "AWS_", "secretRef": {"name": "a"}}]})), false),
        (pod(json!({"env": [from_secret("TF_VAR_dir")]})), true),
        (pod(json!({"env": [from_secret("DIR")]})), false),
        (pod(json!({"env": [from_secret("DIR"), {"name": "TF_VAR_dir", "value": "$(DIR)"}]})), true),
        (pod(json!({"env": [{"name": "TF_CLI_ARGS_plan", "value": "-var-file=/mnt/a.tfvars"}]})), true),
        (json!({"path": "envs/prod", "vars": [from_field]}), true),
    ] {
        let outcome = outcome_in(&scope(spec.clone()), &[(MAIN, "")]);
        assert!(outcome.contains("submodule \"vendor/net\""), "{spec}: {outcome}");
        assert_eq!(pointer_outcome(spec.clone(), &[(MAIN, "x = file(\"a.json\")")]), "OutOfReach");
        let computed = pointer_outcome(spec.clone(), &[(MAIN, "x = filemd5(var.dir)")]);
        assert_eq!(computed.contains("LFS pointer"), may_be_a_variable, "{spec}: {computed}");
    }
}

#[test]
fn a_computed_path_a_program_or_a_remote_module_needs_every_submodule() {
    for file in [
        (MAIN, "x = fileset(data.external.a.result.dir, \"*\")"),
        (MAIN, "x = fileset(\n  path.module,\n  \"${local.dir}/*\"\n)"),
        (MAIN, "x = fileexists(\"${path.module}/${local.name}\")"),
        (MAIN, "module \"a\" {\n  files = {\n    source = \"./a\"\n  }\n  source = \"org/a/aws\"\n}"),
        (MAIN, "data \"external\" \"a\" {\n  program = [\"./list.py\"]\n}"),
        ("envs/prod/main.tf.json", "{\"module\": {\"a\": {\"source\": \"org/a/aws\"}}}"),
    ] {
        let outcome = outcome(&[file]);
        assert!(
            outcome.contains("submodule \"vendor/net\"") && outcome.contains(file.0),
            "{file:?}: {outcome}"
        );
        assert_eq!(pointer_outcome(json!({}), &[file]), "OutOfReach", "{file:?}");
    }
    let written = "x = fileset(path.module, \"*\")\ny = templatefile(\"${path.module}/a/${var.b}.tpl\", {})";
    assert_eq!(outcome(&[(MAIN, written)]), "OutOfReach");
}

#[test]
fn an_unrelated_pointer_does_not_stop_an_ordinary_repository() {
    let calling = (MAIN, "module \"vpc\" {\n  source = \"../../modules/vpc\"\n}");
    let refused: Vec<_> = [
        ("examples/basic/main.tf", "module \"vpc\" {\r\n  source = \"../../\" # this one\r\n}"),
        ("examples/basic/main.tf", "module \"vpc\" { source = \"../..\" }\nname = basename(path.cwd)"),
        ("test/vpc_test.go", "root := \"../\""),
        ("main.tf", "# Zones 1..10, see ../../docs\nx = 1 // or cd ..\n/*\n * dirname(\"..\")\n */"),
        ("main.tf", "x = abspath(\"${path.module}/a\")\ny = \"${path.cwd}/b\""),
        (
            "main.tf",
            "user_data = <<-EOF\n  curl -o /tmp/a.sh $URL\n  cd /tmp/build/ && ls /tmp/$NAME.log\n  EOF",
        ),
        ("run.sh", "cd \"$(dirname \"$0\")\"\nfor i in {1..10}; do git log $a..$b; done"),
        ("run.sh", "here=$(dirname -- \"${BASH_SOURCE[0]}\")\n. \"$(dirname \"$0\")/../vpc/run.sh\""),
        ("run.py", "here = os.path.dirname(os.path.abspath(__file__))"),
    ]
    .into_iter()
    .filter(|(name, text)| {
        pointer_outcome(json!({}), &[calling, (&format!("modules/vpc/{name}"), text)]) != "OutOfReach"
    })
    .collect();
    assert_eq!(refused, []);
    let password = json!({"vars": [{"name": "password", "value": "a..b!..#"}]});
    assert_eq!(pointer_outcome(password, &[(MAIN, "")]), "OutOfReach");
}

#[test]
fn a_disguised_path_to_a_pointer_is_refused() {
    let own = object(json!({})).metadata;
    let own = belay_core::model::naming::source_folder(&own.namespace.unwrap(), &own.name.unwrap());
    for text in [
        "module \"all\" { source = \"../..\" }",
        "module \"a\" {\n  dirs = {\n    source = \"../../\"\n  }\n}",
        "resource \"a\" \"b\" {\n  source = \"../../\"\n}",
        "x = <<EOF\n# ${file(\"../../docs/arch.pdf\")}\nEOF",
        "x = <<EOF\n/*\ncat ../../docs/arch.pdf\n*/\nEOF",
        "x = [\"a # b\", \"../../docs\"]",
        "x = \"${join(\" # \", [\"../../docs\"])}\"",
        "/* a */ x = file(\"../../docs/arch.pdf\")",
        "sed 's/ # //' ../../docs/arch.pdf",
        "cc -I../../docs",
        "cd ${TOP:-..}",
        "cd \"$(dirname \"$0\")/../..\"",
        "cd $(dirname $(dirname \"$0\"))",
        "cd $(dirname \"$PWD\") && $0",
        "cd ${PWD%/*}",
        "x = trimsuffix(abspath(path.root), \"envs/prod\")",
        "x = trimsuffix(\"${path.cwd}/\", \"envs/prod/\")",
        "x = \"/tmp/${var.namespace}-${var.name}/docs\"",
        &format!("x = \"/tmp/{own}/docs\""),
    ] {
        let outcome = pointer_outcome(json!({}), &[(MAIN, text)]);
        assert!(outcome.contains("LFS pointer"), "{text}: {outcome}");
    }
}

#[test]
fn too_many_paths_to_follow_count_as_reading_everything() {
    let text: String = (0..400).map(|number| format!("\"../{number}\"\n")).collect();
    let links: Vec<String> = (0..400).map(|number| format!("envs/prod/{number}/a")).collect();
    let mut files: Vec<_> = links.iter().map(|link| (link.as_str(), "-> ../../../list")).collect();
    files.push(("list", &text));
    let outcome = pointer_outcome(json!({}), &files);
    assert!(outcome.contains("limit of 100000 paths"), "{outcome}");
}
