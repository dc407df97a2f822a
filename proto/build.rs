//! Generates the services in pure Rust, so that no protoc is needed.

use std::path::PathBuf;

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=tyto");
    let files = protox::compile(["tyto/v1/ingest.proto", "tyto/v1/fusion.proto", "tyto/v1/history.proto"], ["."])?;
    std::fs::write(PathBuf::from(std::env::var("OUT_DIR")?).join("descriptors.bin"), files.encode_to_vec())?;
    Ok(tonic_prost_build::configure().compile_fds(files)?)
}
