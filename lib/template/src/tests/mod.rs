//! Each line of the two tables is a template over `data.json`, and the output of Go and Sprig for it.

mod limits;

use serde_json::{Value, json};

use super::*;

fn data() -> Value {
    serde_json::from_str(include_str!("data.json")).unwrap()
}

fn assert_table(table: &str, render: impl Fn(&str) -> Result<String, Error>) {
    let cases = table.lines().map(|line| line.split_once(" => ").unwrap());
    let results = cases.map(|(text, expected)| (text, expected, render(text)));
    let wrong: Vec<_> = results.filter(|(_, expected, result)| result.as_deref() != Ok(expected)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "expected {words:?}: {message}");
}

#[test]
fn templates_render_as_in_go() {
    assert_table(include_str!("language.txt"), |text| render(&text.replace("{{", "${{"), &data()));
    assert_table(include_str!("language.txt"), |text| render_module(text, &data()));
}

#[test]
fn functions_give_the_same_results_as_sprig() {
    assert_table(include_str!("sprig.txt"), |text| render_module(text, &data()));
}

#[test]
fn an_integer_compares_with_a_number_of_the_data() {
    assert_eq!(render("${{ eq .count 3 }} ${{ lt 0 .half }}", &data()).unwrap(), "true true");
}

#[test]
fn a_shared_template_has_neither_plain_braces_nor_sprig() {
    assert_eq!(render("{{ .name }} ${x} $${{ .name }}", &data()).unwrap(), "{{ .name }} ${x} $web");
    assert_refused(render("${{ env `HOME` }}", &data()), "\"env\" is unknown. Only Go's built-in");
}

#[test]
fn a_strict_template_names_the_key_that_is_missing() {
    for text in ["${{ .tags.colour }}", "${{ .colour.x }}", "${{ index .tags `colour` }}"] {
        assert_refused(render_strict(text, &data()), "no key \"colour\"");
    }
    assert_eq!(render_strict("${{ .tags.team }}${{ if .none }}x{{}}${{ end }}", &data()).unwrap(), "blue");
}

#[test]
fn a_mistake_is_reported_with_its_line() {
    for (text, words) in [
        ("{{ .name | toYaml }}", "the function \"toYaml\" is unknown"),
        ("{{ randAlphaNum 4 }}", "the function \"randAlphaNum\" would give another module"),
        ("{{ now }}", "the function \"now\" would give another module"),
        ("{{ end }} more", "this end closes nothing"),
        ("{{ else }} more", "this else belongs to no"),
        ("{{ if 1 }}{{ else }}{{ else }}{{ end }}", "this else belongs to no"),
        ("{{- if .on }}\nmore", "this if has no end"),
        ("{{ .name\n", "{{ has no }}"),
        ("{{ (1 }}", "this is not a valid Go template"),
        ("{{ break }}", "break and continue must be in a range"),
        ("{{ $x = 1 }}", "the variable $x is not declared"),
        ("{{ if .none.enabled }}{{ end }}", ".enabled needs a map before it"),
        ("{{ upper .absent }}", "upper needs a string as argument 1, and got a missing or null value"),
        ("{{ upper }}", "upper takes 1 argument(s), and got 0"),
        ("{{ div 1 0 }}", "div divides by zero"),
        ("{{ fail `set the name` }}", "set the name"),
    ] {
        assert_refused(
            render_module(&format!("{{{{ 1 }}}}\r\n\n{text}"), &data()),
            &format!("line 3: {words}"),
        );
    }
}

#[test]
fn no_error_quotes_the_data() {
    let data = json!({"text": "hunter2(", "number": 424242, "list": ["hunter2"], "map": {"hunter2": 1}});
    let values = [".text", ".number", ".list", ".map"];
    let functions =
        "len index slice printf eq lt call upper repeat b64dec mustFromJson regexMatch dig merge first";
    let pairs = values.iter().flat_map(|one| values.map(|two| format!("{one} {two}")));
    let arguments: Vec<_> = pairs.chain(values.map(String::from)).collect();
    let calls = functions.split(' ').flat_map(|name| arguments.iter().map(move |it| format!("{name} {it}")));
    let others = values.iter().flat_map(|it| [format!("{it}.x"), format!("range {it} }}}}{{{{ end")]);
    let renderings = calls.chain(others).flat_map(|action| {
        let text = format!("{{{{ {action} }}}}");
        [render_module(&text, &data), render_strict(&text.replace("{{", "${{"), &data)]
    });
    let errors: Vec<_> = renderings.filter_map(Result::err).map(|error| error.to_string()).collect();
    assert!(errors.len() > 400, "{}", errors.len());
    assert_eq!(errors.iter().find(|it| it.contains("hunter2") || it.contains("424242")), None);
}

#[test]
fn in_a_document_data_stays_text_and_actions_may_have_quotes() {
    let text = "a \"quote\", \\n, ${x}, ${{ .text }}\nand a line";
    let document =
        json!({"${{ .key }}": ["\"${{ .text }}\"", r#"${{ index . "key" }}"#, 1, null], "plain": "\\"});
    assert_eq!(
        render_json("it", &document, &json!({"text": text, "key": "k\""})).unwrap().document,
        json!({"k\"": [format!("\"{text}\""), "k\"", 1, null], "plain": "\\"})
    );
}

#[test]
fn a_document_is_one_template_as_in_tofu_controller() {
    let document = json!({
        "a": "${{ $name := .name }}line\n ${{- $name }}",
        "b": ["${{ range .zones }}${{ $name }}-${{ . }}", "${{ end }}last"],
    });
    assert_eq!(
        render_json("it", &document, &data()).unwrap().document,
        json!({"a": "line\nweb", "b": ["web-a", "web-b", "web-c", "last"]})
    );
}

#[test]
fn a_mistake_in_a_document_is_reported_with_its_path() {
    for text in ["${{ nope }}", "${{ end }}", "${{ .name", "${{ (1 }}", "${{ print\n(len 1) }}"] {
        let document = json!({"a": "${{\n1 }}", "b": [{"c": text}], "d": "${{ 1 }} }}"});
        assert_refused(render_json("spec.values", &document, &data()), "spec.values.b[0].c: ");
    }
    assert_refused(render_json("it", &json!([["${{ if 0 }}"], "${{ end }}"]), &data()), "no valid JSON");
}

#[test]
fn a_module_may_test_a_missing_key_and_not_print_it() {
    let render = |text: &str| render_module_with_all_values(text, &data());
    for action in
        [".tags.colour", "index .tags `colour`", "printf `%s-a` .colour", ".colour | toString | quote"]
    {
        assert_refused(render(&format!("{{{{ {action} }}}}")), "there is no key \"colour\"");
    }
    assert_refused(render("{{ .none }}"), "a value is missing or null");
    for text in [
        "{{ if .absent }}x{{ else }}a{{ end }}",
        "{{ with .absent.deeper }}{{ . }}{{ else }}a{{ end }}",
        "{{ range .absent }}x{{ end }}a",
        "{{ .absent | default `a` }}",
        "{{ coalesce .absent .none `a` }}",
        "{{ $it := .absent }}{{ or $it `a` }}",
        "{{ eq (toString .absent) `true` | ternary `x` `a` }}",
        "{{ toJson .absent | replace `null` `a` }}",
    ] {
        assert_eq!(render(text).as_deref(), Ok("a"), "{text}");
    }
}
