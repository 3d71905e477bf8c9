//! These tests ask the real git and ssh what they would do. They open no connection.

use std::fs;
use std::process::Command;

use belay_proto::{HttpsCredentials, SshCredentials};

use super::*;

fn access(parent: &Path, transport: Transport) -> Access {
    let credentials = GitCredentials { host: "git.example".into(), transport: Some(transport) };
    Access::new(parent, Some(&credentials), OtherSettings::Ignored).unwrap()
}

fn key() -> Transport {
    Transport::Ssh(SshCredentials { identity: "hidden".into(), known_hosts: "hosts".into() })
}

fn output(access: &Access, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).env_clear().envs(access.environment()).current_dir("/");
    String::from_utf8(shell.output().unwrap().stdout).unwrap()
}

#[test]
fn a_password_is_given_for_its_own_scheme_host_and_port_alone() {
    let parent = tempfile::Builder::new().prefix("it's \"odd\" ").tempdir().unwrap();
    let password = r#"a'b"c\d $(e) #f"#;
    let login =
        HttpsCredentials { port: 443, username: "me".into(), password: password.into(), ..<_>::default() };
    let access = access(parent.path(), Transport::Https(login));
    let answer = |url: &str| output(&access, &format!("echo url={url} | git credential fill"));
    assert!(answer("https://git.example/any/repo").contains(&format!("username=me\npassword={password}\n")));
    for url in
        ["http://git.example", "https://git.example:8443", "https://git.example.org", "https://a.git.example"]
    {
        assert_eq!(answer(url), "", "{url}");
    }
}

#[test]
fn a_bearer_token_is_sent_to_its_host_alone_and_follows_no_redirect() {
    let parent = TempDir::new().unwrap();
    let token = HttpsCredentials { port: 8443, bearer_token: "a\"b;c".into(), ..<_>::default() };
    let access = access(parent.path(), Transport::Https(token));
    let settings = |url: &str| output(&access, &format!("git config --get-urlmatch http {url}"));
    assert_eq!(
        settings("https://git.example:8443/repo"),
        "http.extraheader Authorization: Bearer a\"b;c\nhttp.followredirects false\n"
    );
    assert_eq!(settings("https://git.example/repo"), "");
    assert!(!output(&access, "env").contains("a\"b;c"));
}

#[test]
fn a_key_is_offered_to_its_host_alone_and_no_host_may_prompt() {
    let parent = TempDir::new().unwrap();
    let access = access(parent.path(), key());
    let ours = output(&access, "ssh -G git@Git.Example");
    let other = output(&access, "ssh -G git@other.example");
    for setting in ["/identity\n", "/known_hosts\n", "stricthostkeychecking true\n", "batchmode yes\n"] {
        assert!(ours.contains(setting), "{setting}{ours}");
    }
    assert!(other.contains("batchmode yes\n") && !other.contains("git-access-"), "{other}");
}

#[test]
fn the_files_are_private_and_are_deleted_with_the_access() {
    let parent = TempDir::new().unwrap();
    let access = access(parent.path(), key());
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let folder = access.folder().to_owned();
    assert_eq!([mode(&folder), mode(&folder.join("identity"))], [0o700, 0o600]);
    drop(access);
    assert!(!folder.exists());
}
