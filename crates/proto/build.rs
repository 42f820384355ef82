//! Compiles Sealstone's interface and etcd's with `protox`, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    compile(&["sealstone/v1/sealstone.proto", "sealstone/v1/cluster.proto"], "descriptors.bin")?;
    compile(&["etcdserverpb/etcd.proto"], "etcd-descriptors.bin")
}

/// Generates the code for the files `protos`, and writes their descriptors to the file `descriptors`.
fn compile(protos: &[&str], descriptors: &str) -> Result<(), Box<dyn Error>> {
    let mut compiler = protox::Compiler::new(["proto"])?;
    // The comments are kept, so that reflection serves the documentation too.
    compiler.include_source_info(true).open_files(protos)?;

    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join(descriptors), compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure()
        .build_transport(false)
        // These requests hold secret keys, which must never be printed.
        .skip_debug([
            ".sealstone.v1.UnsealRequest",
            ".sealstone.v1.AdmitRequest",
            ".sealstone.v1.SetPolicyRequest",
            ".sealstone.v1.RotateKeyRequest",
            ".sealstone.v1.StepKeyRequest",
        ])
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
