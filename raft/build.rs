//! Compiles the schema with protox, so that building needs no `protoc`.

mod rpath;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    rpath::add_rocksdb();
    println!("cargo::rerun-if-changed=schema");
    println!("cargo::rustc-check-cfg=cfg(tokio_unstable)");
    let schema = protox::compile(["raft.proto"], ["schema"])?;
    tonic_prost_build::configure().bytes(".").btree_map(".").build_transport(false).compile_fds(schema)?;
    Ok(())
}
