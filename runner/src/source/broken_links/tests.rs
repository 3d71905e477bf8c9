use super::*;
use crate::source::links;

/// The module is in `prod`, and calls `child`.
fn refusal(code: &str, child_code: &str, link: &str, target: &str) -> Option<String> {
    let root = tempfile::tempdir().unwrap();
    for dir in ["prod/data/team", "prod/docs", "child", "dev"] {
        fs::create_dir_all(root.path().join(dir)).unwrap();
    }
    let call = "module \"child\" { source = \"../child\" }";
    fs::write(root.path().join("prod/main.tf"), format!("{call}\n{code}\n")).unwrap();
    fs::write(root.path().join("child/main.tf.json"), child_code).unwrap();
    let broken = links::create(root.path(), &[(link.into(), target.into())]).unwrap();
    broken.refuse_those_read(&root.path().join("prod"), Extensions::Tf).err().map(|it| it.to_string())
}

#[test]
fn a_broken_link_that_the_module_reads_is_named() {
    let child = r#"{"locals": {"a": "${fileset(\"${path.module}/users\", \"*\")}"}}"#;
    for (code, link) in [
        ("", "prod/db.tf"),
        ("", "prod/terraform.tfvars"),
        ("", "prod/.terraform.lock.hcl"),
        ("", "child/db.tf"),
        ("", "child/users"),
        (r#"module "m" { source = "./m/inner" }"#, "prod/m"),
        (r#"a = fileset("users", "*.yaml")"#, "prod/users"),
        (r#"a = fileset(path.module, "users/*.yaml")"#, "prod/users"),
        (r#"a = fileset("${path.root}/data", "*/a.yaml")"#, "prod/data/other"),
        (r#"a = fileset("./data", "**/*.yaml")"#, "prod/data/team/more"),
        (r#"a = fileexists("../dev/on")"#, "dev/on"),
        (r#"a = try(file("${path.module}/data/${var.team}/a"), "")"#, "prod/data/team/a"),
        ("d = \"${path.module}/data\"\na = fileset(\"${local.d}/users\", \"*\")", "prod/data/users"),
        ("d = \"${path.module}/data\"\na = fileset(local.d, \"users/*\")", "prod/data/users"),
    ] {
        for target in ["renamed", "/dev/null", "../../../../../outside"] {
            let message = refusal(code, child, link, target).unwrap_or_else(|| panic!("{code} {link}"));
            assert!(message.contains(&format!("reads {link}, which is a link to {target},")), "{message}");
        }
    }
}

#[test]
fn a_computed_folder_may_be_any_link_that_leads_out_of_the_modules_folders() {
    let code = "a = fileset(var.folder, \"*\")";
    assert!(
        refusal(code, "{}", "prod/data/users", "/srv/users").unwrap().contains("may read prod/data/users")
    );
    assert_eq!(refusal(code, "{}", "dev/users", "/srv/users"), None);
}

#[test]
fn a_broken_link_that_the_module_does_not_read_is_accepted() {
    let code = "tag = \"notes\"\na = fileset(path.module, \"*.json\")\nb = fileset(\"./data\", \"**\")";
    let links =
        ["dev/db.tf", "prod/notes", "prod/docs/x", "prod/.#main.tf", "prod/a.tofu", "child/a.auto.tfvars"];
    for link in links {
        assert_eq!(refusal(code, "{}", link, "/dev/null"), None, "{link}");
    }
    assert_eq!(refusal("filename = \"${path.module}/out\"", "{}", "prod/out", "made-by-the-apply"), None);
}

#[test]
fn a_wildcard_below_a_computed_value_is_followed_only_in_the_path_of_a_file_function() {
    let text = r#""${aws_s3_bucket.b.arn}/${var.prefix}/*""#;
    let refused = |code: &str| {
        let code = format!("a = file(\"${{path.module}}/a\")\nd = \"${{path.module}}/.\"\n{code}");
        refusal(&code, "{}", "prod/README.md", "gone").is_some()
    };
    for code in ["b = TEXT", "b = [file(\"a\"), TEXT]", "b = templatefile(\"a\", { arns = [TEXT] })"] {
        assert!(!refused(&code.replace("TEXT", text)), "{code}");
    }
    for code in ["b = file(TEXT)", "b = fileexists(try(var.a, TEXT))", "b = fileset(\"data\", TEXT)"] {
        assert!(refused(&code.replace("TEXT", text)), "{code}");
    }
    assert!(refused(r#"b = "${local.d}/README.md/${var.a}/*""#));
}
