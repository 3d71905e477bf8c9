//! Inputs that are far larger or deeper than those that a fuzzer makes.

use std::io::Write;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use belay_tfstate::State;
use flate2::write::GzEncoder;
use serde_json::json;
use tar::EntryType;

use crate::fuzz::{SEPARATOR, engine, modules, values};
use crate::module::syntax::Document;
use crate::plan::SavedPlan;
use crate::source::archive::{self, LIMITS, Limits};
use crate::value::Value;

/// Each input takes about a second at most, and would take many minutes if the time grew with its square.
const DEADLINE: Duration = Duration::from_secs(15);

/// The runner's threads have 2 MiB, as in `make fuzz`. Without optimization, the same calls take several times more.
const STACK_BYTES: usize = 16 << 20;

fn in_time<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().stack_size(STACK_BYTES).spawn(move || sender.send(work()).ok()).unwrap();
    receiver.recv_timeout(DEADLINE).unwrap()
}

fn is_read(target: fn(&[u8]) -> Option<()>, input: impl Into<Vec<u8>>) -> bool {
    let input = input.into();
    in_time(move || target(&input)).is_some()
}

#[test]
fn nested_listings_take_linear_time() {
    assert!(is_read(modules::run, format!("a = {}{}", "fileset(".repeat(99_000), ")".repeat(99_000))));
}

#[test]
fn many_archives_on_one_line_take_linear_time() {
    assert!(is_read(modules::run, format!("a = {{ {} }}", "source_dir=1,".repeat(30_000))));
}

#[test]
fn a_long_pattern_takes_linear_time() {
    let code = format!("a = fileset(\"{}\", \"{}\")", "a".repeat(1 << 20), "/".repeat(1 << 20));
    let document = Document::native(code.as_bytes());
    let file = crate::module::File { name: "main.tf".into(), document };
    assert_eq!(in_time(move || crate::module::listings::directories(&file, &[])).len(), 1);
}

#[test]
fn a_long_name_in_json_cannot_label_many_blocks() {
    let error = |name_bytes, blocks| {
        let code =
            json!({"variable": {"a".repeat(name_bytes): vec![json!({}); blocks], "b": vec![1; 10_000]}});
        Document::of_file("main.tf.json", code.to_string().as_bytes()).error.map(|it| it.to_string())
    };
    assert_eq!((error(100_000, 10), error(100, 100_000)), (None, None));
    assert!(error(100_000, 1000).unwrap().contains("limit of 64 MiB"));
}

/// States `bytes` as the unpacked size of each member.
fn plan_that_states(bytes: u32) -> Vec<u8> {
    let mut file = include_bytes!("../../../fuzz/seeds/plans/zip").to_vec();
    for at in 0..file.len() {
        if file[at..].starts_with(b"PK\x01\x02") {
            file[at + 24..][..4].copy_from_slice(&bytes.to_le_bytes());
        }
    }
    file
}

#[test]
fn a_plan_unpacks_to_no_more_than_its_limit_whatever_size_it_states() {
    let refusal =
        |bytes| format!("{:#}", SavedPlan::read(&plan_that_states(bytes)).err().expect("it is read"));
    assert!(refusal(1 << 30).contains("limit of 2 GiB"));
    refusal(10);
}

#[test]
fn a_long_name_in_a_state_cannot_be_copied_for_many_instances() {
    let resource = json!({"mode": "managed", "type": "t", "name": "a".repeat(1 << 20), "instances": vec![json!({}); 300]});
    let state = json!({"version": 4, "resources": [resource]}).to_string();
    assert!(State::parse(state.as_bytes()).err().unwrap().to_string().contains("limit of 256 MiB"));
}

fn two_values(value: &Value) -> Vec<u8> {
    let mut packed = Vec::new();
    rmpv::encode::write_value(&mut packed, value).unwrap();
    [&[], packed.as_slice(), &packed].join(SEPARATOR)
}

#[test]
fn large_maps_are_compared_in_linear_time() {
    let map = Value::Map((0..60_000).map(|key| (key.to_string().into(), Value::Nil)).collect());
    assert!(is_read(values::run, [b"\x12\x07\x0a\x05thing".as_slice(), &two_values(&map)].concat()));
}

#[test]
fn values_of_any_depth_or_stated_length_overflow_nothing() {
    let read = |packed: Vec<u8>| {
        is_read(values::run, [b"\x12\x07\x0a\x05thing".as_slice(), &packed, &packed].join(SEPARATOR))
    };
    for level in [b"\x91".as_slice(), b"\x81\xa1a", b"\x92\xc4\x02[]"] {
        assert!(read([level.repeat(500), vec![1]].concat()));
        assert!(!read([level.repeat(100_000), vec![1]].concat()));
    }
    // A string, bytes, an extension, an array and a map, each of which claims 4 GiB.
    for marker in [0xdb, 0xc6, 0xc9, 0xdd, 0xdf] {
        assert!(!read(vec![marker, 0xff, 0xff, 0xff, 0xff, 0]));
    }
}

#[test]
fn a_diagnostic_may_name_any_line() {
    let snippet = json!({"code": "a\nb", "start_line": u64::MAX});
    let diagnostic = json!({"severity": "error", "summary": "", "snippet": snippet});
    assert!(is_read(
        engine::events,
        json!({"@message": "", "tofu": "1.9.0", "diagnostic": diagnostic}).to_string()
    ));
}

/// Each entry is a name and a link's target, which is empty for a file.
fn refusal_of(entries: impl IntoIterator<Item = (String, String)>, limits: Limits) -> String {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, target) in entries {
        let mut append = |kind, content: &str| {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(0o644);
            header.set_size(content.len() as u64);
            tar.append_data(&mut header, "name", content.as_bytes()).unwrap();
        };
        append(EntryType::GNULongName, &name);
        append(EntryType::GNULongLink, &target);
        append(if target.is_empty() { EntryType::Regular } else { EntryType::Symlink }, "");
    }
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&tar.into_inner().unwrap()).unwrap();
    let archive = gzip.finish().unwrap();
    let root = tempfile::tempdir().unwrap();
    let path = root.path().to_owned();
    format!("{:#}", in_time(move || archive::unpack(&archive, &path, limits).err()).expect("it is unpacked"))
}

#[test]
fn an_archives_names_and_targets_are_no_longer_than_a_path() {
    let long = "a/".repeat(500_000);
    for entry in [("link".to_owned(), long.clone()), (long, String::new())] {
        let refusal = refusal_of([entry], LIMITS);
        assert!(refusal.contains("limit of 4,095 bytes") && refusal.len() < 1000, "{refusal:.200}");
    }
}

#[test]
fn an_archives_long_headers_count_towards_its_size() {
    let entries = (0..100).map(|number| (format!("{}{number}", "./".repeat(1900)), "a".repeat(3800)));
    assert!(refusal_of(entries, Limits { bytes: 100_000, ..LIMITS }).contains("unpacks to more than"));
}

#[test]
fn an_archives_links_cannot_fill_the_memory() {
    let links = (0..17_000).map(|number| (number.to_string(), "a".repeat(4000)));
    assert!(refusal_of(links, LIMITS).contains("limit of 64 MiB"));
}

#[test]
fn an_archives_links_cannot_lead_through_each_other_without_end() {
    let chain =
        (0..1000).map(|number| (number.to_string(), format!("{}{}", "a/../".repeat(800), number + 1)));
    assert!(refusal_of(chain, LIMITS).contains("limit of 1,000,000"));
}
