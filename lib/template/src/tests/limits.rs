use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::{assert_refused, data};
use crate::*;

const TOO_COSTLY: &str = "steps, or handles more than";

fn shared(text: &str) -> Result<String, Error> {
    let data = json!({"large": "<".repeat(1 << 20), "list": vec![0; 10_000], "deep": {"a": {}}});
    render(&text.replace("{{", "${{"), &data)
}

#[test]
fn nesting_and_recursion_are_bounded() {
    let nested = |open: &str, close: &str, depth| format!("{}1{}", open.repeat(depth), close.repeat(depth));
    let brackets = |depth| format!("{{{{ {} }}}}", nested("(print ", ")", depth));
    assert_eq!(shared(&nested("{{ range 1 }}", "{{ end }}", 90)).unwrap(), "1");
    assert_eq!(shared(&brackets(90)).unwrap(), "1");
    assert_refused(shared(&nested("{{ if 1 }}", "{{ end }}", 2000)), "nested more than 90 deep");
    assert_refused(shared(&format!("{{{{ if 0 }}}}{}", "{{else if 0}}".repeat(4000))), "more than 90 deep");
    assert_refused(shared(&brackets(4000)), "nesting depth exceeded");
    for body in [String::new(), brackets(90)] {
        let text = [r#"{{ block "t" . }}"#, &body, r#"{{ range 1 }}{{ template "t" }}{{ end }}{{ end }}"#];
        assert_refused(shared(&text.concat()), "nested more than 150 deep");
    }
}

#[test]
fn time_and_memory_are_bounded() {
    let branching = r#"{{ block "t" "123456789012345678901234567890123456789012345" }}{{ with slice . 1 }}
        {{- template "t" . }}{{ template "t" . }}{{ end }}{{ end }}"#;
    for text in [
        "{{ range 1000000000 }}{{ end }}",
        "{{ range .list }}{{ range $.list }}{{ end }}{{ end }}",
        "{{ $x := `a` }}{{ range 60 }}{{ $x = print $x $x }}{{ end }}",
        "{{ range 100 }}{{ $x := eq $.large $.large }}{{ end }}",
        "{{ range 100 }}{{ $x := slice $.list 1 }}{{ end }}",
        "{{ js (js (js .large)) }}",
        "{{ printf `%9999v` .list }}",
        "{{ printf `%[1]s%[1]s%[1]s%[1]s%[1]s%[1]s%[1]s%[1]s` .large }}",
        branching,
    ] {
        assert_refused(shared(text), TOO_COSTLY);
    }
    for text in ["{{ printf `%999999999d` 1 }}", "{{ printf `%.*f` 999999999 1.0 }}"] {
        assert_refused(shared(text), "at most 10000");
    }
    assert_refused(shared("{{ .large }}{{ .large }}!"), "result is larger than 2 MiB");
    assert_refused(shared(&"x".repeat(3 << 20)), "template is larger than 2 MiB");
    assert_refused(shared(&"{{ 1 }}".repeat(10_000)), "more than 64 KiB");
}

#[test]
fn an_ordinary_template_over_large_data_fits_the_budget() {
    assert_eq!(shared("{{ printf `%s!` .large }}").unwrap().len(), (1 << 20) + 1);
    let each = "{{ range $i, $_ := .list }}{{ if eq (index $.list $i) 0 }}.{{ end }}{{ end }}";
    assert_eq!(shared(each).unwrap().len(), 10_000);
}

#[test]
fn the_strings_of_a_document_share_one_budget() {
    let document = |count| json!(vec!["${{ range 100000 }}${{ end }}"; count]);
    assert_eq!(render_json("it", &document(1), &data()).unwrap().document, json!([""]));
    assert_refused(render_json("it", &document(3), &data()), TOO_COSTLY);
}

#[test]
fn a_module_cannot_crash_its_runner() {
    let module = |text| render_module(text, &data());
    for text in ["{{ repeat 999999999999 `a` }}", "{{ indent 999999999999 `a` }}", "{{ until 999999999999 }}"]
    {
        assert_refused(module(text), TOO_COSTLY);
    }
    for text in [
        "{{ $x := 1 }}{{ range 100000 }}{{ $x = list $x }}{{ end }}",
        "{{ set .tags `self` .tags }}",
        "{{ $x := .tags }}{{ range 50000 }}{{ $x = (set $x `next` dict).next }}{{ end }}{{ toJson .tags }}",
    ] {
        assert_refused(module(text), "nested more than 150 deep");
    }
    assert_eq!(module("{{ len (merge .nested .nested) }}").unwrap(), "2");
}

/// In each template, a call does far more work than its arguments have bytes.
#[test]
fn a_function_is_charged_for_work_that_grows_faster_than_its_arguments() {
    // Leaves 8 MiB of the budget, so that the test is quick.
    let spend = "{{ $s := repeat 1048576 `a` }}{{ range 246 }}{{ $_ := len $s }}{{ end }}";
    let render = |text: &str| render_module(&[spend, text].concat(), &data());
    assert_eq!(render("{{ range 300 }}{{ $_ := regexMatch `(?i)^[a-z]{1,63}$` `a` }}{{ end }}").unwrap(), "");
    let many = " 1".repeat(4000);
    let passed = [
        "{{ $_ := fromJson (cat `[` (repeat 20000 `{\"\":1},`) `1]`) }}",
        "{{ $_ := uniq (splitList `,` (join (print `,` (repeat 200 `a`)) (until 2000))) }}",
        &format!("{{{{ $_ := without (until 3000){many} }}}}"),
        &format!("{{{{ $_ := omit (split `` (repeat 3000 `a`)){many} }}}}"),
        "{{ $_ := regexMatch `\\pL{100}` `a` }}",
        "{{ $_ := regexMatch (repeat 40 `(?i)[\\s\\S]`) `a` }}",
        "{{ $_ := regexMatch `[ab]*a[ab]{900}c` (repeat 300000 `a`) }}",
        "{{ $_ := toJson (repeat 800000 `<`) }}",
        "{{ $_ := quote (repeat 900000 \"\\x01\") }}",
        "{{ $_ := regexReplaceAll `a` (repeat 100000 `a`) `` }}",
    ];
    let is_refused = |text: &&str| render(text).is_err_and(|error| error.to_string().contains(TOO_COSTLY));
    let passed: Vec<_> =
        passed.into_iter().filter(|it| !is_refused(it)).map(|it| format!("{it:.60}")).collect();
    assert!(passed.is_empty(), "{passed:#?}");
}

#[test]
fn a_pattern_has_a_limit() {
    assert_refused(render_module("{{ regexMatch (repeat 20000 `a`) `a` }}", &data()), "at most 16 KiB");
}

#[test]
fn trimming_takes_linear_time() {
    let started = std::time::Instant::now();
    let text = "{{ trimAll (print (repeat 1000000 `b`) `a`) (repeat 1000000 `a`) }}";
    assert_eq!(render_module(text, &data()).unwrap(), "");
    assert!(started.elapsed().as_secs() < 15);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    /// The text after a template that renders must be there: the parser stops early at what it takes for an end.
    #[test]
    fn no_text_panics_or_is_cut_short(
        text in r#"(\{\{(- )?(if |else|else if |end|range |define "t"|printf "%|/\*)?([ .$(),|'"`\\%*é0-9a-fx_\[\]-]|\*/|:=|\.big|\.odd){0,5}( -)?\}\}|é ){1,5}"#
    ) {
        match render_module(&format!("{text}!"), &data()) {
            Ok(rendered) => prop_assert!(rendered.ends_with('!'), "{rendered}"),
            Err(error) => prop_assert!(!error.to_string().contains("crashed")),
        }
    }
}
