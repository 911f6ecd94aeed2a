fn main() -> std::process::ExitCode {
    muster_controller::main()
}
