//! The input is a template: a JSON document or a text with `${{ }}`, or else a module's `main.tf.tpl`.

use std::sync::LazyLock;

use serde_json::{Value as Json, json};

use super::keep;

static DATA: LazyLock<Json> = LazyLock::new(|| {
    json!({
        "name": "web", "count": 3, "half": 0.5, "big": 123_456_789_012_u64, "on": true, "none": null,
        "odd": "<a href=\"x\">&é\t", "zones": ["a", "b", "c"], "tags": {"team": "blue", "cost-centre": 7},
        "nested": {"inner": {"kept": 1, "zero": 0}, "list": [1, null, {}]}
    })
});

pub fn run(input: &[u8]) -> Option<()> {
    let text = String::from_utf8_lossy(input);
    if let Ok(document) = serde_json::from_str(&text) {
        return belay_template::render_json("values", &document, &DATA).ok().map(keep);
    }
    let rendered = if text.contains("${{") {
        belay_template::render_strict(&text, &DATA).or_else(|_| belay_template::render(&text, &DATA))
    } else {
        belay_template::render_module(&text, &DATA)
    };
    rendered.ok().map(keep)
}
