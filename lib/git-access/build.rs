const SOURCE: &str = "src/any_user.c";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed={SOURCE}");
    let library = std::path::Path::new(&std::env::var("OUT_DIR")?).join("any_user.so");
    // Only the compiler is taken from `cc`, as its flags are those for a static binary.
    let status = std::process::Command::new(cc::Build::new().try_get_compiler()?.path())
        .args(["-shared", "-fPIC", "-nostdlib", "-fno-stack-protector", "-Os", "-s", SOURCE, "-o"])
        .arg(library)
        .status()?;
    if status.success() { Ok(()) } else { Err(format!("cannot compile {SOURCE}: {status}").into()) }
}
