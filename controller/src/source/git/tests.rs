//! Downloads from real Git servers on loopback.

use std::collections::BTreeMap;
use std::io::Read;

use belay_tests::git::{HttpsServer, Repositories, SshServer, TOKEN};

use super::download::Download;
use super::repository::Repository;
use super::*;
use crate::egress::tests::allowing;
use crate::source::changes::{Usage, first_relevant};
use crate::source::testing::LFS_POINTER;
use belay_core::protocol::CompareMode;

fn remote(url: &str, secret: &[(&str, &str)]) -> Remote {
    let url = Url::parse(url).unwrap();
    let entries = secret.iter().map(|(key, value)| (key.to_string(), value.as_bytes().to_vec())).collect();
    Remote { credentials: Some(credentials::read(&url, &entries).unwrap()), url, reference: Reference::Head }
}

pub(super) async fn over_https(repositories: &Repositories) -> (HttpsServer, Remote) {
    let server = HttpsServer::start(repositories).await;
    let remote = remote(&server.url("org/root"), &[("bearerToken", TOKEN), ("ca.crt", &server.certificate)]);
    (server, remote)
}

/// Downloads the repository for the module at `path`.
async fn download(remote: &Remote, path: &str) -> Result<Download, String> {
    let scratch = tempfile::tempdir().unwrap();
    let egress = allowing(&["127.0.0.1"]);
    let (repository, tip) = Repository::connect(scratch.path(), remote, &egress).await.unwrap();
    let scope = Scope { module: path.into(), ..Scope::default() };
    Download::of(repository, tip, &scope, scratch.path(), &egress).await.map_err(|error| error.to_string())
}

async fn files(remote: &Remote, path: &str) -> BTreeMap<String, String> {
    entries(&download(remote, path).await.unwrap().archive)
}

/// Each entry except `.gitmodules` and non-empty directories, with its text or its link's target.
fn entries(archive: &[u8]) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries().unwrap() {
        let mut entry = entry.unwrap();
        let name = entry.path().unwrap().display().to_string();
        let mut text =
            entry.link_name().unwrap().map(|it| format!("-> {}", it.display())).unwrap_or_default();
        entry.read_to_string(&mut text).unwrap();
        files.retain(|parent: &String, _| !(parent.ends_with('/') && name.starts_with(parent)));
        files.insert(name, text);
    }
    files.retain(|name, _| !name.ends_with(".gitmodules") && name != "pax_global_header");
    files
}

fn map(files: &[(&str, &str)]) -> BTreeMap<String, String> {
    files.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect()
}

#[tokio::test]
async fn nested_submodules_are_fetched_at_their_pinned_commits() {
    let repositories = Repositories::default();
    let (server, remote) = over_https(&repositories).await;
    let long = format!("{}b.json", "deep/".repeat(30));
    let inner = repositories.commit("other/inner", &[(&long, "pinned")]);
    let moved = repositories.commit("other/inner", &[(&long, "moved")]);
    repositories.commit("org/outer", &[("a.json", "outer")]);
    let outer = repositories.commit_submodule("org/outer", "in ner", "../../other/inner", &inner);
    repositories.commit("org/root", &[("main.tf", "code")]);
    repositories.commit_submodule("org/root", "data/größe", "../outer", &outer);
    repositories.commit_submodule("org/root", "again", &server.url("other/inner"), &inner);

    let nested = format!("data/größe/in ner/{long}");
    let again = format!("again/{long}");
    let expected = |text| {
        map(&[("main.tf", "code"), ("data/größe/a.json", "outer"), (&nested, "pinned"), (&again, text)])
    };
    let before = download(&remote, "").await.unwrap();
    assert_eq!(entries(&before.archive), expected("pinned"));
    assert_eq!(download(&remote, "").await.unwrap(), before, "objects share one stored copy");

    repositories.commit_submodule("org/root", "again", "../../other/inner", &moved);
    let after = download(&remote, "").await.unwrap();
    assert_eq!(entries(&after.archive), expected("moved"));
    for mode in [CompareMode::KeepPlan, CompareMode::SkipRun] {
        let differs = |folder: &str| {
            let usage = Usage {
                module: vec![folder.into()],
                file_use: Some(Default::default()),
                mode,
                approval: None,
            };
            first_relevant(&before.archive, &after.archive, &usage).unwrap().is_some()
        };
        assert_eq!(["again", "data"].map(differs), [true, false]);
    }
}

#[tokio::test]
async fn submodules_are_fetched_over_ssh_from_a_gitmodules_with_a_bom_and_crlf() {
    let repositories = Repositories::default();
    let server = SshServer::start(&repositories).await;
    let other = HttpsServer::start(&repositories).await;
    let known_hosts = server.known_host(&server.host_key);
    let secret = [("identity", server.client_key.private.as_str()), ("known_hosts", &known_hosts)];
    let remote = remote(&server.url("root"), &secret);
    let pinned = repositories.commit("data", &[("a.json", "pinned")]);
    repositories.commit("data", &[("a.json", "later")]);
    repositories.commit("root", &[(".gitmodules", "")]);
    repositories.commit_submodule("root", "data", &other.url("data"), &pinned);
    let saved = "\u{feff}[Submodule \"v1.0\"]\r\n\r\n\tPath = data\r\n\tURL = ../data\r\n";
    repositories.commit("root", &[(".gitmodules", saved)]);
    assert_eq!(files(&remote, "").await, map(&[("data/a.json", "pinned")]));
}

#[tokio::test]
async fn a_submodule_that_cannot_be_fetched_stops_only_a_module_that_could_read_it() {
    let repositories = Repositories::default();
    let (_server, remote) = over_https(&repositories).await;
    let data = repositories.commit("org/data", &[("a.json", "")]);
    repositories.commit("org/root", &[("reads/main.tf", ""), ("other/main.tf", "")]);
    let local = repositories.path().join("org/data").display().to_string();
    for (url, id, words) in [
        ("../absent", data.as_str(), "no such repository"),
        ("../data", &"1".repeat(40), "has no commit 1111"),
        (&local, &data, "must be https://"),
        (&format!("file://{local}"), &data, "must be https://"),
        ("../../../data", &data, "above the top"),
        ("https://me:in-url@127.0.0.1/data", &data, "must not hold credentials"),
        ("https://127.0.0.2/data", &data, "egress.allowReserved"),
        ("git@127.0.0.1:data", &data, "needs an SSH key"),
    ] {
        repositories.commit_submodule("org/root", "reads/data", url, id);
        let refusal = download(&remote, "reads").await.unwrap_err();
        assert!(refusal.contains("submodule \"reads/data\"") && refusal.contains(words), "{refusal}");
        assert!(!refusal.contains("in-url"), "{refusal}");
    }
    assert_eq!(files(&remote, "other").await, map(&[("other/main.tf", ""), ("reads/main.tf", "")]));

    for (gitmodules, words) in [("[submodule", "cannot be read"), ("", "has no URL")] {
        repositories.commit("org/root", &[(".gitmodules", gitmodules)]);
        let refusal = download(&remote, "reads/data/module").await.unwrap_err();
        assert!(refusal.contains("submodule \"reads/data\"") && refusal.contains(words), "{refusal}");
    }
    repositories.commit_submodule("org/root", "reads/data", "../data", &data);
    assert!(files(&remote, "reads").await.contains_key("reads/data/a.json"));
}

#[tokio::test]
async fn only_the_submodules_that_the_module_can_reach_are_fetched() {
    let repositories = Repositories::default();
    let (server, remote) = over_https(&repositories).await;
    let data = repositories.commit("org/data", &[("a.json", "")]);
    let net = repositories.commit("org/net", &[("main.tf", "x = file(\"${path.module}/../data/a.json\")")]);
    repositories.commit("org/root", &[("app/main.tf", "module \"net\" { source = \"../net\" }")]);
    repositories.commit_submodule("org/root", "data", "../data", &data);
    repositories.commit_submodule("org/root", "net", "../net", &net);
    let before = download(&remote, "app").await.unwrap();
    let requests = server.requests();

    repositories.commit_submodule("org/root", "a-theme", "../data", &data);
    let after = download(&remote, "app").await.unwrap();
    assert_eq!(server.requests(), 2 * requests);
    assert_eq!(entries(&after.archive), entries(&before.archive));
    assert!(entries(&after.archive).contains_key("data/a.json"));
    assert!(files(&remote, "").await.contains_key("a-theme/a.json"));
}

#[tokio::test]
async fn a_computed_path_requires_every_submodule() {
    let repositories = Repositories::default();
    let (_server, remote) = over_https(&repositories).await;
    let data = repositories.commit("org/data", &[("a.json", "")]);
    repositories.commit("org/root", &[("envs/prod/main.tf", "x = fileset(var.dir, \"*\")")]);
    repositories.commit_submodule("org/root", "data", "../data", &data);
    assert!(files(&remote, "envs/prod").await.contains_key("data/a.json"));

    std::fs::remove_dir_all(repositories.path().join("org/data")).unwrap();
    let refusal = download(&remote, "envs/prod").await.unwrap_err();
    for words in ["submodule \"data\"", "\"envs/prod/main.tf\"", "update = none"] {
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[tokio::test]
async fn a_submodules_url_may_have_a_user_name() {
    let repositories = Repositories::default();
    let (server, remote) = over_https(&repositories).await;
    let data = repositories.commit("org/data", &[("a.json", "")]);
    repositories.commit("org/root", &[(".gitmodules", "")]);
    repositories.commit_submodule("org/root", "data", &server.url("org/data").replace("//", "//ORG@"), &data);
    assert_eq!(files(&remote, "").await, map(&[("data/a.json", "")]));
}

#[tokio::test]
async fn a_submodules_url_may_lack_the_git_suffix() {
    let repositories = Repositories::default();
    let (server, remote) = over_https(&repositories).await;
    let data = repositories.commit("org/data.git", &[("a.json", "")]);
    repositories.commit("org/root", &[(".gitmodules", "")]);
    repositories.commit_submodule("org/root", "data", &server.url("org/data/"), &data);
    assert_eq!(files(&remote, "").await, map(&[("data/a.json", "")]));
}

#[tokio::test]
async fn a_submodules_redirect_is_not_followed() {
    let repositories = Repositories::default();
    let (server, remote) = over_https(&repositories).await;
    let data = repositories.commit("org/data.git", &[("a.json", "")]);
    repositories.commit("org/root", &[(".gitmodules", "")]);
    let moved = server.url(&format!("moved/{}/org/data", server.port));
    repositories.commit_submodule("org/root", "data", &moved, &data);
    let refusal = download(&remote, "").await.unwrap_err();
    assert!(refusal.contains("follows no redirect"), "{refusal}");
}

#[tokio::test]
async fn a_submodule_with_update_none_is_an_empty_directory_as_in_a_clone() {
    let repositories = Repositories::default();
    let (_server, remote) = over_https(&repositories).await;
    repositories.commit("org/root", &[("main.tf", "")]);
    repositories.commit_submodule("org/root", "data", "../absent", &"1".repeat(40));
    let gitmodules = "[submodule \"a\"]\npath = data\nurl = ../absent\nupdate = none";
    repositories.commit("org/root", &[(".gitmodules", gitmodules)]);
    assert_eq!(files(&remote, "").await, map(&[("data/", ""), ("main.tf", "")]));
}

#[tokio::test]
async fn sourceignore_leaves_out_lfs_pointers_and_nothing_else() {
    let repositories = Repositories::default();
    let (_server, remote) = over_https(&repositories).await;
    let long = format!("docs/{}.pdf", "long".repeat(40));
    let data = repositories.commit("org/data", &[("a.json", ""), ("logo.png", LFS_POINTER)]);
    repositories.commit("org/root", &[(&long, LFS_POINTER), ("docs/text", "kept"), ("main.tf", "code")]);
    repositories.commit_submodule("org/root", "data", "../data", &data);
    let refusal = download(&remote, "").await.unwrap_err();
    assert!(refusal.contains("LFS pointer") && refusal.contains(".sourceignore"), "{refusal}");

    let rules = (".sourceignore", "\u{feff}docs/\r\n\r\n/data/*.png\r\n*.tf\r\n");
    repositories.commit("org/root", &[rules]);
    let expected = map(&[rules, ("data/a.json", ""), ("docs/text", "kept"), ("main.tf", "code")]);
    assert_eq!(files(&remote, "").await, expected);

    repositories.commit("org/root", &[(".sourceignore", "docs/\n*.png\n!logo.png\n")]);
    let refusal = download(&remote, "").await.unwrap_err();
    assert!(refusal.contains("\"data/logo.png\" is a Git LFS pointer"), "{refusal}");
}

#[tokio::test]
async fn submodules_nested_past_the_limit_are_refused() {
    let repositories = Repositories::default();
    let (_server, remote) = over_https(&repositories).await;
    let mut id = repositories.commit("org/root", &[("main.tf", "")]);
    for _ in 0..5 {
        id = repositories.commit_submodule("org/root", "a", "./", &id);
    }
    assert!(files(&remote, "").await.contains_key("a/a/a/a/a/main.tf"));
    repositories.commit_submodule("org/root", "a", "./", &id);
    let refusal = download(&remote, "").await.unwrap_err();
    assert!(refusal.contains("\"a/a/a/a/a/a\"") && refusal.contains("limit of 5"), "{refusal}");
}

#[tokio::test]
async fn an_lfs_pointer_stops_only_a_module_that_could_read_it() {
    let repositories = Repositories::default();
    let (_server, remote) = over_https(&repositories).await;
    let data = repositories.commit("org/data", &[("app.zip", LFS_POINTER)]);
    let attributes = (".gitattributes", "*.png filter=lfs diff=lfs merge=lfs -text");
    repositories.commit("org/root", &[attributes, ("a/logo.png", LFS_POINTER), ("c/main.tf", "")]);
    repositories.commit_submodule("org/root", "b/data", "../data", &data);
    for (path, name) in [("a", "a/logo.png"), ("b", "b/data/app.zip")] {
        let refusal = download(&remote, path).await.unwrap_err();
        assert!(refusal.contains(&format!("{name:?} is a Git LFS pointer")), "{refusal}");
    }
    let digest = async |path| download(&remote, path).await.unwrap().digest;
    assert_ne!(digest("c").await, digest("d").await, "a module that moves has the archive checked again");
}

#[tokio::test]
async fn attributes_leave_nothing_out_and_links_stay_as_they_were_committed() {
    let repositories = Repositories::default();
    let (_server, remote) = over_https(&repositories).await;
    let committed = [
        (".gitattributes", "/folder export-ignore\n*.tf export-ignore export-subst\n"),
        ("folder/.gitattributes", "* export-ignore export-subst\n"),
        ("folder/main.tf", "$Format:%H$"),
    ];
    let far = format!("../{}absent.tf", "deep/".repeat(30));
    let links = [("dangling.tf", "absent.tf"), ("far.tf", &far), ("linked", "folder"), ("null", "/dev/null")];
    let mut expected = map(&committed);
    for name in ["org/data", "org/root"] {
        repositories.commit(name, &committed);
        for (link, target) in links {
            std::os::unix::fs::symlink(target, repositories.path().join(name).join(link)).unwrap();
            expected.insert(link.to_owned(), format!("-> {target}"));
        }
    }
    repositories.commit("org/root", &[]);
    assert_eq!(files(&remote, "").await, expected);
    repositories.commit_submodule("org/root", "data", "../data", &repositories.commit("org/data", &[]));
    expected.extend(expected.clone().into_iter().map(|(name, text)| (format!("data/{name}"), text)));
    assert_eq!(files(&remote, "").await, expected);
}

#[tokio::test]
async fn files_have_the_bytes_of_a_clone() {
    let repositories = Repositories::default();
    let (_server, remote) = over_https(&repositories).await;
    let attributes =
        "* text=auto\n*.ps1 eol=crlf\n*.id ident export-subst\n*.ini working-tree-encoding=UTF-16LE\n";
    let large = format!("{}\n", "x".repeat(1023)).repeat(17 << 10);
    let committed = [
        ("app/a.ps1", "a\nb\n"),
        ("app/a.id", "$Id$ $Format:%H$"),
        ("app/a.ini", "a\0\n\0"),
        ("app/plain", "a\n"),
        ("app/unix/.gitattributes", "*.ps1 eol=lf"),
        ("app/unix/a.ps1", "a\n"),
        ("app/large.ps1", &large),
        (".gitattributes", attributes),
    ];
    let data = repositories
        .commit("org/data", &[(".gitattributes", "*.txt eol=crlf"), ("a.txt", "a\n"), ("a.ps1", "a\n")]);
    repositories.commit("org/root", &committed);
    repositories.commit_submodule("org/root", "app/data", "../data", &data);
    repositories.git("org", &["-c", "protocol.file.allow=always", "clone", "--recursive", "root", "clone"]);

    let files = files(&remote, "app").await;
    assert_eq!((files.len(), files["app/a.ps1"].as_str()), (11, "a\r\nb\r\n"));
    for (name, text) in files {
        let cloned = std::fs::read_to_string(repositories.path().join("org/clone").join(&name)).unwrap();
        assert!(text == cloned, "{name}");
    }
}

#[tokio::test]
async fn only_a_module_that_could_read_what_the_last_release_delivered_otherwise_is_told_so() {
    let repositories = Repositories::default();
    let (_server, remote) = over_https(&repositories).await;
    let data = repositories.commit("org/data", &[("a.json", "")]);
    let files = [
        (".gitattributes", "*.ps1 eol=crlf"),
        (".sourceignore", "*.png"),
        ("converted/a.ps1", "a\n"),
        ("ignored/a.png", LFS_POINTER),
        ("same/one-line.ps1", "a"),
    ];
    repositories.commit("org/root", &files);
    repositories.commit_submodule("org/root", "submodule/data", "../data", &data);
    let sentences = async |path| differences::sentences(&download(&remote, path).await.unwrap().digest);
    for (path, word) in
        [("converted", ".gitattributes"), ("ignored", ".sourceignore"), ("submodule", "submodule")]
    {
        let sentences = sentences(path).await;
        assert!(sentences.len() == 1 && sentences[0].contains(word), "{path}: {sentences:?}");
    }
    assert_eq!(sentences("same").await, [""; 0]);
}
