use super::*;

/// A kind of backend, its settings, the environment as `NAME=value` separated by commas, and the workspace.
type Case<'a> = (&'a str, Value, &'a str, &'a str);

fn of((kind, config, variables, workspace): &Case<'_>) -> StateIdentity {
    let record = serde_json::from_value(json!({ "type": kind, "config": config })).unwrap();
    let environment = |name: &str| {
        variables.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).map(str::to_owned)
    };
    identify(&record, workspace, Path::new("/code/root"), &environment)
}

#[track_caller]
fn assert_all_are(description: &str, cases: &[Case<'_>]) {
    for case in cases {
        assert_eq!(of(case).description, description, "{case:?}");
        assert_eq!(of(case).id, of(&cases[0]).id, "{case:?}");
    }
}

#[test]
fn the_checksum_of_a_state_never_changes() {
    let state = of(&("s3", json!({ "bucket": "b", "key": "k" }), "", "default"));
    assert_eq!(state.id, hex::encode(Sha256::digest(r#"["s3",[["bucket","b"],["key","k"]]]"#)));
}

#[test]
fn an_s3_state_is_its_endpoint_bucket_and_full_key() {
    let aws = "AWS_ENDPOINT_URL_S3=https://s3.eu-west-1.amazonaws.com";
    assert_all_are(
        "s3 (bucket=b, key=env:/blue/k)",
        &[
            (
                "s3",
                json!({ "bucket": "b", "key": "k", "secret_key": "old", "region": "us-east-1" }),
                "",
                "blue",
            ),
            ("s3", json!({ "bucket": "b", "key": "env:/blue/k", "use_lockfile": true }), aws, "default"),
            ("s3", json!({ "bucket": "b", "key": "k", "workspace_key_prefix": "env:/" }), "", "blue"),
        ],
    );
    let other = "AWS_ENDPOINT_URL_S3=http://other";
    assert_all_are(
        "s3 (endpoint=minio, bucket=b, key=k)",
        &[
            (
                "s3",
                json!({ "bucket": "b", "key": "k", "endpoints": { "s3": "https://MinIO:443/" } }),
                other,
                "default",
            ),
            (
                "s3",
                json!({ "bucket": "b", "key": "k", "endpoint": "minio", "endpoints": null }),
                other,
                "default",
            ),
            ("s3", json!({ "bucket": "b", "key": "k" }), "AWS_ENDPOINT_URL=http://minio", "default"),
        ],
    );
    let china = ("s3", json!({ "bucket": "b", "key": "k" }), "AWS_REGION=cn-north-1", "default");
    assert_all_are("s3 (partition=cn, bucket=b, key=k)", &[china]);
}

#[test]
fn an_http_state_is_its_address_without_credentials() {
    assert_all_are(
        "http (address=host/state)",
        &[
            ("http", json!({ "address": "https://host/state?env=a&v=1", "password": "old" }), "", "default"),
            (
                "http",
                json!({ "address": "https://me:p@ss@host/state/?v=1&private_token=x&env=a" }),
                "",
                "default",
            ),
            (
                "http",
                json!({ "address": null }),
                "TF_HTTP_ADDRESS=https://host/state?env=a&v=1&sig=y",
                "default",
            ),
        ],
    );
    let [a, b] =
        ["a", "b"].map(|key| of(&("http", json!({ "address": format!("http://h?key={key}") }), "", "")));
    assert_ne!(a.id, b.id);
    let [a, b] = describe_both([&a, &b]);
    assert!(a != b && a.starts_with("http (address=h) with the checksum "), "{a}");
}

#[test]
fn a_postgres_state_is_the_same_in_each_form_of_connection_string() {
    let keywords = r"password = 'a host=b \' c' host=DB port=5432 dbname='app'";
    assert_all_are(
        "pg (host=db, database=app, schema=terraform_remote_state, workspace=blue)",
        &[
            ("pg", json!({ "conn_str": "postgres://me:old@db/app?sslmode=disable" }), "PGHOST=other", "blue"),
            ("pg", json!({ "conn_str": keywords, "table_name": "states" }), "", "blue"),
            ("pg", json!({}), "PG_CONN_STR=postgresql://you:new@/app?host=db&password=new", "blue"),
            ("pg", json!({ "schema_name": "terraform_remote_state" }), "PGHOST=db,PGUSER=app", "blue"),
            ("pg", json!({}), "PGHOST=db,PGDATABASE=app,PG_TABLE_NAME=ignored_by_this_engine", "blue"),
        ],
    );
    let variables = "PG_CONN_STR=postgres://[::1]:6432/app,PG_SCHEMA_NAME=s,PG_TABLE_NAME=t";
    let case = ("pg", json!({ "table_name": null }), variables, "default");
    assert_all_are("pg (host=::1, port=6432, database=app, schema=s, table=t, workspace=default)", &[case]);
}

#[test]
fn a_workspace_on_a_server_is_the_same_under_both_blocks() {
    assert_all_are(
        "cloud (hostname=app.terraform.io, organization=acme, workspace=net-a)",
        &[
            (
                "cloud",
                json!({ "organization": "acme", "token": "t", "workspaces": { "name": "net-a" } }),
                "",
                "default",
            ),
            ("cloud", json!({ "workspaces": { "tags": ["net"] } }), "TF_CLOUD_ORGANIZATION=acme", "net-a"),
            (
                "remote",
                json!({ "organization": "acme", "workspaces": { "prefix": "net-" } }),
                "TF_CLOUD_HOSTNAME=x",
                "a",
            ),
        ],
    );
}

#[test]
fn a_kubernetes_state_is_its_cluster_namespace_and_secret() {
    assert_all_are(
        "kubernetes (namespace=n, secret=tfstate-default-s)",
        &[
            (
                "kubernetes",
                json!({ "secret_suffix": "s", "in_cluster_config": true }),
                "KUBE_NAMESPACE=n,KUBE_CTX=c",
                "default",
            ),
            (
                "kubernetes",
                json!({ "secret_suffix": "s", "namespace": "n" }),
                "KUBE_HOST=https://kubernetes.default.svc",
                "default",
            ),
        ],
    );
    assert_all_are(
        "kubernetes (kubeconfig=/k, context=c, namespace=default, secret=tfstate-blue-s)",
        &[
            (
                "kubernetes",
                json!({ "secret_suffix": "s", "config_paths": ["/k"], "config_context": "c" }),
                "",
                "blue",
            ),
            ("kubernetes", json!({ "secret_suffix": "s" }), "KUBE_CONFIG_PATH=/k,KUBE_CTX=c", "blue"),
        ],
    );
}

#[test]
fn a_local_state_is_its_file() {
    assert_all_are(
        "local (path=/code/root/terraform.tfstate.d/blue/terraform.tfstate)",
        &[
            ("local", json!({ "path": "elsewhere" }), "", "blue"),
            (
                "local",
                json!({ "path": "../root/./terraform.tfstate.d/blue/terraform.tfstate" }),
                "",
                "default",
            ),
        ],
    );
}

#[test]
fn the_other_backends_name_a_workspaces_state_as_the_engines_do() {
    let azure = json!({ "storage_account_name": "a", "container_name": "c", "key": "k", "sas_token": "t" });
    for (kind, config, variables, description) in [
        ("azurerm", azure, "ARM_ENVIRONMENT=Public", "azurerm (account=a, container=c, key=kenv:blue)"),
        (
            "consul",
            json!({ "path": "p" }),
            "CONSUL_HTTP_ADDR=https://c:8501",
            "consul (address=c:8501, path=p-env:blue)",
        ),
        ("cos", json!({ "bucket": "b", "prefix": "p/" }), "", "cos (bucket=b, key=p/blue/terraform.tfstate)"),
        ("gcs", json!({ "bucket": "b", "prefix": "/p/" }), "", "gcs (bucket=b, object=p/blue.tfstate)"),
        (
            "oci",
            json!({ "bucket": "b", "namespace": "n", "key": "k" }),
            "",
            "oci (namespace=n, bucket=b, key=tf-state-env/blue/k)",
        ),
        (
            "oss",
            json!({ "bucket": "b", "key": "k" }),
            "OSS_ENDPOINT=oss-cn.aliyuncs.com",
            "oss (bucket=b, key=env:/blue/k)",
        ),
    ] {
        assert_all_are(description, &[(kind, config, variables, "blue")]);
    }
}

#[test]
fn an_unknown_backend_is_told_apart_by_all_but_its_credentials() {
    let state = |path: &str, password: &str| {
        let config = json!({ "url": format!("https://me:{password}@host/{path}"), "password": password });
        of(&("novel", config, "", "default"))
    };
    assert_eq!(state("a", "old"), state("a", "new"));
    assert_ne!(state("a", "old").id, state("b", "old").id);
    assert_eq!(state("a", "old").description, "novel (workspace=default)");
}

fn kubeconfig(current: &str, token: &str) -> String {
    format!(
        "current-context: {current}
contexts:
- {{name: staging, context: {{cluster: one, user: me}}}}
- {{name: prod, context: {{cluster: two, user: me}}}}
clusters:
- {{name: one, cluster: {{server: 'https://One:443'}}}}
- {{name: two, cluster: {{server: 'https://me:{token}@two'}}}}
users:
- {{name: me, user: {{token: {token}}}}}
"
    )
}

/// Writes the files into a directory that is both the module's and the home.
fn through(folder: &Path, files: &[(&str, &str)], mut config: Value) -> StateIdentity {
    for (name, text) in files {
        std::fs::write(folder.join(name), text).unwrap();
    }
    config["secret_suffix"] = "s".into();
    let record = serde_json::from_value(json!({ "type": "kubernetes", "config": config })).unwrap();
    identify(&record, "default", folder, &|name| (name == "HOME").then(|| folder.display().to_string()))
}

#[test]
fn one_kubeconfig_path_leads_to_the_state_on_the_server_of_its_context() {
    let folder = tempfile::tempdir().unwrap();
    let with = |text: &str| through(folder.path(), &[("k", text)], json!({ "config_path": "k" }));
    let prod = with(&kubeconfig("prod", "old"));
    assert_ne!(prod.id, with(&kubeconfig("staging", "old")).id);
    assert_ne!(prod.id, with(&kubeconfig("prod", "old").replace("@two", "@three")).id);
    assert_eq!(prod, with(&kubeconfig("prod", "new")));
    assert_eq!(prod, with(&format!("\u{feff}{}", kubeconfig("prod", "old").replace('\n', "\r\n"))));
    let description = "kubernetes (kubeconfig=k, server=two, namespace=default, secret=tfstate-default-s)";
    assert_eq!(prod.description, description);
    assert_ne!(with("clusters: [one").id, with("clusters: [two").id);
}

#[test]
fn only_a_backend_that_takes_its_server_from_a_kubeconfig_depends_on_it() {
    let rests = |config| {
        depends_on_kubeconfig(
            &serde_json::from_value(json!({ "type": "kubernetes", "config": config })).unwrap(),
        )
    };
    assert!(rests(json!({ "config_path": "k" })) && rests(json!({ "config_paths": ["k"] })));
    assert!(
        !rests(json!({ "config_path": "k", "host": "h" })) && !rests(json!({ "in_cluster_config": true }))
    );
}

#[test]
fn the_server_is_chosen_by_the_settings_and_then_by_the_first_kubeconfig_that_names_it() {
    let folder = tempfile::tempdir().unwrap();
    let staging = kubeconfig("staging", "t");
    let json = r#"{"current-context": "", "contexts": null, "clusters": [{"name": "one", "cluster": {"server": "own"}}]}"#;
    let files = [("k", staging.as_str()), ("prod", "current-context: prod"), ("json", json), ("empty", "")];
    for (config, server) in [
        (json!({ "config_path": "~/k" }), "one"),
        (json!({ "config_path": "k", "config_context": "prod" }), "two"),
        (json!({ "config_path": "k", "config_context_cluster": "two" }), "two"),
        (json!({ "config_paths": ["missing", "empty", "prod", "k"] }), "two"),
        (json!({ "config_paths": ["json", "k"] }), "own"),
    ] {
        let found = through(folder.path(), &files, config).description;
        assert!(found.contains(&format!("server={server},")), "{found}");
    }
}

#[test]
fn the_secret_of_a_kubernetes_backend_is_reported_only_in_the_own_cluster() {
    let folder = tempfile::tempdir().unwrap();
    let kubeconfig = "clusters: [{name: own, cluster: {server: 'https://kubernetes.default.svc'}}]";
    std::fs::write(folder.path().join("k"), kubeconfig).unwrap();
    let checksum = |kind: &str, mut config: Value| {
        (config["namespace"], config["secret_suffix"]) = (json!("team"), json!("app"));
        let record = serde_json::from_value(json!({ "type": kind, "config": config })).unwrap();
        let environment = |name: &str| (name == "KUBERNETES_SERVICE_HOST").then(|| "127.0.0.2".to_owned());
        secret_checksum(&record, "default", folder.path(), &environment)
    };
    for config in [
        json!({ "in_cluster_config": true }),
        json!({ "host": "https://127.0.0.2:443" }),
        json!({ "config_path": "k", "config_context_cluster": "own" }),
    ] {
        assert_eq!(checksum("kubernetes", config), hex::encode(Sha256::digest("team/tfstate-default-app")));
    }
    assert_eq!(checksum("kubernetes", json!({ "host": "https://other" })), "");
    assert_eq!(checksum("kubernetes", json!({ "config_path": "absent" })), "");
    assert_eq!(checksum("s3", json!({})), "");
}
