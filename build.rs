//! Generates the control plane's code from `proto/`, with no need for protoc.

use std::{env, error::Error, fs, path::PathBuf};

const FILES: [&str; 4] = ["access.proto", "messages.proto", "node.proto", "topology.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_source_info(true).include_imports(true).open_files(FILES)?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".")
        .btree_map(".")
        .skip_debug([".leveret.v1.Credentials"])
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
