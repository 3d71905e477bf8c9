//! The input is one file: code in either syntax, variables, or the dependency lock file.

use super::keep;
use crate::module::lookups::Lookups;
use crate::module::syntax::{Body, Document};
use crate::module::{File, Module, listings};
use crate::plan::Config;
use crate::providers::{LockFile, without_hashes};

pub fn run(input: &[u8]) -> Option<()> {
    let name = if input.starts_with(b"{") || input.starts_with(b"[") { "main.tf.json" } else { "main.tf" };
    let file = File { name: name.to_owned(), document: Document::of_file(name, input) };
    let is_valid = file.error().is_none();
    Lookups::default().add_file(&file);
    keep(listings::directories(&file, &["json"]));
    Config::default().read("a.b", name, input);
    read_attributes(file.document.body());

    let module = Module { files: vec![file] };
    keep((module.paths(), module.local_calls(), module.encrypts_state()));
    for (kind, labels) in [("locals", 0), ("variable", 1), ("resource", 2)] {
        module.blocks(kind, labels).iter().for_each(|block| read_attributes(block.body));
    }
    if let Some(backend) = module.backend().filter(|_| is_valid) {
        let alone = Document::of_file(name, backend.alone().as_bytes());
        assert_eq!(alone.error, None, "the backend of a valid file is not valid alone");
    }

    let text = String::from_utf8_lossy(input);
    keep((LockFile::parse(&text).checksum_of("a/b/c"), without_hashes(&text, |count| count < 2)));
    is_valid.then_some(())
}

fn read_attributes(body: Body) {
    for (_, value) in body.attributes() {
        keep((value.text(), value.strings(), value.is_collection()));
    }
}
