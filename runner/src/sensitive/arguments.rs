//! The variables that the `TF_CLI_ARGS` environment variables give to the engine.

use crate::environment::{CliOption, split_options};

/// The environment variables of the commands that take input variables in a run.
const SETTINGS: [&str; 5] =
    ["TF_CLI_ARGS", "TF_CLI_ARGS_init", "TF_CLI_ARGS_plan", "TF_CLI_ARGS_apply", "TF_CLI_ARGS_destroy"];

#[derive(Debug, PartialEq, Eq)]
pub enum Given {
    Value { name: String, text: String },
    File(String),
}

pub fn from_environment() -> Vec<Given> {
    SETTINGS.iter().filter_map(std::env::var_os).flat_map(|it| parse(&it.to_string_lossy())).collect()
}

/// A run refuses arguments that cannot be split.
fn parse(arguments: &str) -> Vec<Given> {
    let given = |CliOption { name, value, .. }| match name.as_str() {
        "var-file" => value.map(Given::File),
        "var" => {
            value?.split_once('=').map(|(name, text)| Given::Value { name: name.into(), text: text.into() })
        }
        _ => None,
    };
    split_options(arguments).unwrap_or_default().into_iter().filter_map(given).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_may_have_its_argument_attached_or_after_it() {
        let value = |name: &str, text: &str| Given::Value { name: name.into(), text: text.into() };
        assert_eq!(
            parse(r#"-lock=false -var 'a=b c' --var="d=e=f" -var-file=one -var-file two"#),
            [value("a", "b c"), value("d", "e=f"), Given::File("one".into()), Given::File("two".into())]
        );
    }
}
