use std::process::Command;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};

use super::*;

/// Text that would be a block, or open or close something, if it were code.
const DECOYS: [&str; 16] = [
    "}",
    "{",
    ")]",
    "#",
    "//",
    "/*",
    "<<EOT",
    "$${",
    "%%{",
    "$$${",
    "$ ",
    "% ",
    "é",
    "'",
    " EOT ",
    "output x {}",
];

fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

fn decoy() -> impl Strategy<Value = String> + Clone {
    prop::sample::select(&DECOYS[..]).prop_map(str::to_owned)
}

fn any_of(texts: &'static [&'static str]) -> impl Strategy<Value = String> + Clone {
    prop::sample::select(texts).prop_map(str::to_owned)
}

fn joined(part: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    prop::collection::vec(part, 0..4).prop_map(|parts| parts.concat())
}

/// It ends a line. `\x01` stands for a byte that is not UTF-8.
fn comment() -> impl Strategy<Value = String> {
    let text = joined(prop_oneof![decoy(), any_of(&["\"", "${", "\\", "\x01"])]);
    (0..4, text).prop_map(|(form, text)| match form {
        0 => format!(" # {text}\n"),
        1 => format!(" // {text}\n"),
        2 => format!(" /* {}\noutput y {{}}\n*/\n", text.replace('*', "* ")),
        _ => "\n".to_owned(),
    })
}

/// An expression that the engine accepts, and that evaluates to a string.
fn expression() -> impl Strategy<Value = String> {
    any_of(&["\"a\"", "\"$\"", "\"%\"", "\"\\\\\"", "(1 <2 ? \"a\" : \"b\")"]).prop_recursive(
        4,
        24,
        3,
        |inner| {
            let sequence = (0..3, inner.clone()).prop_map(|(form, inner)| match form {
                0 => format!("${{{inner}}}"),
                1 => format!("${{~ {inner} ~}}"),
                _ => format!("%{{ if {inner} != \"\" }}x%{{ endif }}"),
            });
            let quoted = joined(prop_oneof![decoy(), sequence.clone(), any_of(&["\\\"", "\\\\", "\\u0022"])]);
            let lines = any_of(&[
                "\"",
                "\\",
                "\n",
                "x$\n",
                "\nEND2\n",
                "\n${\"a\"}END\n",
                "\nEND x\n",
                "\noutput z {}\n",
            ]);
            let heredoc =
                (any_of(&["", "-"]), joined(prop_oneof![decoy(), sequence, lines]), any_of(&["", " \t"]));
            prop_oneof![
                quoted.prop_map(|text| format!("\"{text}\"")),
                heredoc.prop_map(|(dash, text, space)| format!("(<<{dash}END\n{text}\n{space}END{space}\n)")),
                (inner.clone(), comment()).prop_map(|(a, comment)| format!("[{comment}{a},{comment}][0]")),
                inner.clone().prop_map(|a| format!("{{\n k = 1\n \"k\" : {a}\n}}.k")),
                inner.prop_map(|a| format!(
                    "{{\n for k in [\"k\"] : k =>\n k == \"\" ?\n \"b\" :\n {a}\n}}[\"k\"]"
                )),
            ]
        },
    )
}

/// A file with the blocks `output "PREFIX_0"`, `"PREFIX_1"` and so on, and the number of blocks.
fn file() -> impl Strategy<Value = (Vec<u8>, usize)> {
    let blocks = prop::collection::vec((expression(), comment(), any::<bool>()), 1..4);
    (blocks, any_of(&["", "\u{feff}"]), any_of(&["\n", "\r\n"])).prop_map(|(blocks, mark, line_end)| {
        let block = |(index, (value, comment, is_one_line)): (usize, &(String, String, bool))| {
            if *is_one_line {
                format!("output PREFIX_{index} {{ value = {value} }}{comment}")
            } else {
                format!("output /* {{ */ \"PREFIX_{index}\" {{{comment}  value = {value}{comment}}}\n")
            }
        };
        let text = mark + &blocks.iter().enumerate().map(block).collect::<String>().replace('\n', &line_end);
        (text.bytes().map(|byte| if byte == 1 { 0xe9 } else { byte }).collect(), blocks.len())
    })
}

fn outputs(bytes: &[u8]) -> Vec<String> {
    let document = Document::native(bytes);
    assert_eq!(document.error, None, "{}", document.text);
    let blocks = document.body().blocks("output", 1);
    assert!(blocks.iter().all(|block| block.body.attributes().len() == 1), "{}", document.text);
    blocks.iter().map(|block| block.first_label().to_owned()).collect()
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn blocks_are_found_whatever_strings_and_comments_hold((bytes, count) in file()) {
        prop_assert_eq!(outputs(&bytes), (0..count).map(|index| format!("PREFIX_{index}")).collect::<Vec<_>>());
    }

    #[test]
    fn a_damaged_file_causes_no_panic((bytes, _) in file(), cut: prop::sample::Index, byte: u8) {
        let (start, end) = bytes.split_at(cut.index(bytes.len()));
        for damaged in [start, end, &[start, &[byte], end].concat()] {
            for document in [Document::native(damaged), Document::of_file("a.json", damaged)] {
                for block in document.body().blocks("output", 1) {
                    block.body.attributes().iter().for_each(|(_, value)| drop((value.strings(), value.text())));
                }
            }
        }
    }
}

#[test]
fn both_engines_find_the_same_blocks() {
    let dir = tempfile::tempdir().unwrap();
    let mut runner = TestRunner::new(config());
    let mut expected = Vec::new();
    for number in 0..300 {
        let (mut bytes, _) = file().new_tree(&mut runner).unwrap().current();
        while let Some(at) = bytes.windows(6).position(|word| word == b"PREFIX") {
            bytes.splice(at..at + 6, format!("file{number}").into_bytes());
        }
        expected.extend(outputs(&bytes));
        std::fs::write(dir.path().join(format!("{number}.tf")), bytes).unwrap();
    }
    expected.sort();
    for engine in ["tofu", "terraform"] {
        let mut apply = Command::new(engine);
        apply.args(["apply", "-auto-approve", "-no-color"]).current_dir(&dir).env("CHECKPOINT_DISABLE", "1");
        let output = apply.output().expect("`make test-unit` provides the engines");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let state_file = dir.path().join("terraform.tfstate");
        let state: serde_json::Value = serde_json::from_slice(&std::fs::read(&state_file).unwrap()).unwrap();
        assert_eq!(state["outputs"].as_object().unwrap().keys().cloned().collect::<Vec<_>>(), expected);
        std::fs::remove_file(state_file).unwrap();
    }
}

#[test]
fn what_cannot_be_read_is_named_by_its_line() {
    for (text, expected) in [
        ("a {}\nb {\n  c = 1\n", "line 2: a bracket, string or heredoc is not closed"),
        ("a = <<EOT\nb {}\n", "line 1: a bracket, string or heredoc is not closed"),
        ("\na = \"b\nc {}", "line 2: a string is not closed"),
        ("a /* b", "line 1: a comment is not closed"),
        ("a = [1)", "line 1: a closing bracket matches no opening one"),
        ("a {\n  b\n}", "line 2: this is neither a block nor an attribute"),
        ("a =\n1", "line 1: an attribute has no value"),
    ] {
        assert_eq!(Document::native(text.as_bytes()).error.unwrap().to_string(), expected, "{text}");
    }
    assert_eq!(
        Document::of_file("a.json", b"{\n,}").error.unwrap().to_string(),
        "line 2: it is not valid JSON"
    );
}

#[test]
fn deep_nesting_overflows_no_stack() {
    for (start, open, close) in [("", "b {\n", "}\n"), ("a = ", "[", "]"), ("a = ", "\"${", "}\"")] {
        let nested = |depth| format!("{start}{}{}\nlast {{}}", open.repeat(depth), close.repeat(depth));
        assert_eq!(Document::native(nested(50_000).as_bytes()).body().blocks("last", 0).len(), 1);
        assert!(Document::native(nested(100_001).as_bytes()).error.unwrap().cause.contains("limit"));
    }
    let json = format!(r#"{{"a": {}"deep"{}, "last": {{}}}}"#, "[".repeat(200_000), "]".repeat(200_000));
    let document = Document::of_file("a.json", json.as_bytes());
    assert_eq!(document.body().attribute("a").unwrap().strings(), ["deep"]);
    assert_eq!(document.body().blocks("last", 0).len(), 1);
}

#[test]
fn a_value_gives_its_text_only_if_nothing_must_be_computed() {
    for (source, text) in [(r#""a\"$${b}""#, Some("a\"${b}")), ("(true)", Some("true")), ("t.n", Some("t.n"))]
    {
        assert_eq!(Value::Native(source).text().as_deref(), text);
    }
    for source in ["!true", "f(a)", "\"${a}\"", "[a]"] {
        assert_eq!(Value::Native(source).text(), None, "{source}");
    }
    let strings =
        Value::Native("{ \"key\" = a ?\n \"b\" : \"c${\"d\"}\", \"key\": <<-E\n \\n\n f\n E\n}").strings();
    assert_eq!(strings, ["b", "c", "d", " \\n\n f\n"]);
}
