use serde_json::json;

use super::*;
use crate::inputs::data::Referenced;
use crate::inputs::testing::{LFS_POINTER, archive};
use crate::testing::object;

fn scope(spec: serde_json::Value) -> Scope {
    Scope::of(&object(spec), &Referenced::default())
}

/// For the module in `envs/prod`, beside the pointer `assets/app.zip` and the missing submodule `vendor/net`.
fn verdict_in(scope: &Scope, files: &[(&str, &str)]) -> String {
    let submodule = MissingSubmodule { path: "vendor/net".into(), cause: String::new() };
    let files = [files, &[("assets/app.zip", LFS_POINTER), ("assets/a.json", ""), ("other/run.sh", "cd ..")]];
    match check(&archive(&files.concat()), scope, &[submodule]).unwrap() {
        Verdict::InReach(missing) => missing.to_string(),
        other => format!("{other:?}"),
    }
}

fn verdict(files: &[(&str, &str)]) -> String {
    verdict_in(&scope(json!({"path": "./envs/prod/"})), files)
}

const MAIN: &str = "envs/prod/main.tf";

#[test]
fn a_pointer_is_told_by_its_content() {
    let check = |text: &str| check(&archive(&[("a", text)]), &Scope::default(), &[]).unwrap();
    for text in [LFS_POINTER, &format!("\u{feff}{}", LFS_POINTER.replace('\n', "\r\n"))] {
        assert!(matches!(check(text), Verdict::InReach(_)), "{text}");
    }
    let first_line = LFS_POINTER.lines().next().unwrap();
    for text in ["", first_line, &format!("Such as:\n{LFS_POINTER}"), &LFS_POINTER.repeat(10)] {
        assert_eq!(check(text), Verdict::Complete, "{text}");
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
        assert_eq!(verdict(files), "OutOfReach", "{files:?}");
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
        let verdict = verdict(files);
        assert!(verdict.contains(words) && verdict.ends_with("could read it"), "{files:?}: {verdict}");
    }
    let with_file = scope(json!({"path": "envs/prod", "tfVarsFiles": ["vendor/net/prod.tfvars"]}));
    assert!(verdict_in(&with_file, &[]).contains(submodule));
}

#[test]
fn where_it_cannot_be_told_the_refusal_says_why() {
    let long = " ".repeat((1 << 20) + 1);
    for (text, words) in [
        ("x = fileset(dirname(path.cwd), \"**\")", "not written out"),
        ("command = \"../absent.sh\"", "another folder"),
        (&long, "too long"),
    ] {
        let verdict = verdict(&[(MAIN, text)]);
        assert!(verdict.contains(&format!("as {MAIN:?}")) && verdict.contains(words), "{verdict}");
    }
    let by_variable = scope(json!({"path": "envs/prod", "vars": [{"name": "zip", "value": "../a.zip"}]}));
    assert!(verdict_in(&by_variable, &[(MAIN, "")]).contains("as a variable"));
}
