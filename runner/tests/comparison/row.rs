//! What a row gives to each side, and what it expects.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use belay_proto::Engine;
use serde_json::json;

#[derive(Clone, Copy, Debug, Default)]
pub enum Expected {
    /// The engine applies, and Belay plans the same actions and stores the same values.
    #[default]
    Same,
    /// The engine fails. So does Belay, with these words.
    BothFail(&'static str),
    /// The engine applies. Belay cannot do the same, and refuses with these words.
    Refused(&'static str),
}

#[derive(Clone, Default)]
pub struct Row {
    files: Vec<(String, Vec<u8>)>,
    /// The root module's directory.
    pub path: &'static str,
    /// `$SCRATCH` in a value stands for a directory outside the checkout.
    pub environment: Vec<(&'static str, &'static str)>,
    /// As JSON. The engine and `once` get them with `-var-file`.
    pub variables: Option<&'static str>,
    pub var_files: Vec<&'static str>,
    pub workspace: Option<&'static str>,
    pub state: Option<String>,
    pub destroy: bool,
    pub engine: Option<Engine>,
    pub in_pod: Expected,
    pub in_once: Expected,
}

pub fn module(code: &str) -> Row {
    Row::default().file("main.tf", code)
}

/// A resource that stores the value of `expression`.
pub fn stores(name: &str, expression: &str) -> String {
    format!("resource \"terraform_data\" \"{name}\" {{\n  input = {expression}\n}}\n")
}

/// Declares variables with the default "default", and stores each.
pub fn stores_variables(names: &[&str]) -> String {
    let declare = |name: &&str| {
        format!("variable \"{name}\" {{ default = \"default\" }}\n{}", stores(name, &format!("var.{name}")))
    };
    names.iter().map(declare).collect()
}

/// A state that has a `terraform_data` of each name.
pub fn state_of(names: &[&str]) -> String {
    let resource = |name| {
        json!({
            "mode": "managed", "type": "terraform_data", "name": name,
            "provider": "provider[\"terraform.io/builtin/terraform\"]",
            "instances": [{ "schema_version": 0, "attributes": { "id": name } }],
        })
    };
    let resources: Vec<_> = names.iter().map(resource).collect();
    json!({ "version": 4, "terraform_version": "1.5.0", "lineage": "before", "serial": 3, "resources": resources })
        .to_string()
}

impl Row {
    /// A content of `-> TARGET` stands for a link, and a name that ends in a slash for a directory.
    pub fn file(mut self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.files.push((name.to_owned(), content.as_ref().to_vec()));
        self
    }

    pub fn root(self, path: &'static str) -> Self {
        Self { path, ..self }
    }

    pub fn env(mut self, name: &'static str, value: &'static str) -> Self {
        self.environment.push((name, value));
        self
    }

    pub fn variables(self, json: &'static str) -> Self {
        Self { variables: Some(json), ..self }
    }

    /// A file of variables that is named on the command line, or in `spec.tfVarsFiles`.
    pub fn var_file(mut self, name: &'static str, content: impl AsRef<[u8]>) -> Self {
        self.var_files.push(name);
        self.file(name, content)
    }

    pub fn workspace(self, name: &'static str) -> Self {
        Self { workspace: Some(name), ..self }
    }

    pub fn state(self, names: &[&str]) -> Self {
        Self { state: Some(state_of(names)), ..self }
    }

    pub fn destroy(self) -> Self {
        Self { destroy: true, ..self }
    }

    pub fn only(self, engine: Engine) -> Self {
        Self { engine: Some(engine), ..self }
    }

    pub fn same(self) -> Self {
        self.expect(Expected::Same, Expected::Same)
    }

    pub fn both_fail(self, words: &'static str) -> Self {
        self.expect(Expected::BothFail(words), Expected::BothFail(words))
    }

    pub fn refused(self, words: &'static str) -> Self {
        self.expect(Expected::Refused(words), Expected::Refused(words))
    }

    /// `once` does the same as the engine.
    pub fn refused_in_pod(self, words: &'static str) -> Self {
        self.expect(Expected::Refused(words), Expected::Same)
    }

    pub fn expect(self, in_pod: Expected, in_once: Expected) -> Self {
        Self { in_pod, in_once, ..self }
    }

    pub fn check_out(&self, top: &Path) {
        for (name, content) in &self.files {
            let path = top.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            if name.ends_with('/') {
                fs::create_dir(path).unwrap();
            } else if let Some(target) = content.strip_prefix(b"-> ") {
                symlink(str::from_utf8(target).unwrap(), path).unwrap();
            } else {
                fs::write(&path, content).unwrap();
                let mode = if content.starts_with(b"#!") { 0o755 } else { 0o644 };
                fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
            }
        }
    }
}
