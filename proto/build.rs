const PROTO: &str = "belay/runner/v1/runner.proto";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed={PROTO}");
    tonic_prost_build::configure()
        .bytes(".")
        // These hold secrets, so they get a `Debug` that shows nothing.
        .skip_debug([
            ".belay.runner.v1.File",
            ".belay.runner.v1.PlanReport",
            ".belay.runner.v1.ReviewRequest",
            ".belay.runner.v1.RunSpec",
            ".belay.runner.v1.SchemaCache",
            ".belay.runner.v1.OwnBackend",
            ".belay.runner.v1.BackendSetting",
            ".belay.runner.v1.HttpsCredentials",
            ".belay.runner.v1.SshCredentials",
        ])
        .compile_fds(protox::compile([PROTO], ["."])?)?;
    Ok(())
}
