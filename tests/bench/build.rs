#[path = "../../raft/rpath.rs"]
mod rpath;

fn main() {
    rpath::add_rocksdb();
}
