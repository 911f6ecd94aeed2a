# shellcheck shell=bash
# Shared by the build scripts: where the toolchain and RocksDB are.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# The version that the locked librocksdb-sys binds, as in "0.19.0+11.8.1".
rocksdb_version=$(sed -n '/^name = "librocksdb-sys"$/ { n; s/.*+\(.*\)"/\1/p; }' Cargo.lock)
rocksdb_shared=${XDG_CACHE_HOME:-$HOME/.cache}/muster/rocksdb-$rocksdb_version
rocksdb_static=$rocksdb_shared-static

# A rustup that was only just installed is not on the caller's PATH yet.
if [[ -x ${CARGO_HOME:-$HOME/.cargo}/bin/rustup ]]; then
    PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
fi
rust_version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)

rust_is_recent() {
    local found
    found=$(rustc --version 2>/dev/null | cut -d ' ' -f 2) &&
        printf '%s\n' "$rust_version" "$found" | sort --version-sort --check=quiet
}

# Leaves the user's default toolchain alone if it is too old.
rust_is_recent || export RUSTUP_TOOLCHAIN=$rust_version

# Points cargo at a ready-built RocksDB, and fails if there is none. The caller's own comes first,
# unless STATIC_ROCKSDB asks for the static one.
find_rocksdb() {
    if [[ ! ${STATIC_ROCKSDB:-} && ${ROCKSDB_LIB_DIR:-} ]]; then
        return
    elif [[ ! ${STATIC_ROCKSDB:-} && -e $rocksdb_shared/lib/librocksdb.so ]]; then
        export ROCKSDB_LIB_DIR=$rocksdb_shared/lib
    elif [[ -e $rocksdb_static/librocksdb.a ]]; then
        export ROCKSDB_LIB_DIR=$rocksdb_static ROCKSDB_STATIC=1
    else
        return 1
    fi
}
