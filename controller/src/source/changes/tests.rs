use std::collections::BTreeMap;

use CompareMode::{ApplyPlan, KeepPlan, SkipRun};

use super::*;
use crate::source::testing::archive;

const MODES: [CompareMode; 3] = [SkipRun, ApplyPlan, KeepPlan];
const REMOVED: &str = "(removed)";
const MANIFEST: &str = "apiVersion: infra.contrib.fluxcd.io/v1alpha2\r\nspec:\r\n  path: root\r\n";
const PATCH: &str = "- op: replace\n  path: /spec/approvePlan\n  value: plan-0\n";
const ONE_LINE: &str = r#"{"spec": {"approvePlan": "plan-0", "replicas": 1}}"#;
const SOURCE: [(&str, &str); 16] = [
    ("root/patch.yaml", PATCH),
    ("root/child.json", ONE_LINE),
    ("docs/current.md", "-> v1.md"),
    ("NOTES.md", "-> root/README.md"),
    ("root/main.tf", "file(\"../shared/a.yaml\") abspath dirname /tmp/"),
    ("root/README.md", ""),
    ("root/tf.yaml", MANIFEST),
    ("root/db.tf", "-> ../current/db.tf"),
    ("current", "-> v2"),
    ("v2/db.tf", ""),
    ("env/prod.tfvars", ""),
    ("shared/a.yaml", ""),
    ("shared/b.yaml", ""),
    ("latest.yaml", "-> shared/a.yaml"),
    ("other/main.tf", ""),
    ("other/run.sh", ""),
];

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| name.to_string()).collect()
}

fn cause(file_use: Option<&FileUse>, mode: CompareMode, edits: &[(&str, &str)]) -> Option<String> {
    let mut after: BTreeMap<&str, &str> = SOURCE.iter().chain(edits).copied().collect();
    after.retain(|_, text| *text != REMOVED);
    let approval = (mode == KeepPlan).then(|| "plan-1234567".to_owned());
    let module = names(&["root", "./env/prod.tfvars"]);
    let usage = Usage { module, file_use: file_use.cloned(), mode, approval };
    first_relevant(&archive(&SOURCE), &archive(&Vec::from_iter(after)), &usage).unwrap()
}

/// For each of [`MODES`].
fn counts(file_use: &FileUse, path: &str, text: &str) -> [bool; 3] {
    MODES.map(|mode| cause(Some(file_use), mode, &[(path, text)]).is_some())
}

#[test]
fn a_file_that_the_run_opened_counts_and_is_named() {
    let report = FileUse { opened: names(&["shared/a.yaml"]), ..FileUse::default() };
    for mode in MODES {
        let cause = |edits: &[_]| cause(Some(&report), mode, edits);
        let edited = cause(&[("a-first", "x"), ("shared/a.yaml", "x")]);
        assert_eq!(edited.unwrap(), "\"shared/a.yaml\" was changed, and the module reads it");
        assert!(cause(&[("shared/a.yaml", REMOVED), ("shared/c.yaml", "")]).unwrap().contains("was removed"));
        assert!(cause(&[("latest.yaml", "-> shared/b.yaml")]).unwrap().contains("it was a link"));
        assert_eq!(cause(&[("shared/b.yaml", "x"), ("shared/copy.yaml", ""), ("rooted/main.tf", "")]), None);
    }
    let report = FileUse { opened_by_apply: names(&["other/run.sh"]), ..FileUse::default() };
    assert_eq!(counts(&report, "other/run.sh", "x"), [true; 3]);
}

#[test]
fn a_commit_to_one_root_of_fifty_affects_that_root_alone() {
    let paths: Vec<[String; 2]> =
        (0..50).map(|root| ["main.tf", "common.tf"].map(|name| format!("roots/{root}/{name}"))).collect();
    let roots = paths.iter().flat_map(|[own, link]| [(own.as_str(), ""), (link, "-> ../../common.tf")]);
    let before: Vec<_> = roots.chain([("common.tf", ""), ("shared.yaml", "")]).collect();
    let report = FileUse {
        opened: names(&["common.tf", "shared.yaml"]),
        has_provisioners: true,
        ..FileUse::default()
    };
    let affected = |edit| {
        let (old, new) = (archive(&before), archive(&[&before[..], &[edit]].concat()));
        let usage = |root| Usage {
            module: vec![format!("roots/{root}")],
            file_use: Some(report.clone()),
            mode: SkipRun,
            approval: None,
        };
        (0..50)
            .filter(|root| first_relevant(&old, &new, &usage(*root)).unwrap().is_some())
            .collect::<Vec<_>>()
    };
    assert_eq!(affected(("roots/4/main.tf", "x")), [4]);
    assert_eq!(affected(("roots/4/scripts/new.sh", "x")), [4]);
    assert_eq!(affected(("shared.yaml", "x")).len(), 50);
}

#[test]
fn the_modules_own_files_and_the_targets_of_its_links_always_count() {
    let long = format!("root/{}/script.sh", "deep/".repeat(30));
    for (path, text) in [
        ("root/empty.tf", ""),
        (long.as_str(), ""),
        ("env/prod.tfvars", "x"),
        ("v2/db.tf", "x"),
        ("v2/db.tf", REMOVED),
        ("current", "-> v3"),
    ] {
        assert_eq!(counts(&FileUse::default(), path, text), [true; 3], "{path}");
        assert!(cause(None, KeepPlan, &[(path, text)]).is_some(), "{path}");
    }
}

#[test]
fn where_the_module_looks_for_files_only_their_names_count() {
    let report = FileUse { searched: names(&["shared", "current/later/a.yaml"]), ..FileUse::default() };
    for (path, text, expected) in [
        ("shared/deep/new.md", "", true),
        ("shared/b.yaml", REMOVED, true),
        ("v2/later/a.yaml", "", true),
        ("v2/later", "-> ../shared", true),
        ("shared/b.yaml", "x", false),
        ("v2/later/b.yaml", "", false),
    ] {
        assert_eq!(counts(&report, path, text), [expected; 3], "{path}");
    }
}

#[test]
fn every_change_counts_if_belay_cannot_tell() {
    let unobserved = FileUse { unobserved: Some("inotify fails".into()), ..FileUse::default() };
    assert_eq!(counts(&unobserved, "other/main.tf", "x"), [true; 3]);
    assert!(cause(Some(&unobserved), SkipRun, &[("x", "")]).unwrap().ends_with("because inotify fails"));
    assert_eq!(cause(Some(&unobserved), SkipRun, &[]), None);
    let branch = FileUse { branch_module: Some("net".into()), ..FileUse::default() };
    assert_eq!(counts(&branch, "other/main.tf", "x"), [true, true, false]);
    // The pending plan of an old runner stands, as it did before the upgrade.
    assert_eq!(MODES.map(|mode| cause(None, mode, &[("other/main.tf", "x")]).is_some()), [true, true, false]);
}

#[test]
fn a_provisioner_may_read_files_that_no_run_has_opened() {
    let idle = FileUse { has_provisioners: true, ..FileUse::default() };
    assert_eq!(counts(&idle, "scripts/destroy.sh", "x"), [true, false, false]);
    let planned = FileUse { plan_has_provisioners: true, ..idle };
    assert_eq!(counts(&planned, "scripts/destroy.sh", "x"), [true; 3]);
    assert_eq!(counts(&planned, "other/run.sh", "x"), [false, true, true]);
    for (path, text) in
        [("other/main.tf", "x"), ("env/dev.tfvars", ""), ("README.md", ""), ("app.yml", MANIFEST)]
    {
        assert_eq!(counts(&planned, path, text), [false; 3], "{path}");
    }
}

#[test]
fn an_approval_never_supersedes_its_plan_and_a_document_only_if_the_plan_read_it() {
    let approved = format!("{MANIFEST}  approvePlan: plan-1\r\n");
    let everything = FileUse {
        unobserved: Some("inotify fails".into()),
        opened: names(&[""]),
        searched: names(&[""]),
        ..FileUse::default()
    };
    assert_eq!(counts(&everything, "root/tf.yaml", &approved), [true, true, false]);
    let edited = approved.replace("root", "other");
    for (path, text) in [("root/tf.yaml", edited.as_str()), ("root/README.md", "x")] {
        assert_eq!(counts(&FileUse::default(), path, text), [true, true, false], "{path}");
        let read = FileUse { opened: names(&[path]), ..FileUse::default() };
        assert_eq!(counts(&read, path, text), [true; 3], "{path}");
    }
    assert_eq!(counts(&FileUse::default(), "root/a.tf.json", &approved), [true; 3]);
}

#[test]
fn a_link_to_a_document_counts_if_the_run_read_the_document() {
    let read = FileUse { opened: names(&["docs/v1.md"]), ..FileUse::default() };
    assert_eq!(counts(&read, "docs/current.md", "-> v2.md"), [true; 3]);
    assert_eq!(counts(&read, "NOTES.md", REMOVED), [false; 3]);
}

#[test]
fn in_a_manifest_that_the_plan_read_only_the_value_of_the_approval_may_change() {
    let read = FileUse { opened: names(&["root"]), ..FileUse::default() };
    let inline_patch = |id| format!("- {{op: add, path: /spec/approvePlan, value: {id}}}");
    for (path, text, supersedes) in [
        ("root/child.json", ONE_LINE.replace("plan-0", "plan-2"), false),
        ("root/child.json", ONE_LINE.replace('1', "2"), true),
        ("root/patch.yaml", PATCH.replace("plan-0", "\"plan-2\""), false),
        ("root/patch.yaml", inline_patch("plan-2") + "\n- {op: remove, path: /spec/vars}", true),
        ("root/tf.yaml", format!("{MANIFEST}  approvePlan: plan-2 # by Ann, on Monday\r\n"), false),
    ] {
        assert_eq!(counts(&read, path, &text), [true, true, supersedes], "{text}");
    }
}

#[test]
fn a_file_of_any_kind_may_hold_the_approval_unless_the_plan_is_known_to_use_it() {
    let approval = "PLAN=plan-123456789abc";
    for report in [
        FileUse { has_provisioners: true, plan_has_provisioners: true, ..FileUse::default() },
        FileUse { unobserved: Some("inotify fails".into()), ..FileUse::default() },
        FileUse { searched: names(&[""]), ..FileUse::default() },
    ] {
        assert_eq!(counts(&report, "clusters/prod.env", approval), [true, true, false], "{report:?}");
        assert_eq!(counts(&report, "clusters/prod.env", "PLAN=plan-7654321"), [true; 3], "{report:?}");
        assert_eq!(counts(&report, "root/run.sh", approval), [true; 3], "{report:?}");
    }
}
