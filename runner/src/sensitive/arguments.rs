//! The variables that `TF_CLI_ARGS` and its like give to the engine.

/// Those of the commands that take variables in a run.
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

fn parse(arguments: &str) -> Vec<Given> {
    let mut words = shlex::Shlex::new(arguments);
    let mut given = Vec::new();
    while let Some(word) = words.next() {
        let (option, attached) = word.split_once('=').map_or((&*word, None), |(it, rest)| (it, Some(rest)));
        let mut argument = || attached.map(str::to_owned).or_else(|| words.next()).unwrap_or_default();
        match option {
            "-var-file" | "--var-file" => given.push(Given::File(argument())),
            "-var" | "--var" => given.extend(
                argument()
                    .split_once('=')
                    .map(|(name, text)| Given::Value { name: name.into(), text: text.into() }),
            ),
            _ => {}
        }
    }
    given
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
