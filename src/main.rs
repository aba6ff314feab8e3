fn main() -> std::process::ExitCode {
    stallgate::run()
}
