use belay_tests::api::{self, merged};
use belay_tests::git::{HttpsServer, KeyPair, Repositories, SshServer, TOKEN};
use belay_tests::world::{GATED, ONE_FILE};
use belay_tests::{Engine, Site, condition, faults};
use serde_json::{Value, json};

/// With so long a retry and interval, only an edit, a request or a changed Secret can move the object on.
pub async fn create(site: &Site, name: &str, engine: Engine, url: &str, secret: &str, more: Value) {
    let git = json!({"url": url, "secretRef": {"name": secret}});
    let spec =
        merged(site.spec(engine, ""), json!({"module": {"files": null, "git": git}, "retryInterval": "1h"}));
    site.api.create(api::TERRAFORM, name, json!({"spec": merged(spec, more)})).await;
}

fn at(reference: Value) -> Value {
    json!({"module": {"git": {"ref": reference}}})
}

/// No image knows this user.
fn as_a_stranger() -> Value {
    let context = json!({"runAsUser": 12345, "runAsGroup": 12345, "readOnlyRootFilesystem": true});
    json!({"runnerPodTemplate": {"spec": {"securityContext": context}}})
}

fn calling(source: &str, text: &str) -> String {
    format!("module \"it\" {{\n  source = {source:?}\n  text = {text:?}\n}}\n")
}

fn saying(text: &str) -> String {
    ONE_FILE.replace("first", text)
}

pub async fn create_secret(site: &Site, name: &str, data: Value) {
    site.api.create(api::SECRET, name, json!({ "stringData": data })).await;
}

async fn applied(site: &Site, name: &str, revision: &str) {
    site.status_when(name, revision, |status| {
        let reason = &condition(status, "Ready")["reason"];
        assert!(reason != "ArtifactFailed" && reason != "TFExecInitFailed", "{status}");
        status["lastAppliedRevision"] == revision && condition(status, "Ready")["status"] == "True"
    })
    .await;
}

async fn assert_fails(site: &Site, name: &str, reason: &str, words: &str) {
    let message = site.reason(name, reason).await;
    assert!(message.contains(words), "{name}: {message}");
}

async fn assert_nowhere(site: &Site, secret: &str) {
    let mut shown = String::new();
    for kind in [api::TERRAFORM, api::RUN, api::EVENT, api::POD] {
        shown += &json!(site.api.list(kind, "").await).to_string();
    }
    for api in [site.api.clone(), site.controller()] {
        for pod in api.list_names(api::POD, "").await {
            shown += &api.log(&pod).await;
        }
    }
    assert!(!shown.contains(secret));
}

#[tokio::test]
async fn a_branch_a_tag_and_a_commit_are_applied_over_https_as_they_were_committed() {
    let (site, repositories) = (Site::new().await, Repositories::default());
    let server = HttpsServer::start(&repositories).await;
    let commit = |text: &str| repositories.commit("code", &[("main.tf", &saying(text))]);
    repositories.commit("code", &[(".gitattributes", "main.tf export-ignore export-subst ident")]);
    let first = commit("$Format:%H$ $Id$");
    let secret = json!({"bearerToken": format!("{TOKEN}\n"), "ca.crt": server.certificate});
    create_secret(&site, "git", secret).await;
    create(&site, "app", Engine::Tofu, &server.url("code"), "git", json!({})).await;
    applied(&site, "app", &format!("main@sha1:{first}")).await;
    assert_eq!(site.world.texts(), ["$Format:%H$ $Id$"]);

    let requested = commit("requested");
    assert_eq!(site.request_run("app").await["lastAppliedRevision"], format!("main@sha1:{requested}"));
    assert_eq!(site.runs("app").await.len(), 2);

    let (pinned, tagged) = (commit("pinned"), commit("tagged"));
    repositories.git("code", &["tag", "--annotate", "--message=One", "v1"]);
    site.edit("app", at(json!({"tag": "v1"}))).await;
    applied(&site, "app", &format!("v1@sha1:{tagged}")).await;
    assert_eq!(site.world.texts(), ["tagged"]);
    site.edit("app", at(json!({"tag": null, "commit": pinned}))).await;
    applied(&site, "app", &format!("sha1:{pinned}")).await;
    assert_eq!(site.world.texts(), ["pinned"]);

    site.edit("app", merged(at(json!({"commit": null, "branch": "main"})), json!({"interval": "2s"}))).await;
    applied(&site, "app", &format!("main@sha1:{tagged}")).await;
    applied(&site, "app", &format!("main@sha1:{}", commit("polled"))).await;
    assert_eq!(site.world.texts(), ["polled"]);
}

#[tokio::test]
async fn nested_modules_come_over_ssh_for_a_user_whom_no_image_knows() {
    let (site, repositories) = (Site::new().await, Repositories::default());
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
    let (identity, known_hosts) = (&server.client_key.private, server.known_host(&server.host_key));
    create_secret(&site, "git", json!({"identity": pasted(identity), "known_hosts": pasted(&known_hosts)}))
        .await;
    let (url, spec) = (server.url("root"), merged(as_a_stranger(), json!({"alwaysCleanupRunnerPod": false})));
    create(&site, "head", Engine::Tofu, &url, "git", spec.clone()).await;
    create(&site, "pinned", Engine::Terraform, &url, "git", merged(spec, at(json!({"commit": pinned}))))
        .await;
    applied(&site, "head", &format!("main@sha1:{head}")).await;
    applied(&site, "pinned", &format!("sha1:{pinned}")).await;
    assert_eq!(site.world.texts(), ["0 keys"; 2]);
    assert_nowhere(&site, identity.lines().nth(3).unwrap()).await;
}

#[tokio::test]
async fn a_submodule_is_applied_at_its_pinned_commit_and_a_missing_one_destroys_nothing() {
    let (site, repositories) = (Site::new().await, Repositories::default());
    let server = HttpsServer::start(&repositories).await;
    let pin =
        |id: &str| format!("main@sha1:{}", repositories.commit_submodule("code", "app/it", "../inner", id));
    let first = repositories.commit("inner", &[("main.tf", ONE_FILE)]);
    repositories.commit("code", &[("app/main.tf", "module \"it\" { source = \"./it\" }")]);
    let revision = pin(&first);
    create_secret(&site, "git", json!({"bearerToken": TOKEN, "ca.crt": server.certificate})).await;
    let more = json!({"path": "app", "destroyResourcesOnDeletion": true});
    create(&site, "app", Engine::Tofu, &server.url("code"), "git", more).await;
    applied(&site, "app", &revision).await;
    assert_eq!(site.world.texts(), ["first"]);

    let revision = pin(&repositories.commit("inner", &[("main.tf", &saying("second"))]));
    site.annotate("app", "reconcile.fluxcd.io/requestedAt", "moved").await;
    applied(&site, "app", &revision).await;
    assert_eq!(site.world.texts(), ["second"]);

    pin(&"1".repeat(40));
    site.annotate("app", "reconcile.fluxcd.io/requestedAt", "now").await;
    assert_fails(&site, "app", "ArtifactFailed", "The submodule \"app/it\" cannot be fetched").await;
    assert_eq!(site.world.texts(), ["second"]);
    site.delete("app").await;
    assert!(site.world.files().is_empty());
}

#[tokio::test]
async fn each_fault_names_its_cause_while_another_server_is_silent() {
    let (site, repositories) = (Site::new().await, Repositories::default());
    let (https, silent) = (HttpsServer::start(&repositories).await, HttpsServer::start(&repositories).await);
    let (ssh, stranger) = (SshServer::start(&repositories).await, KeyPair::generate());
    let head = repositories.commit("code", &[("main.tf", ONE_FILE)]);
    let login = |password: &str| json!({"username": "me", "password": password, "caFile": https.certificate});
    let key = |key: &KeyPair, hosts: String| json!({"identity": key.private, "known_hosts": hosts});
    let (known, right_key) = (ssh.known_host(&ssh.host_key), &ssh.client_key);

    silent.set_silent(true);
    create_secret(&site, "silent", json!({"password": TOKEN, "ca.crt": silent.certificate})).await;
    create(&site, "silent", Engine::Tofu, &silent.url("code"), "silent", json!({})).await;
    assert_fails(&site, "silent", "Progressing", "Fetching the code from Git").await;

    let (web, shell, moved) =
        (https.url("code"), ssh.url("code"), https.url(&format!("moved/{}/code", silent.port)));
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
        create_secret(&site, name, secret.clone()).await;
        create(&site, name, Engine::Tofu, url, name, at(reference.clone())).await;
    }
    for (name, .., words) in cases {
        assert_fails(&site, name, "ArtifactFailed", words).await;
    }
    for (name, url, more, words) in [
        ("file", "file:///srv/code", json!({}), "must be https://"),
        ("option", "--upload-pack=true", json!({}), "must be https://"),
        ("login", &web.replace("//", "//me:in-url@"), json!({}), "must not hold credentials"),
        ("refspec", &web, at(json!({"branch": "--upload-pack=true"})), "a name that git allows"),
    ] {
        create(&site, name, Engine::Tofu, url, "branch", more).await;
        let message = site.reason(name, "InvalidSpec").await;
        assert!(message.contains(words) && !message.contains("in-url"), "{message}");
    }
    let semver = json!({"module": {"files": null, "git": {"url": web, "ref": {"semver": "1.x"}}}});
    let spec = json!({"spec": merged(site.spec(Engine::Tofu, ""), semver)});
    let refusal = site.api.try_create(api::TERRAFORM, "semver", spec).await.unwrap_err();
    assert!(refusal.contains("exactly one of branch, tag and commit"), "{refusal}");
    assert_nowhere(&site, TOKEN).await;
    site.delete("silent").await;

    // A mended Secret is tried at once, and a mended repository at the next retry.
    site.api.patch(api::SECRET, "key", json!({"stringData": key(right_key, known)})).await;
    site.edit("branch", json!({"retryInterval": "1s"})).await;
    site.reason("branch", "ArtifactFailed").await;
    repositories.git("code", &["branch", "absent"]);
    assert_eq!(site.ready("key").await["lastAppliedRevision"], format!("main@sha1:{head}"));
    assert_eq!(site.ready("branch").await["lastAppliedRevision"], format!("absent@sha1:{head}"));
    assert_eq!(site.world.texts(), ["first"; 2]);
}

#[tokio::test]
async fn an_init_that_lacks_credentials_fails_without_a_prompt() {
    let (site, repositories) = (Site::new().await, Repositories::default());
    let (https, other) = (HttpsServer::start(&repositories).await, HttpsServer::start(&repositories).await);
    let ssh = SshServer::start(&repositories).await;
    repositories.commit("inner", &[("main.tf", ONE_FILE)]);
    let spec = merged(as_a_stranger(), json!({"retryInterval": "1h"}));
    let with_env = |name: &str, value: &str| {
        merged(
            spec.clone(),
            json!({"runnerPodTemplate": {"spec": {"env": [{"name": name, "value": value}]}}}),
        )
    };
    let calling_url = |url: String| calling(&format!("git::{url}"), "");
    let trusting =
        with_env("GIT_SSH_COMMAND", "ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null");
    site.create("host", Engine::Terraform, &calling_url(ssh.url("inner")), spec.clone()).await;
    site.create("password", Engine::Tofu, &calling_url(ssh.url("inner")), trusting).await;

    // So that it is not the other server's certificate that keeps git from it.
    let careless = with_env("GIT_SSL_NO_VERIFY", "1");
    let moved = calling_url(https.url(&format!("moved/{}/inner", other.port)));
    repositories.commit("root", &[("moved/main.tf", &moved)]);
    create_secret(&site, "git", json!({"username": "me", "password": TOKEN, "ca.crt": https.certificate}))
        .await;
    create(
        &site,
        "moved",
        Engine::Tofu,
        &https.url("root"),
        "git",
        merged(careless, json!({"path": "moved"})),
    )
    .await;

    for (name, words) in [
        ("host", "Host key verification failed"),
        ("password", "Permission denied (publickey,password"),
        ("moved", "returned error: 302"),
    ] {
        let message = site.reason(name, "TFExecInitFailed").await;
        // The engine wraps its lines.
        assert!(
            message.split_whitespace().collect::<Vec<_>>().join(" ").contains(words),
            "{name}: {message}"
        );
    }
    assert_eq!(other.requests(), 0);
    assert!(site.world.files().is_empty());
}

#[tokio::test]
async fn a_recovery_and_a_destroy_go_on_without_the_server_or_the_secret() {
    let (site, repositories) = (Site::new().await, Repositories::default());
    let (server, fading) = (HttpsServer::start(&repositories).await, HttpsServer::start(&repositories).await);
    let private = calling(&format!("git::{}", server.url("inner")), "private");
    repositories.commit("inner", &[("main.tf", ONE_FILE)]);
    repositories.commit("code", &[("private/main.tf", &private), ("gated/main.tf", GATED)]);
    let mut gate = site.world.gate();
    for (name, server) in [("private", &server), ("gated", &fading)] {
        create_secret(
            &site,
            name,
            json!({"username": "me", "password": TOKEN, "ca.crt": server.certificate}),
        )
        .await;
        let more = json!({"path": name, "destroyResourcesOnDeletion": true});
        create(&site, name, Engine::Tofu, &server.url("code"), name, more).await;
    }
    site.ready("private").await;
    gate.reached().await;
    assert_eq!(site.world.resources(), ["early0", "early1", "early2", "it"]);

    fading.set_silent(true);
    faults::kill_container(&site.pod("gated").await).await;
    site.api.delete(api::SECRET, "private").await;
    tokio::join!(site.delete("private"), site.delete("gated"));
    assert!(site.world.files().is_empty());
}

#[tokio::test]
async fn a_commit_that_a_dependant_hears_of_first_runs_its_dependency_first() {
    let (site, repositories) = (Site::new().await, Repositories::default());
    let server = HttpsServer::start(&repositories).await;
    create_secret(&site, "git", json!({"bearerToken": TOKEN, "ca.crt": server.certificate})).await;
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
    create(&site, "base", Engine::Tofu, &server.url("code"), "git", spec("base")).await;
    create(&site, "top", Engine::Tofu, &server.url("code"), "git", merged(spec("top"), follows)).await;
    applied(&site, "top", &first).await;
    let second = commit("two");
    site.annotate("top", "reconcile.fluxcd.io/requestedAt", "now").await;
    applied(&site, "top", &second).await;
    assert_eq!(
        (site.api.secret_text("top", "seen").await.as_str(), site.runs("top").await.len()),
        ("two two", 2)
    );
}
