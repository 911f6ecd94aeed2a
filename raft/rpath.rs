//! Part of the build script of each crate that links RocksDB.

/// Lets binaries find a shared RocksDB in `ROCKSDB_LIB_DIR` without `LD_LIBRARY_PATH`.
pub fn add_rocksdb() {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    println!("cargo::rerun-if-env-changed=ROCKSDB_STATIC");
    if let Ok(dir) = std::env::var("ROCKSDB_LIB_DIR")
        && std::env::var_os("ROCKSDB_STATIC").is_none()
    {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{dir}");
    }
}
