"""Each lint must find a planted violation."""

import tempfile
import unittest
from pathlib import Path

from . import cycles, dependencies

CYCLE = ["import cycle: a.rs uses b, b/mod.rs uses a"]


def cycles_with(files: dict[str, str]) -> list[str]:
    """Lints a crate in which `a` uses `b`, with `files` added or replaced."""
    crate = {"lib.rs": "mod a; mod b; mod c;", "a.rs": "use crate::b::B;", "b/mod.rs": "", "c.rs": "", **files}
    with tempfile.TemporaryDirectory() as directory:
        for name, text in crate.items():
            file = Path(directory, name)
            file.parent.mkdir(exist_ok=True)
            file.write_text(text)
        return cycles.violations(Path(directory))


class CycleTest(unittest.TestCase):
    def test_each_form_of_path_closes_a_cycle(self) -> None:
        for text in [
            "use crate::a::A;",
            "use super::a;",
            "use crate::{\n    c::{C, D as E},\n    a::*,\n};",
            "fn f<'x>(x: &'x str) -> char { crate::a::f::<u8>(x); '\"' }",
            "mod inner { use super::super::a::A; }",
            "#[cfg(test)] mod tests;\nuse crate::a::A;",
            "struct B { #[cfg(test)] test: u8, a: crate::a::A }",
        ]:
            with self.subTest(text):
                self.assertEqual(cycles_with({"b/mod.rs": text}), CYCLE)

    def test_a_longer_cycle_is_found_through_a_nested_file(self) -> None:
        files = {"b/mod.rs": "mod inner;", "b/inner.rs": "use super::super::c;", "c.rs": "use crate::a;"}
        self.assertEqual(cycles_with(files), ["import cycle: a.rs uses b, b/inner.rs uses c, c.rs uses a"])

    def test_a_reexport_counts_as_its_module(self) -> None:
        files = {"lib.rs": "mod a; mod b; pub use self::a::A;", "b/mod.rs": "use crate::A;"}
        self.assertEqual(cycles_with(files), CYCLE)

    def test_comments_strings_and_test_code_are_ignored(self) -> None:
        for text in [
            "// crate::a\n/* crate::a */",
            'const B: [&str; 2] = ["\\" crate::a", r#"" crate::a"#];',
            "#[cfg(test)]\nmod tests { fn f() {} use crate::a; }",
            "#[cfg(test)]\nfn f<K, V>() { crate::a::f() }",
            "#[cfg(test)]\nmod tests;",
            "mod inner { use super::a; }",
        ]:
            with self.subTest(text):
                self.assertEqual(cycles_with({"b/mod.rs": text, "b/tests.rs": "use crate::a;"}), [])


def violations_with(*edges: tuple[str, str]) -> list[str]:
    """Lints a workspace whose only dependencies are `edges`."""
    directories = {
        "belay-api": "controller/api",
        "belay-cli": "cli",
        "belay-controller": "controller",
        "belay-core": "controller/core",
        "belay-proto": "proto",
        "belay-store": "controller/store",
        "belay-template": "lib/template",
        "belay-tfstate": "lib/tfstate",
    }
    workspace = {
        name: dependencies.Crate(Path(directory), frozenset(used for user, used in edges if user == name))
        for name, directory in directories.items()
    }
    return dependencies.violations(workspace)


class DependencyTest(unittest.TestCase):
    def test_each_banned_dependency_is_found(self) -> None:
        for user, used in [
            ("belay-core", "tokio"),
            ("belay-core", "reqwest"),
            ("belay-core", "uuid"),
            ("belay-core", "belay-store"),
            ("belay-store", "belay-controller"),
            ("belay-cli", "belay-core"),
            ("belay-tfstate", "belay-api"),
        ]:
            with self.subTest(user=user, used=used):
                [violation] = violations_with((user, used))
                self.assertIn(f"{user} must not depend on {used}", violation)

    def test_an_indirect_dependency_is_found(self) -> None:
        found = violations_with(("belay-cli", "belay-api"), ("belay-api", "belay-core"))
        self.assertEqual(found, ["belay-cli must not depend on belay-core"])

    def test_allowed_dependencies_pass(self) -> None:
        edges = [("belay-core", "kube"), ("belay-tfstate", "belay-proto"), ("belay-tfstate", "belay-template")]
        self.assertEqual(violations_with(*edges), [])
