//! `main.tf.tpl`, which becomes `main.tf`.

use std::path::Path;
use std::{fs, io};

use belay_proto::file::Place;
use belay_proto::{File, clamp};
use serde_json::{Map, Value};

pub const TEMPLATE: &str = "main.tf.tpl";
pub const RESULT: &str = "main.tf";

/// What it means if the template prints a missing key.
#[derive(Clone, Copy)]
pub enum MissingKey {
    Refused,
    /// As `<no value>`.
    Printed,
}

/// Returns `None` if there is no template. A template among the `mapped` files replaces the source's, as it will on
/// disk.
pub fn render(
    module_dir: &Path,
    mapped: &[File],
    variables: Option<&[u8]>,
    missing_key: MissingKey,
) -> Result<Option<String>, String> {
    let is_template =
        |file: &&File| file.place() == Place::Module && clamp(&file.path) == Path::new(TEMPLATE);
    let mapped = mapped.iter().rfind(is_template).map(|file| Ok(file.content.to_vec()));
    match mapped.unwrap_or_else(|| fs::read(module_dir.join(TEMPLATE))) {
        Ok(template) => fill_in(&template, variables.unwrap_or(b"{}"), missing_key).map(Some),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(format!("Cannot read {TEMPLATE}: {error}. Make it a file, or remove it.")),
    }
}

fn fill_in(template: &[u8], variables: &[u8], missing_key: MissingKey) -> Result<String, String> {
    let text =
        str::from_utf8(template).map_err(|_| format!("{TEMPLATE} is not UTF-8 text. Save it as that."))?;
    // The parser's own message could quote a value.
    let mut data: Map<String, Value> = serde_json::from_slice(variables).map_err(|_| {
        format!(
            "Cannot give the variables to {TEMPLATE}: one is nested too deeply, or is too large a number."
        )
    })?;
    data.insert("Values".to_owned(), data.get("values").cloned().unwrap_or_default());
    let render = match missing_key {
        MissingKey::Refused => belay_template::render_module_with_all_values,
        MissingKey::Printed => belay_template::render_module,
    };
    render(text.trim_start_matches('\u{feff}'), &data.into())
        .map_err(|error| format!("Cannot render {TEMPLATE}, {error}."))
}

/// For a user's own directory, in which Belay writes no code. Running without the template's resources would destroy
/// them.
pub fn refuse_unrendered(module_dir: &Path) -> Result<(), String> {
    if module_dir.join(TEMPLATE).exists() && !module_dir.join(RESULT).exists() {
        return Err(format!(
            "The folder has {TEMPLATE} and no {RESULT}, and only a run of the controller renders it. Write \
             {RESULT} first."
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::MissingKey::Refused;
    use super::*;

    #[test]
    fn a_template_sees_the_variables_however_it_was_saved() {
        let template = "\u{feff}{{- if\r\n.on -}}\r\n{{ .Values.a }}{{ .values.a }}\r\n{{ end }}";
        assert_eq!(
            fill_in(template.as_bytes(), br#"{"on": true, "values": {"a": 1}}"#, Refused).unwrap(),
            "11\r\n"
        );
        assert!(fill_in(b"\xff\xfe{\0", b"{}", Refused).unwrap_err().contains("not UTF-8"));
    }

    #[test]
    fn absent_values_are_an_error_and_not_an_empty_module() {
        let error = fill_in(b"{{ if .Values.enabled }}code{{ end }}", b"{}", Refused).unwrap_err();
        assert!(error.starts_with("Cannot render main.tf.tpl, line 1: .enabled needs a map"), "{error}");
    }

    #[test]
    fn a_mapped_template_replaces_the_sources() {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(render(dir.path(), &[], None, Refused), Ok(None));
        fs::write(dir.path().join(TEMPLATE), "source").unwrap();
        let file =
            |place: Place| File { place: place.into(), path: TEMPLATE.into(), content: "mapped".into() };
        assert_eq!(render(dir.path(), &[file(Place::Home)], None, Refused).unwrap().unwrap(), "source");
        assert_eq!(render(dir.path(), &[file(Place::Module)], None, Refused).unwrap().unwrap(), "mapped");
    }

    #[test]
    fn a_users_folder_must_have_the_result_beside_the_template() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(TEMPLATE), "").unwrap();
        assert!(refuse_unrendered(dir.path()).unwrap_err().contains("Write main.tf first"));
        fs::write(dir.path().join(RESULT), "").unwrap();
        assert_eq!(refuse_unrendered(dir.path()), Ok(()));
    }
}
