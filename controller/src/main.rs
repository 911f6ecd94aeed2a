/// Most of what `apply` allocates is freed by another thread, which is glibc's worst case. This one also asks
/// for huge pages.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    muster_controller::main()
}
