//! A module that has another module's encryption settings, and no backend, providers or module calls.
//!
//! The settings may use variables, locals, and files at relative paths. So those blocks are copied, and every other
//! entry of the module's directory and of the directories above it is there as a link.

use std::ffi::OsStr;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::data_dir::{self, DEFAULT_WORKSPACE};
use crate::module::syntax::{Block, Body, Document};
use crate::module::{Module, files};
use crate::providers::LOCK_FILE;

const STATE_FILE: &str = "terraform.tfstate";
/// For each directory above the module's, which may be as large as `/tmp`.
const MAX_LINKS: usize = 2000;

/// Removed when it is dropped.
pub struct Scratch {
    root: PathBuf,
    pub module_dir: PathBuf,
    state_file: PathBuf,
}

impl Scratch {
    pub fn create(root: PathBuf, real_dir: &Path, module: &Module, workspace: &str) -> io::Result<Self> {
        let real_dir = real_dir.canonicalize()?;
        let mirror = |dir: &Path| root.join(dir.strip_prefix("/").unwrap_or(dir));
        let module_dir = mirror(&real_dir);
        match fs::remove_dir_all(&root) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => fs::DirBuilder::new().recursive(true).mode(0o700).create(&module_dir)?,
        }
        for dir in real_dir.ancestors().skip(1) {
            // A directory may be unreadable, and the one that leads to the module exists already.
            for entry in fs::read_dir(dir).into_iter().flatten().flatten().take(MAX_LINKS) {
                let _ = symlink(entry.path(), mirror(&entry.path()));
            }
        }
        let state_file = match workspace {
            DEFAULT_WORKSPACE => module_dir.join(STATE_FILE),
            _ => module_dir.join("terraform.tfstate.d").join(workspace).join(STATE_FILE),
        };
        let scratch = Self { root, module_dir, state_file };
        for entry in fs::read_dir(&real_dir)? {
            let name = entry?.file_name();
            if !is_the_engines(&name) {
                symlink(real_dir.join(&name), scratch.module_dir.join(&name))?;
            }
        }
        for file in &module.files {
            fs::write(scratch.module_dir.join(&file.name), settings_in(&file.document))?;
        }
        Ok(scratch)
    }

    pub fn read_state(&self) -> io::Result<Vec<u8>> {
        fs::read(&self.state_file)
    }

    pub fn write_state(&self, state: &[u8]) -> io::Result<()> {
        fs::create_dir_all(self.state_file.with_file_name(""))?;
        fs::write(&self.state_file, state)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.root);
    }
}

/// Code, what `init` wrote, and local states with their backups and locks.
fn is_the_engines(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    files::is_code(&name)
        || [data_dir::DEFAULT, LOCK_FILE].contains(&name.as_ref())
        || name.trim_start_matches('.').starts_with(STATE_FILE)
}

pub fn encryption_blocks(document: &Document) -> Vec<Block<'_>> {
    let blocks = document.body().blocks("terraform", 0);
    blocks.iter().flat_map(|terraform| terraform.body.blocks("encryption", 0)).collect()
}

/// A file in the same syntax that has only the variables, the locals and the encryption settings.
fn settings_in(document: &Document) -> String {
    let body = document.body();
    let blocks = [
        ("variable", body.blocks("variable", 1)),
        ("locals", body.blocks("locals", 0)),
        ("encryption", encryption_blocks(document)),
    ];
    let texts = blocks.iter().flat_map(|(kind, blocks)| blocks.iter().map(|block| alone(kind, block)));
    let texts: Vec<String> = texts.collect();
    if matches!(body, Body::Json(_)) { format!("[{}]", texts.join(",")) } else { texts.join("\n") }
}

fn alone(kind: &str, block: &Block) -> String {
    let name = serde_json::Value::from(block.first_label());
    let native = |text: &str| text.get(block.span.clone()).unwrap_or_default().to_owned();
    match (block.body, kind) {
        (Body::Native(text, _), "encryption") => format!("terraform {{\n{}\n}}\n", native(text)),
        (Body::Native(text, _), _) => native(text) + "\n",
        (Body::Json(body), "encryption") => format!(r#"{{"terraform":{{"encryption":{body}}}}}"#),
        (Body::Json(body), "variable") => format!(r#"{{"variable":{{{name}:{body}}}}}"#),
        (Body::Json(body), _) => format!(r#"{{"{kind}":{body}}}"#),
    }
}
