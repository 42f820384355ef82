//! Compiles the interface with `protox`, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    // With the comments, so that reflection serves the documentation too.
    compiler.include_source_info(true).open_file("sealstone/v1/sealstone.proto")?;
    let descriptors = Path::new(&env::var("OUT_DIR")?).join("descriptors.bin");
    fs::write(descriptors, compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure()
        .build_transport(false)
        .skip_debug([".sealstone.v1.UnsealRequest", ".sealstone.v1.RotateKeyRequest"])
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
