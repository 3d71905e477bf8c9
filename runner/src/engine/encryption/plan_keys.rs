//! Settings that encrypt a state with the method for plans, for a module that encrypts only its plans.

use serde_json::{Value as Json, json};

use super::scratch::encryption_blocks;
use crate::module::Module;
use crate::module::syntax::{Body, Document, Value};

/// Far more than a rotation of keys needs.
const MAX_FALLBACKS: usize = 16;

/// `settings` is the user's value of `TF_ENCRYPTION`, which overrides the module's. Returns a new value for it, or
/// `None` if plans have no method.
pub fn use_for_state(module: &Module, settings: &str) -> Option<String> {
    let is_json = settings.trim_start().starts_with('{');
    let users = Document::of_file(if is_json { "settings.json" } else { "settings" }, settings.as_bytes());
    let in_code = module.files.iter().flat_map(|file| encryption_blocks(&file.document));
    let plans: Vec<Body> = in_code
        .map(|block| block.body)
        .chain([users.body()])
        .flat_map(|body| body.blocks("plan", 0))
        .map(|block| block.body)
        .collect();
    let mut methods = vec![plans.iter().rev().find_map(|plan| method_in(*plan))?];
    let first_fallback = plans.iter().rev().find_map(|plan| fallback_in(*plan));
    let fallbacks = std::iter::successors(first_fallback, |fallback| fallback_in(*fallback));
    methods.extend(fallbacks.take(MAX_FALLBACKS).filter_map(method_in));

    if is_json {
        let blocks = methods.iter().rev().fold(None, |fallback, method| match fallback {
            Some(fallback) => Some(json!({ "method": method, "fallback": fallback })),
            None => Some(json!({ "method": method })),
        });
        let mut settings: Json = serde_json::from_str(settings).ok()?;
        settings.as_object_mut()?.insert("state".to_owned(), blocks?);
        return Some(settings.to_string());
    }
    let opened: Vec<String> = methods.iter().map(|method| format!("{{\nmethod = {method}\n")).collect();
    let theirs = users.without(users.body().spans_of("state"));
    Some(format!("{theirs}\nstate {}{}", opened.join("fallback "), "}\n".repeat(methods.len())))
}

fn method_in(target: Body) -> Option<String> {
    match target.attribute("method")? {
        Value::Native(expression) => Some(expression.trim().to_owned()),
        json => Some(json.text()?.trim_start_matches("${").trim_end_matches('}').to_owned()),
    }
}

fn fallback_in(target: Body) -> Option<Body> {
    Some(target.blocks("fallback", 0).pop()?.body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_overrides_the_method_and_the_modules_fallback_stays() {
        let code = "terraform {\nencryption {\nplan {\nmethod = method.a.code\nfallback { method = method.a.old }\n}\n}\n}\n";
        let module = Module::of(&[("main.tf", code)]);
        assert_eq!(
            use_for_state(&module, "state { method = method.unencrypted.it }\n").unwrap(),
            "\nstate {\nmethod = method.a.code\nfallback {\nmethod = method.a.old\n}\n}\n"
        );
        let settings = use_for_state(&module, r#"{"plan": {"method": "${method.a.env}"}}"#).unwrap();
        assert_eq!(
            serde_json::from_str::<Json>(&settings).unwrap()["state"],
            json!({"method": "method.a.env", "fallback": {"method": "method.a.old"}})
        );
        assert_eq!(use_for_state(&Module::of(&[("main.tf", "")]), ""), None);
    }
}
