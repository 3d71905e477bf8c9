"""Lints for the structure of the Rust workspace, which `make lint` runs."""
