fn main() -> std::process::ExitCode {
    muster_tests::sim::main()
}
