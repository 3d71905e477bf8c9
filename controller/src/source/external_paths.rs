//! Detects whether a file may read from outside the directories that its module is known to use.
//!
//! Code can compute any path, so this only looks for hints of a path to a parent directory. If unsure, it answers yes.

use std::path::{Path, PathBuf};

use belay_proto::clamp;
use belay_proto::limits::MIB;

/// A longer text is not searched, and so may read anything.
pub const MAX_TEXT_BYTES: u64 = MIB as u64;
const HINTS: [&str; 4] = ["abspath", "dirname", "path.cwd", "/tmp/"];
/// A module from Git may be a branch of this very repository.
const GIT_SOURCES: [&str; 4] = ["\"git::", "\"git@", "\"github.com/", "\"bitbucket.org/"];

/// Markdown and binary files read nothing, and the `..` in `.gitmodules` is part of a URL.
pub fn is_searched(path: &Path, beginning: &[u8]) -> bool {
    let is_markdown = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md"));
    !is_markdown && !path.ends_with(".gitmodules") && !beginning.contains(&0)
}

/// `directory` is the directory of the file that contains `text`.
pub fn escapes_module(text: &str, directory: &Path, used: &[PathBuf]) -> bool {
    // A resource may have a `source` too, which is not a module call.
    let is_a_module = |source: &str| source.starts_with('.') && used.contains(&clamp(directory.join(source)));
    text.lines().filter(|line| !source_in(line).is_some_and(is_a_module)).any(|line| {
        may_reference_outside(line)
            || (GIT_SOURCES.iter().any(|source| line.contains(source)) && !line.contains("ref=v"))
    })
}

pub fn may_reference_outside(text: &str) -> bool {
    // Three dots are HCL's expansion of a list.
    text.split(|character| character != '.').any(|dots| dots.len() == 2)
        || HINTS.iter().any(|hint| text.contains(hint))
}

fn source_in(line: &str) -> Option<&str> {
    let value = line.trim().strip_prefix("source")?.trim_start().strip_prefix('=')?.trim_start();
    Some(value.strip_prefix('"')?.split_once('"')?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_of_a_known_module_may_refer_to_a_parent_directory() {
        let escapes_module =
            |line| escapes_module(line, Path::new("envs/prod"), &["envs/prod".into(), "modules/net".into()]);
        for line in [
            "  source = \"../../modules/net/\" # ours\r\n",
            "source = \"integrations/github\"",
            "source = \"git::https://git.test/net.git?ref=v1.2\"",
            "x = merge(local.all...)",
        ] {
            assert!(!escapes_module(line), "{line}");
        }
        for line in [
            "source = \"../../files/app.zip\"",
            "source = \"git@git.test:infra.git//net\"",
            "x = file(\"${path.module}/../shared.yaml\")",
            "x = trimsuffix(abspath(path.root), \"prod\")",
            "{\"source\": \"git::https://git.test/infra.git\"}",
            "cd .. && make",
        ] {
            assert!(escapes_module(line), "{line}");
        }
    }
}
