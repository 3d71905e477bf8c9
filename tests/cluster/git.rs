use belay_tests::api::{self, merged};
use belay_tests::fake_cloud::{GATED, ONE_FILE};
use belay_tests::git::{HttpsServer, KeyPair, Repositories, SshServer, TOKEN};
use belay_tests::{Engine, TestNamespace, condition, faults};
use serde_json::{Value, json};

/// The intervals are so long that only an edit, a request or a changed Secret can start a run.
pub async fn create(ns: &TestNamespace, name: &str, engine: Engine, url: &str, secret: &str, more: Value) {
    let git = json!({"url": url, "secretRef": {"name": secret}});
    let spec =
        merged(ns.spec(engine, ""), json!({"module": {"files": null, "git": git}, "retryInterval": "1h"}));
    ns.api.create(api::TERRAFORM, name, json!({"spec": merged(spec, more)})).await;
}

fn at(reference: Value) -> Value {
    json!({"module": {"git": {"ref": reference}}})
}

/// Runs the pod as a user who is in no image's /etc/passwd.
fn as_unknown_user() -> Value {
    let context = json!({"runAsUser": 12345, "runAsGroup": 12345, "readOnlyRootFilesystem": true});
    json!({"runnerPodTemplate": {"spec": {"securityContext": context}}})
}

fn calling(source: &str, text: &str) -> String {
    format!("module \"it\" {{\n  source = {source:?}\n  text = {text:?}\n}}\n")
}

fn module_with_text(text: &str) -> String {
    ONE_FILE.replace("first", text)
}

pub async fn create_secret(ns: &TestNamespace, name: &str, data: Value) {
    ns.api.create(api::SECRET, name, json!({ "stringData": data })).await;
}

async fn applied(ns: &TestNamespace, name: &str, revision: &str) {
    ns.status_when(name, revision, |status| {
        let reason = &condition(status, "Ready")["reason"];
        assert!(reason != "ArtifactFailed" && reason != "TFExecInitFailed", "{status}");
        status["lastAppliedRevision"] == revision && condition(status, "Ready")["status"] == "True"
    })
    .await;
}

async fn assert_fails(ns: &TestNamespace, name: &str, reason: &str, words: &str) {
    let message = ns.reason(name, reason).await;
    assert!(message.contains(words), "{name}: {message}");
}

async fn assert_not_leaked(ns: &TestNamespace, secret: &str) {
    let mut shown = String::new();
    for kind in [api::TERRAFORM, api::RUN, api::EVENT, api::POD] {
        shown += &json!(ns.api.list(kind, "").await).to_string();
    }
    for api in [ns.api.clone(), ns.controller()] {
        for pod in api.list_names(api::POD, "").await {
            shown += &api.log(&pod).await;
        }
    }
    assert!(!shown.contains(secret));
}

#[tokio::test]
async fn a_branch_a_tag_and_a_commit_are_applied_over_https_with_the_bytes_of_a_clone() {
    let ns = TestNamespace::new().await;
    let repositories = Repositories::default();
    let server = HttpsServer::start(&repositories).await;
    let commit = |text: &str| repositories.commit("code", &[("main.tf", &module_with_text(text))]);
    repositories.commit("code", &[(".gitattributes", "main.tf export-ignore export-subst ident")]);
    let first = commit("$Format:%H$ $Id$");
    let secret = json!({"bearerToken": format!("{TOKEN}\n"), "ca.crt": server.certificate});
    create_secret(&ns, "git", secret).await;
    create(&ns, "app", Engine::Tofu, &server.url("code"), "git", json!({})).await;
    applied(&ns, "app", &format!("main@sha1:{first}")).await;
    let blob = repositories.git("code", &["rev-parse", "HEAD:main.tf"]);
    assert_eq!(ns.fake_cloud.texts(), [format!("$Format:%H$ $Id: {blob} $")]);

    let requested = commit("requested");
    assert_eq!(ns.request_run("app").await["lastAppliedRevision"], format!("main@sha1:{requested}"));
    assert_eq!(ns.runs("app").await.len(), 2);

    let pinned = commit("pinned");
    let tagged = commit("tagged");
    repositories.git("code", &["tag", "--annotate", "--message=One", "v1"]);
    ns.edit("app", at(json!({"tag": "v1"}))).await;
    applied(&ns, "app", &format!("v1@sha1:{tagged}")).await;
    assert_eq!(ns.fake_cloud.texts(), ["tagged"]);
    ns.edit("app", at(json!({"tag": null, "commit": pinned}))).await;
    applied(&ns, "app", &format!("sha1:{pinned}")).await;
    assert_eq!(ns.fake_cloud.texts(), ["pinned"]);

    ns.edit("app", merged(at(json!({"commit": null, "branch": "main"})), json!({"interval": "2s"}))).await;
    applied(&ns, "app", &format!("main@sha1:{tagged}")).await;
    applied(&ns, "app", &format!("main@sha1:{}", commit("polled"))).await;
    assert_eq!(ns.fake_cloud.texts(), ["polled"]);
}

#[tokio::test]
async fn nested_modules_are_fetched_over_ssh_by_a_user_without_a_passwd_entry() {
    let ns = TestNamespace::new().await;
    let repositories = Repositories::default();
    let server = SshServer::start(&repositories).await;
    let source = |name: &str| format!("git::{}", server.url(name));
    repositories.commit("inner", &[("main.tf", ONE_FILE)]);
    repositories.commit(
        "outer",
        &[("main.tf", &format!("variable \"text\" {{}}\n{}", calling(&source("inner"), "${var.text}")))],
    );
    // By the time of the plan, no key is left in the pod.
    let keys = "${length(fileset(\"/tmp\", \"**/identity\"))} keys";
    let root = calling(&source("outer"), "TEXT").replace("TEXT", keys);
    let pinned = repositories.commit("root", &[("main.tf", &root)]);
    let head = repositories.commit("root", &[]);

    let pasted = |text: &str| format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n"));
    let identity = &server.client_key.private;
    let known_hosts = server.known_host(&server.host_key);
    create_secret(&ns, "git", json!({"identity": pasted(identity), "known_hosts": pasted(&known_hosts)}))
        .await;
    let url = server.url("root");
    let spec = merged(as_unknown_user(), json!({"alwaysCleanupRunnerPod": false}));
    create(&ns, "head", Engine::Tofu, &url, "git", spec.clone()).await;
    create(&ns, "pinned", Engine::Terraform, &url, "git", merged(spec, at(json!({"commit": pinned})))).await;
    applied(&ns, "head", &format!("main@sha1:{head}")).await;
    applied(&ns, "pinned", &format!("sha1:{pinned}")).await;
    assert_eq!(ns.fake_cloud.texts(), ["0 keys"; 2]);
    assert_not_leaked(&ns, identity.lines().nth(3).unwrap()).await;
}

#[tokio::test]
async fn a_submodule_is_applied_at_its_pinned_commit_and_a_missing_one_destroys_nothing() {
    let ns = TestNamespace::new().await;
    let repositories = Repositories::default();
    let server = HttpsServer::start(&repositories).await;
    let pin =
        |id: &str| format!("main@sha1:{}", repositories.commit_submodule("code", "app/it", "../inner", id));
    let first = repositories.commit("inner", &[("main.tf", ONE_FILE)]);
    repositories.commit("code", &[("app/main.tf", "module \"it\" { source = \"./it\" }")]);
    let revision = pin(&first);
    create_secret(&ns, "git", json!({"bearerToken": TOKEN, "ca.crt": server.certificate})).await;
    let more = json!({"path": "app", "destroyResourcesOnDeletion": true});
    create(&ns, "app", Engine::Tofu, &server.url("code"), "git", more).await;
    applied(&ns, "app", &revision).await;
    assert_eq!(ns.fake_cloud.texts(), ["first"]);

    let revision = pin(&repositories.commit("inner", &[("main.tf", &module_with_text("second"))]));
    ns.annotate("app", "reconcile.fluxcd.io/requestedAt", "moved").await;
    applied(&ns, "app", &revision).await;
    assert_eq!(ns.fake_cloud.texts(), ["second"]);

    pin(&"1".repeat(40));
    ns.annotate("app", "reconcile.fluxcd.io/requestedAt", "now").await;
    assert_fails(&ns, "app", "ArtifactFailed", "The submodule \"app/it\" cannot be fetched").await;
    assert_eq!(ns.fake_cloud.texts(), ["second"]);
    ns.delete("app").await;
    assert!(ns.fake_cloud.files().is_empty());
}

#[tokio::test]
async fn each_fault_names_its_cause_while_another_server_does_not_respond() {
    let ns = TestNamespace::new().await;
    let repositories = Repositories::default();
    let https = HttpsServer::start(&repositories).await;
    let silent = HttpsServer::start(&repositories).await;
    let ssh = SshServer::start(&repositories).await;
    let stranger = KeyPair::generate();
    let head = repositories.commit("code", &[("main.tf", ONE_FILE)]);
    let login = |password: &str| json!({"username": "me", "password": password, "caFile": https.certificate});
    let key = |key: &KeyPair, hosts: String| json!({"identity": key.private, "known_hosts": hosts});
    let known = ssh.known_host(&ssh.host_key);
    let right_key = &ssh.client_key;

    silent.set_silent(true);
    create_secret(&ns, "silent", json!({"password": TOKEN, "ca.crt": silent.certificate})).await;
    create(&ns, "silent", Engine::Tofu, &silent.url("code"), "silent", json!({})).await;
    assert_fails(&ns, "silent", "Progressing", "Fetching the code from Git").await;

    let web = https.url("code");
    let shell = ssh.url("code");
    let moved = https.url(&format!("moved/{}/code", silent.port));
    let cases = [
        ("key", &shell, Value::Null, key(&stranger, known.clone()), "refused the key"),
        (
            "unknown",
            &shell,
            Value::Null,
            key(right_key, format!("a.example {}", stranger.public)),
            "not in known_hosts",
        ),
        (
            "changed",
            &shell,
            Value::Null,
            key(right_key, ssh.known_host(&stranger)),
            "not the one in known_hosts",
        ),
        (
            "commit",
            &shell,
            json!({"commit": "1".repeat(40)}),
            key(right_key, known.clone()),
            "has no commit 1111",
        ),
        ("password", &web, Value::Null, login(&format!("old-{TOKEN}")), "refused access"),
        ("untrusted", &web, Value::Null, json!({"bearerToken": TOKEN}), "certificate is not trusted"),
        ("branch", &web, json!({"branch": "absent"}), login(TOKEN), "has no branch \"absent\""),
        ("absent", &https.url("absent"), Value::Null, login(TOKEN), "no such repository"),
        ("moved", &moved, Value::Null, login(TOKEN), "follows no redirect"),
    ];
    for (name, url, reference, secret, _) in &cases {
        create_secret(&ns, name, secret.clone()).await;
        create(&ns, name, Engine::Tofu, url, name, at(reference.clone())).await;
    }
    for (name, .., words) in cases {
        assert_fails(&ns, name, "ArtifactFailed", words).await;
    }
    for (name, url, more, words) in [
        ("file", "file:///srv/code", json!({}), "must be https://"),
        ("option", "--upload-pack=true", json!({}), "must be https://"),
        ("login", &web.replace("//", "//me:in-url@"), json!({}), "must not hold credentials"),
        ("refspec", &web, at(json!({"branch": "--upload-pack=true"})), "a name that git allows"),
    ] {
        create(&ns, name, Engine::Tofu, url, "branch", more).await;
        let message = ns.reason(name, "InvalidSpec").await;
        assert!(message.contains(words) && !message.contains("in-url"), "{message}");
    }
    let semver = json!({"module": {"files": null, "git": {"url": web, "ref": {"semver": "1.x"}}}});
    let spec = json!({"spec": merged(ns.spec(Engine::Tofu, ""), semver)});
    let refusal = ns.api.try_create(api::TERRAFORM, "semver", spec).await.unwrap_err();
    assert!(refusal.contains("exactly one of branch, tag and commit"), "{refusal}");
    assert_not_leaked(&ns, TOKEN).await;
    ns.delete("silent").await;

    // A fixed Secret is tried at once, and a fixed repository at the next retry.
    ns.api.patch(api::SECRET, "key", json!({"stringData": key(right_key, known)})).await;
    ns.edit("branch", json!({"retryInterval": "1s"})).await;
    ns.reason("branch", "ArtifactFailed").await;
    repositories.git("code", &["branch", "absent"]);
    assert_eq!(ns.ready("key").await["lastAppliedRevision"], format!("main@sha1:{head}"));
    assert_eq!(ns.ready("branch").await["lastAppliedRevision"], format!("absent@sha1:{head}"));
    assert_eq!(ns.fake_cloud.texts(), ["first"; 2]);
}

#[tokio::test]
async fn an_init_that_lacks_credentials_fails_without_a_prompt() {
    let ns = TestNamespace::new().await;
    let repositories = Repositories::default();
    let https = HttpsServer::start(&repositories).await;
    let other = HttpsServer::start(&repositories).await;
    let ssh = SshServer::start(&repositories).await;
    repositories.commit("inner", &[("main.tf", ONE_FILE)]);
    let spec = merged(as_unknown_user(), json!({"retryInterval": "1h"}));
    let with_env = |name: &str, value: &str| {
        merged(
            spec.clone(),
            json!({"runnerPodTemplate": {"spec": {"env": [{"name": name, "value": value}]}}}),
        )
    };
    let calling_url = |url: String| calling(&format!("git::{url}"), "");
    let trusting =
        with_env("GIT_SSH_COMMAND", "ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null");
    ns.create("host", Engine::Terraform, &calling_url(ssh.url("inner")), spec.clone()).await;
    ns.create("password", Engine::Tofu, &calling_url(ssh.url("inner")), trusting).await;

    // TLS verification is off, so that only the ban on redirects keeps git from the other server.
    let unverified = with_env("GIT_SSL_NO_VERIFY", "1");
    let moved = calling_url(https.url(&format!("moved/{}/inner", other.port)));
    repositories.commit("root", &[("moved/main.tf", &moved)]);
    create_secret(&ns, "git", json!({"username": "me", "password": TOKEN, "ca.crt": https.certificate}))
        .await;
    create(
        &ns,
        "moved",
        Engine::Tofu,
        &https.url("root"),
        "git",
        merged(unverified, json!({"path": "moved"})),
    )
    .await;

    for (name, words) in [
        ("host", "Host key verification failed"),
        ("password", "Permission denied (publickey,password"),
        ("moved", "returned error: 302"),
    ] {
        let message = ns.reason(name, "TFExecInitFailed").await;
        // The engine wraps its lines.
        assert!(
            message.split_whitespace().collect::<Vec<_>>().join(" ").contains(words),
            "{name}: {message}"
        );
    }
    assert_eq!(other.requests(), 0);
    assert!(ns.fake_cloud.files().is_empty());
}

#[tokio::test]
async fn a_recovery_and_a_destroy_work_without_the_server_or_the_secret() {
    let ns = TestNamespace::new().await;
    let repositories = Repositories::default();
    let server = HttpsServer::start(&repositories).await;
    let fading = HttpsServer::start(&repositories).await;
    let private = calling(&format!("git::{}", server.url("inner")), "private");
    repositories.commit("inner", &[("main.tf", ONE_FILE)]);
    repositories.commit("code", &[("private/main.tf", &private), ("gated/main.tf", GATED)]);
    let mut gate = ns.fake_cloud.gate();
    for (name, server) in [("private", &server), ("gated", &fading)] {
        create_secret(&ns, name, json!({"username": "me", "password": TOKEN, "ca.crt": server.certificate}))
            .await;
        let more = json!({"path": name, "destroyResourcesOnDeletion": true});
        create(&ns, name, Engine::Tofu, &server.url("code"), name, more).await;
    }
    ns.ready("private").await;
    gate.reached().await;
    assert_eq!(ns.fake_cloud.resources(), ["early0", "early1", "early2", "it"]);

    fading.set_silent(true);
    faults::kill_container(&ns.pod("gated").await).await;
    ns.api.delete(api::SECRET, "private").await;
    tokio::join!(ns.delete("private"), ns.delete("gated"));
    assert!(ns.fake_cloud.files().is_empty());
}

#[tokio::test]
async fn a_dependency_runs_first_even_if_its_dependant_sees_the_commit_first() {
    let ns = TestNamespace::new().await;
    let repositories = Repositories::default();
    let server = HttpsServer::start(&repositories).await;
    create_secret(&ns, "git", json!({"bearerToken": TOKEN, "ca.crt": server.certificate})).await;
    let commit = |word: &str| {
        let base = format!("output \"word\" {{ value = \"{word}\" }}");
        let top = format!("variable \"word\" {{}}\noutput \"seen\" {{ value = \"{word} ${{var.word}}\" }}");
        format!(
            "main@sha1:{}",
            repositories.commit("code", &[("base/main.tf", &base), ("top/main.tf", &top)])
        )
    };
    let first = commit("one");
    let spec = |path| json!({"path": path, "writeOutputsToSecret": {"name": path}});
    let follows = json!({"dependsOn": [{"name": "base"}], "varsFrom": [{"kind": "Secret", "name": "base"}]});
    create(&ns, "base", Engine::Tofu, &server.url("code"), "git", spec("base")).await;
    create(&ns, "top", Engine::Tofu, &server.url("code"), "git", merged(spec("top"), follows)).await;
    applied(&ns, "top", &first).await;
    let second = commit("two");
    ns.annotate("top", "reconcile.fluxcd.io/requestedAt", "now").await;
    applied(&ns, "top", &second).await;
    assert_eq!(ns.api.secret_text("top", "seen").await.as_str(), "two two");
    assert_eq!(ns.runs("top").await.len(), 2);
}
