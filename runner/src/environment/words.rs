//! Splits the value of a `TF_CLI_ARGS` variable into options, as the engines do.

/// The engines stop parsing at one of these characters, and silently drop the rest.
const SHELL_OPERATORS: [char; 5] = [';', '&', '|', '<', '>'];

pub struct CliOption {
    /// The name without its dashes.
    pub name: String,
    pub value: Option<String>,
    /// The original text with its quotes, so that the engine parses it in the same way.
    pub written: String,
}

struct Word {
    text: String,
    written: String,
}

impl CliOption {
    /// Whether a boolean option is true.
    pub fn is_on(&self) -> bool {
        self.value.as_deref().is_none_or(|value| ["true", "t", "1"].contains(&value.to_lowercase().as_str()))
    }
}

/// The error quotes nothing, as values can be secret.
pub fn options(text: &str, switches: &[&str]) -> Result<Vec<CliOption>, String> {
    let mut options: Vec<CliOption> = Vec::new();
    for Word { text, written } in words(text)? {
        if let Some(option) = text.strip_prefix('-') {
            let option = option.strip_prefix('-').unwrap_or(option);
            let (name, value) =
                option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)));
            options.push(CliOption { name: name.to_owned(), value: value.map(str::to_owned), written });
            continue;
        }
        let open =
            options.last_mut().filter(|last| last.value.is_none() && !switches.contains(&last.name.as_str()));
        let open = open.ok_or("has a word that is neither an option nor an option's value. Remove it")?;
        open.value = Some(text);
        open.written = format!("{} {written}", open.written);
    }
    Ok(options)
}

fn words(text: &str) -> Result<Vec<Word>, String> {
    let mut words = Vec::new();
    let mut current = None;
    let mut quote = None;
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        if quote.is_none() && character.is_ascii_whitespace() {
            words.extend(current.take());
            continue;
        }
        let word = current.get_or_insert_with(|| Word { text: String::new(), written: String::new() });
        word.written.push(character);
        match (character, quote) {
            ('\\', None | Some('"')) => {
                let escaped = characters.next().ok_or("ends in a backslash. Remove it")?;
                word.written.push(escaped);
                word.text.push(escaped);
            }
            ('"' | '\'', None) => quote = Some(character),
            (_, Some(opening)) if character == opening => quote = None,
            (_, None) if SHELL_OPERATORS.contains(&character) => {
                return Err(format!(
                    "has a {character} outside quotes, where the engine would stop reading. Quote it"
                ));
            }
            _ => word.text.push(character),
        }
    }
    if quote.is_some() {
        return Err("has a quote that is not closed. Close it".to_owned());
    }
    words.extend(current);
    Ok(words)
}
