fn main() -> std::process::ExitCode {
    muster_agent::main()
}
