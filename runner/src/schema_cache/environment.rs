//! What a provider's answers can depend on, besides its package and the request.
//!
//! The environment can change a schema too: the plugin SDK makes a required argument optional if a variable supplies it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sha2::{Digest, Sha256};

/// These differ between pods or between the commands of one run, and are not meant for a provider.
const IGNORED: [&str; 11] = [
    "_",
    "HOSTNAME",
    "OLDPWD",
    "POD_NAME",
    "PWD",
    "SHLVL",
    "TF_CLI_CONFIG_FILE",
    "TF_DATA_DIR",
    "TF_ENCRYPTION",
    "TF_WORKSPACE",
    "TMPDIR",
];
const IGNORED_PREFIXES: [&str; 4] = ["BELAY_", "PLUGIN_", "TF_CLI_ARGS", "TF_VAR_"];

/// These differ between the jobs of a CI system. Only a provider that a user has listed may read them.
const PREFIXES_OF_CI: [&str; 10] = [
    "ACTIONS_",
    "BUILD_",
    "BUILDKITE_",
    "CI_",
    "CIRCLE_",
    "GITHUB_",
    "GITLAB_",
    "INVOCATION_ID",
    "JOB_",
    "RUNNER_",
];

/// Of `program` as this process would start it, in hex. A lock file has the hashes of several builds, so the platform
/// and the size say which of them this is.
pub fn checksum_of_process(source: &str, program: &Path) -> String {
    let size = program.metadata().map_or(0, |file| file.len());
    checksum(source, &format!("{} {size}", std::env::consts::ARCH), std::env::vars_os())
}

fn checksum(source: &str, build: &str, variables: impl Iterator<Item = (OsString, OsString)>) -> String {
    let of_ci = if super::providers::is_known(source) { &PREFIXES_OF_CI[..] } else { &[] };
    let is_ignored = |name: &str| {
        IGNORED.contains(&name) || IGNORED_PREFIXES.iter().chain(of_ci).any(|it| name.starts_with(it))
    };
    let variables: BTreeMap<_, _> =
        variables.filter(|(name, _)| !name.to_str().is_some_and(is_ignored)).collect();
    let mut sum = Sha256::new_with_prefix(build);
    for (name, value) in variables {
        sum.update([b"\0", name.as_bytes(), b"=", value.as_bytes()].concat());
    }
    hex::encode(sum.finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(variables: &[(&str, &str)]) -> String {
        of_provider("registry.terraform.io/integrations/github", variables)
    }

    fn of_provider(source: &str, variables: &[(&str, &str)]) -> String {
        checksum(source, "", variables.iter().map(|(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn the_variables_of_a_ci_job_count_only_for_a_provider_that_a_user_has_listed() {
        let (aws, job) = ("registry.terraform.io/hashicorp/aws", [("GITHUB_RUN_ID", "1")]);
        assert_eq!(of_provider(aws, &job), of_provider(aws, &[]));
        assert_ne!(of(&job), of(&[]));
    }

    #[test]
    fn only_the_variables_of_one_pod_or_command_are_ignored() {
        let base = of(&[("A", "1"), ("B", "2")]);
        assert_eq!(base, of(&[("B", "2"), ("POD_NAME", "x"), ("TF_CLI_ARGS_plan", "-x"), ("A", "1")]));
        assert_ne!(base, of(&[("A", "1"), ("B", "3")]));
        assert_ne!(base, of(&[("A", "1"), ("B", "2"), ("AWS_REGION", "")]));
        assert_ne!(base, of(&[("A", "1B=2")]));
    }
}
